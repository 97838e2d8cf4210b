"""This process's own memory."""

import mmap


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb") as pages:
        return int(pages.read().split()[1]) * mmap.PAGESIZE
