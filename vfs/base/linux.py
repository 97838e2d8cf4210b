"""Calls to Linux and the C library that not every Python build offers."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource
import struct
import time
from collections.abc import Iterator, Sequence

RWF_NOWAIT = 8
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # parameters of mallopt(3)
_MFD_CLOEXEC = 1
_PIDFD_OPEN, _OPENAT2, _PROCESS_MRELEASE = 434, 437, 448
_AT_FDCWD = -100
_RESOLVE_NO_XDEV, _RESOLVE_NO_SYMLINKS, _RESOLVE_CACHED = 0x01, 0x04, 0x20
libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _memfd_create(name: str) -> int:
    return _checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def _preadv(fd: int, buffers: Sequence[memoryview], offset: int, flags: int, /) -> int:
    call = getattr(libc, "preadv64v2", None)
    if call is None:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
    call.restype = ctypes.c_ssize_t
    starts = [(ctypes.c_char.from_buffer(out), out.nbytes) for out in buffers if out.nbytes]
    words = [word for start, length in starts for word in (ctypes.addressof(start), length)]
    vectors = (ctypes.c_size_t * len(words))(*words)
    return _checked(call(fd, vectors, len(starts), ctypes.c_int64(offset), flags))


memfd_create = os.memfd_create if hasattr(os, "memfd_create") else _memfd_create
preadv = os.preadv if hasattr(os, "RWF_NOWAIT") else _preadv


def open_if_cached(path: bytes) -> int | None:
    """Open a file for reading if that can't block, and else return None.

    The path must have no symbolic link, the kernel must have cached all of it (Linux 5.12), and the
    file must be on its directory's filesystem.
    """
    directory, name = os.path.split(path)
    parent = _open_cached(_AT_FDCWD, directory, os.O_PATH, 0)
    if parent < 0:
        return None
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # it may be a pipe by now
    fd = _open_cached(parent, name, flags, _RESOLVE_NO_XDEV)
    os.close(parent)
    if fd < 0:
        return None
    os.set_blocking(fd, True)
    return fd


def _open_cached(start: int, path: bytes, flags: int, resolve: int) -> int:
    resolve |= _RESOLVE_NO_SYMLINKS | _RESOLVE_CACHED
    how = struct.pack("3Q", flags | os.O_CLOEXEC, 0, resolve)
    return int(libc.syscall(_OPENAT2, start, path, how, ctypes.c_size_t(len(how))))


def filesystem_magic(fd: int) -> int | None:
    """Return statfs(2)'s number for the type of a file's filesystem, or None if the call fails."""
    statfs = (ctypes.c_ulong * 32)()
    return None if libc.fstatfs(fd, statfs) else statfs[0] & 0xFFFFFFFF


def release_memory_of(pid: int) -> None:
    """Free a killed process's memory without waiting for its system call to end (Linux 5.15)."""
    process = libc.syscall(_PIDFD_OPEN, pid, 0)
    if process >= 0:
        libc.syscall(_PROCESS_MRELEASE, process, 0)
        os.close(process)


def raise_descriptor_limit() -> None:
    """Raise this process's limit on open files to its hard limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def in_place_of(target: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path, which is renamed to `target` on success and removed otherwise."""
    temporary = os.path.join(os.path.dirname(target), f".runfs-{os.urandom(6).hex()}")
    try:
        yield temporary
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def descriptors_left() -> int:
    """Return how many more files this process may open."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(os.listdir("/proc/self/fd"))


def sleep_for_cpu_time(seconds: float) -> None:
    """Sleep until the process's other threads have used this much CPU time, less than a second."""
    span = (ctypes.c_long * 2)(0, round(seconds * 1e9))
    libc.clock_nanosleep(time.CLOCK_PROCESS_CPUTIME_ID, 0, span, None)


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb") as pages:
        return int(pages.read().split()[1]) * mmap.PAGESIZE
