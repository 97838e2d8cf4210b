"""The users and processes that call on a mount, and what the input's filesystem allows them."""

import contextlib
import ctypes
import errno
import os
import platform
import signal
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from vfs.base.linux import libc
from vfs.storage.permissions import REFUSALS, attribute_of, nfs4_allows

# glibc's setgroups changes every thread, and its faccessat may imitate the call without ACLs.
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81, "s390x": 206}.get(
    platform.machine()
)
_FACCESSAT2, _AT_FDCWD, _AT_EACCESS = 439, -100, 0x200
_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP = 0x02, 0x04, 0x08
# The signals that by default do nothing, or only suspend, as bits of a mask in /proc.
_HARMLESS_SIGNALS = sum(
    1 << signal.Signals[f"SIG{name}"] - 1
    for name in ("CHLD", "CONT", "URG", "WINCH", "STOP", "TSTP", "TTIN", "TTOU")
)


class Caller(Protocol):
    """The thread whose system call is being answered. `pid` is 0 outside our PID namespace."""

    @property
    def uid(self) -> int: ...
    @property
    def gid(self) -> int: ...
    @property
    def pid(self) -> int: ...


class User(NamedTuple):
    """The IDs for which a permission is checked."""

    uid: int
    gid: int
    groups: tuple[int, ...]


def is_owner(caller: Caller) -> bool:
    """Return whether the caller is root or the daemon's own user, who need no check."""
    return caller.uid in (0, os.geteuid())


def user_of_process(caller: Caller) -> User | None:
    """Return the caller's IDs, or None if its groups, which can also forbid, are hidden."""
    status, uid = _status_of(caller.pid), caller.uid
    if b"%d" % uid not in status.get(b"Uid:", ()):  # the number may be another process's by now
        return None
    return User(uid, caller.gid, tuple(map(int, status[b"Groups:"])))


def umask_of_process(pid: int) -> int:
    return int(_status_of(pid).get(b"Umask:", [b"077"])[0], 8)


def is_leaving(pid: int, uid: int) -> bool:
    """Return whether a thread has ended, or has a signal pending that will end it."""
    status = _status_of(pid)
    if not status or status[b"State:"][0] in b"ZX":
        return os.geteuid() in (0, uid)  # another's process may only be hidden from us
    own, shared, blocked, ignored, caught = (
        int(status[name][0], 16)
        for name in (b"SigPnd:", b"ShdPnd:", b"SigBlk:", b"SigIgn:", b"SigCgt:")
    )
    return bool((own | shared) & ~(blocked | ignored | caught | _HARMLESS_SIGNALS))


def reader_of(name: bytes, inode: int) -> int:
    """Return a live process that has this file open or mapped, or else 0.

    Its directory can't tell it from others of its name, since a container may show it elsewhere.
    """
    ends, number = (b"/" + name, b"/" + name + b" (deleted)"), b"%d" % inode

    def has_it_open(pid: int, fd: str) -> bool:
        with contextlib.suppress(OSError):
            if os.readlink(os.fsencode(f"/proc/{pid}/fd/{fd}")).endswith(ends):
                # Before Linux 5.14, there is only the name to go by.
                return _status_of(pid, f"fdinfo/{fd}").get(b"ino:", [number]) == [number]
        return False

    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            mapped = (line.split()[4] for line in maps.read().splitlines() if line.endswith(ends))
            descriptors = os.listdir(f"/proc/{pid}/fd")
            has_it = number in mapped or any(has_it_open(pid, fd) for fd in descriptors)
            if has_it and not is_leaving(pid, os.geteuid()):
                return pid
    return 0


def _status_of(pid: int, file: str = "status") -> dict[bytes, list[bytes]]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as status:
        return {name: values for name, *values in map(bytes.split, status)}
    return {}


def can_act_for_others() -> bool:
    return os.geteuid() == 0 and _SETGROUPS is not None


@contextlib.contextmanager
def acting_as(user: User | None) -> Iterator[None]:
    """Give this thread alone the user's rights on files. It must start no thread meanwhile."""
    if user is None:
        yield
        return
    own = User(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    try:
        _become(user)
        yield
    finally:
        _become(own)


def _become(user: User) -> None:
    groups = (ctypes.c_uint * len(user.groups))(*user.groups)
    failed = _SETGROUPS is None or libc.syscall(_SETGROUPS, len(groups), groups)
    for change, wanted in ((libc.setfsgid, user.gid), (libc.setfsuid, user.uid)):
        change(ctypes.c_uint(wanted))
        # These report no failure; a second call returns what the first one left.
        failed = change(ctypes.c_uint(wanted)) & 0xFFFFFFFF != wanted or failed
    if failed:
        raise PermissionError(errno.EPERM, f"can't act as user {user.uid}")


def thread_may(path: str, wanted: int, dir_fd: int = _AT_FDCWD) -> bool | None:
    """Ask the kernel whether this thread's user has a right. Before Linux 5.8, return None."""
    if not libc.syscall(_FACCESSAT2, dir_fd, os.fsencode(path), wanted, _AT_EACCESS):
        return True
    code = ctypes.get_errno()
    if code in (errno.ENOSYS, errno.EPERM):  # the second is an old seccomp filter's answer
        return None
    if code in (*REFUSALS, errno.EROFS):
        return False
    raise OSError(code, os.strerror(code), path)


def mode_allows(user: User, path: str, wanted: int) -> bool | None:
    """Judge a right by the file's mode and ACL, or return None if only its server can."""
    status = os.stat(path)
    groups = {user.gid, *user.groups}
    if user.uid == status.st_uid:
        return status.st_mode >> 6 & wanted == wanted
    if wanted and (acl := attribute_of(path, "system.nfs4_acl")):
        return nfs4_allows(acl, False, status.st_gid in groups, wanted)
    # As Linux does, pass over an ACL whose mask is empty.
    acl = attribute_of(path, "system.posix_acl_access") if status.st_mode & stat.S_IRWXG else b""
    mask = status.st_mode >> 3 & 7
    entries = list(struct.iter_unpack("<HHI", acl[4:])) or [(_ACL_OWNING_GROUP, mask, 0)]
    matching = [bits for tag, bits, id in entries if tag == _ACL_USER and id == user.uid] or [
        bits
        for tag, bits, id in entries
        if (tag == _ACL_GROUP and id in groups)
        or (tag == _ACL_OWNING_GROUP and status.st_gid in groups)
    ]
    if matching:
        return any(bits & mask & wanted == wanted for bits in matching)
    return status.st_mode & wanted == wanted
