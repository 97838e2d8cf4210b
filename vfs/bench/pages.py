"""Reading files, and putting the kernel's memory into a known state before a timing."""

import contextlib
import mmap
import os
from pathlib import Path

from vfs.base.linux import memfd_create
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


def flush(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def evict(path: Path) -> None:
    """Ask the kernel to drop the file's cached pages."""
    with contextlib.suppress(OSError):
        flush(path)  # it would keep those not yet written
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
