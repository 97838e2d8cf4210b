"""Putting generated files into the page cache, and seeing how much of them is there."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from vfs.base.linux import libc
from vfs.bench.pages import BLOCK_BYTES


def files_below(directory: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(directory) for name in names)


def stored_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each block of a file that isn't a hole."""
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


def cached_bytes(path: Path, start: int, stop: int) -> int:
    """Return how much of a file's range is in the page cache, in whole pages."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        pages = ctypes.create_string_buffer(-(-stop // mmap.PAGESIZE))
        if libc.mincore(address, ctypes.c_size_t(stop), pages):
            raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return mmap.PAGESIZE * sum(page & 1 for page in pages.raw[start // mmap.PAGESIZE :])
