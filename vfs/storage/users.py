"""Users, and what the input's filesystem allows them."""

import contextlib
import ctypes
import errno
import os
import platform
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

# glibc's setgroups changes every thread, and its faccessat may imitate the call without ACLs.
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81, "s390x": 206}.get(
    platform.machine()
)
_FACCESSAT2, _AT_FDCWD, _AT_EACCESS = 439, -100, 0x200
_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP = 0x02, 0x04, 0x08
_MAX_LINKS = 40
# Answers that mean no, unlike a failure of the storage.
REFUSALS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

_libc = ctypes.CDLL(None, use_errno=True)


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]


def user_of_process(pid: int, uid: int, gid: int) -> User | None:
    """None where its groups can't be seen, since a group can forbid as well as allow."""
    status = _status_of(pid)
    if b"%d" % uid not in status.get(b"Uid:", ()):  # the number may be another process's by now
        return None
    return User(uid, gid, tuple(map(int, status[b"Groups:"])))


def umask_of_process(pid: int) -> int:
    return int(_status_of(pid).get(b"Umask:", [b"077"])[0], 8)


def _status_of(pid: int) -> dict[bytes, list[bytes]]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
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
    failed = _SETGROUPS is None or _libc.syscall(_SETGROUPS, len(groups), groups)
    for change, wanted in ((_libc.setfsgid, user.gid), (_libc.setfsuid, user.uid)):
        change(ctypes.c_uint(wanted))
        # These report no failure; a second call returns what the first one left.
        failed = change(ctypes.c_uint(wanted)) & 0xFFFFFFFF != wanted or failed
    if failed:
        raise PermissionError(errno.EPERM, f"can't act as user {user.uid}")


def thread_may(path: str, wanted: int, dir_fd: int = _AT_FDCWD) -> bool | None:
    """The kernel's answer for the user that this thread acts as; None before Linux 5.8."""
    if not _libc.syscall(_FACCESSAT2, dir_fd, os.fsencode(path), wanted, _AT_EACCESS):
        return True
    code = ctypes.get_errno()
    if code in (errno.ENOSYS, errno.EPERM):  # the second is an old seccomp filter's answer
        return None
    if code in (*REFUSALS, errno.EROFS):
        return False
    raise OSError(code, os.strerror(code), path)


def mode_allows(user: User, path: str, wanted: int) -> bool:
    """By the mode and POSIX ACL of the file itself, as acl(5) has it."""
    status = os.stat(path)
    if user.uid == status.st_uid:
        return status.st_mode >> 6 & wanted == wanted
    if _attribute(path, "system.nfs4_acl"):
        return False  # only the server can judge it
    # As Linux does, pass over an ACL whose mask is empty.
    acl = _attribute(path, "system.posix_acl_access") if status.st_mode & stat.S_IRWXG else b""
    mask = status.st_mode >> 3 & 7
    entries = list(struct.iter_unpack("<HHI", acl[4:])) or [(_ACL_OWNING_GROUP, mask, 0)]
    groups = {user.gid, *user.groups}
    matching = [bits for tag, bits, id in entries if tag == _ACL_USER and id == user.uid] or [
        bits
        for tag, bits, id in entries
        if (tag == _ACL_GROUP and id in groups)
        or (tag == _ACL_OWNING_GROUP and status.st_gid in groups)
    ]
    if matching:
        return any(bits & mask & wanted == wanted for bits in matching)
    return status.st_mode & wanted == wanted


def is_as_open(path: str, other: str) -> bool:
    """Whether all who may read `other` are sure to be able to read `path`."""
    on_the_way, real = walk("/", os.path.abspath(path))
    shared, other = walk("/", os.path.abspath(other))
    return _grants_as_much(real, other, 0o444) and all(
        _grants_as_much(directory, os.path.dirname(other), 0o111)
        for directory in on_the_way - shared
    )


def _grants_as_much(path: str, other: str, bits: int) -> bool:
    status, than = os.stat(path), os.stat(other)
    acls, other_acls = (
        [_attribute(each, f"system.{name}") for name in ("posix_acl_access", "nfs4_acl")]
        for each in (path, other)
    )
    if status.st_mode & bits == bits and not any(acls):
        return True
    is_alike = (status.st_uid, status.st_gid, acls) == (than.st_uid, than.st_gid, other_acls)
    return is_alike and not than.st_mode & bits & ~status.st_mode


def _attribute(path: str, name: str) -> bytes:
    try:
        return os.getxattr(path, name)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return b""
        raise


def walk(start: str, path: str, hops: int = 0) -> tuple[set[str], str]:
    """The directories that are searched on the way from the real directory `start` along `path`,
    and the real path where it ends.
    """
    searched, here = set(), "/" if path.startswith("/") else start
    for name in filter(None, path.split("/")):
        searched.add(here)
        step = os.path.normpath(os.path.join(here, name))
        if stat.S_ISLNK(os.lstat(step).st_mode):
            if hops >= _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), step)
            more, step = walk(here, os.readlink(step), hops + 1)
            searched |= more
        here = step
    return searched, here
