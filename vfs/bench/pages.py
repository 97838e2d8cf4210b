"""Reading files, and putting the kernel's memory into a known state before a timing."""

import contextlib
import ctypes
import errno
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from vfs.base.linux import libc, memfd_create
from vfs.bench.host import available_memory

BLOCK_BYTES = 2**20
PRIMED_BYTES = 2**30
# Aligned to a page, as cat's and dd's are. A bytearray starts 16 bytes into one, and on AMD's Zen 3
# the kernel takes four times as long to copy there, from any filesystem.
_buffer = memoryview(mmap.mmap(-1, BLOCK_BYTES))


def read_through(*paths: Path, step: int = BLOCK_BYTES) -> int:
    """Read each file to its end, a block at a time into one buffer. Returns the bytes read."""
    total, block = 0, _buffer[:step]
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while count := file.readinto(block):
                total += count
    return total


def prime_memory(nbytes: int) -> None:
    """Write and free tmpfs pages.

    A virtual machine can pay ten times more for a page that has been free for some seconds, which
    would swamp any read that fills the page cache.
    """
    with open(memfd_create("runfs-bench"), "wb", buffering=0) as file:
        for _ in range(min(nbytes, available_memory() // 4) // BLOCK_BYTES):
            file.write(_buffer)


def files_below(directory: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(directory) for name in names)


def stored_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Offsets and bytes of all that isn't a hole."""
    with open(path, "rb", buffering=0) as file:
        descriptor, end = file.fileno(), 0
        # Reading ahead would fill the page cache with the zeros of the holes.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        while True:
            try:
                start = os.lseek(descriptor, end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            for offset in range(start, end, BLOCK_BYTES):
                yield offset, os.pread(descriptor, min(BLOCK_BYTES, end - offset), offset)


def warm(paths: Iterable[Path]) -> None:
    for path in paths:
        for _ in stored_blocks(path):
            pass


def flush(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def evict(path: Path) -> None:
    """Ask the kernel to drop the file's cached pages."""
    with contextlib.suppress(OSError):
        flush(path)  # it would keep those not yet written
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path: Path, start: int, stop: int) -> int:
    """How much of the range is in the page cache, in whole pages."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        pages = ctypes.create_string_buffer(-(-stop // mmap.PAGESIZE))
        if libc.mincore(address, ctypes.c_size_t(stop), pages):
            raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return mmap.PAGESIZE * sum(page & 1 for page in pages.raw[start // mmap.PAGESIZE :])
