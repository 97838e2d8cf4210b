"""Judges the modes and ACLs of a file, and of the directories on the way to it."""

import errno
import os
import stat
import struct

_MAX_LINKS = 40
# Of NFSv4's ACLs (RFC 7530, 6.2.1).
_ALLOW, _DENY, _INHERIT_ONLY = 0, 1, 8
_NFS4_BITS = {os.R_OK: 0x01, os.W_OK: 0x06, os.X_OK: 0x20}
# Answers that mean no, unlike a failure of the storage.
REFUSALS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def is_as_open(path: str, other: str) -> bool:
    """Return whether all who may read `other` are sure to be able to read `path`."""
    on_the_way, real = walk("/", os.path.abspath(path))
    shared, other = walk("/", os.path.abspath(other))
    return _grants_as_much(real, other, 0o444) and all(
        _grants_as_much(directory, os.path.dirname(other), 0o111)
        for directory in on_the_way - shared
    )


def _grants_as_much(path: str, other: str, bits: int) -> bool:
    status, than = os.stat(path), os.stat(other)
    acls, other_acls = (
        [attribute_of(each, f"system.{name}") for name in ("posix_acl_access", "nfs4_acl")]
        for each in (path, other)
    )
    posix_acl, nfs4_acl = acls
    anyone = [(is_owner, is_member) for is_owner in (False, True) for is_member in (False, True)]
    bars_none = not nfs4_acl or all(nfs4_allows(nfs4_acl, *who, bits & 7) for who in anyone)
    if status.st_mode & bits == bits and not posix_acl and bars_none:
        return True
    is_alike = (status.st_uid, status.st_gid, acls) == (than.st_uid, than.st_gid, other_acls)
    return is_alike and not than.st_mode & bits & ~status.st_mode


def nfs4_allows(acl: bytes, is_owner: bool, is_member: bool, wanted: int) -> bool | None:
    """Return whether an NFSv4 ACL grants these rights, or None if it names users or groups.

    Only the server knows who those are. The ACL that a server derives from a file's mode names only
    the owner, the file's group and everyone.
    """
    applies = {b"OWNER@": is_owner, b"GROUP@": is_member, b"EVERYONE@": True}
    missing = sum(bits for right, bits in _NFS4_BITS.items() if wanted & right)
    is_denied, at = False, 4
    try:
        for _ in range(*struct.unpack_from(">I", acl)):
            kind, flags, bits, length = struct.unpack_from(">4I", acl, at)
            who, at = acl[at + 16 : at + 16 + length], at + 16 + length + -length % 4
            if kind in (_ALLOW, _DENY) and not flags & _INHERIT_ONLY and applies[who]:
                is_denied = is_denied or (kind == _DENY and bool(bits & missing))
                missing &= ~bits
    except (KeyError, struct.error):
        return None
    return not (is_denied or missing)


def attribute_of(path: str, name: str) -> bytes:
    try:
        return os.getxattr(path, name)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return b""
        raise


def walk(start: str, path: str, shut: str | None = None, hops: int = 0) -> tuple[set[str], str]:
    """Follow `path` from the real directory `start`, as the kernel would.

    Return the directories that are searched on the way, and the real path at its end. It ends early
    at the directory `shut`, which isn't touched.
    """
    searched, here = set(), "/" if path.startswith("/") else start
    for name in filter(None, path.split("/")):
        searched.add(here)
        step = os.path.normpath(os.path.join(here, name))
        if step != shut and stat.S_ISLNK(os.lstat(step).st_mode):
            if hops >= _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), step)
            more, step = walk(here, os.readlink(step), shut, hops + 1)
            searched |= more
        if (here := step) == shut:
            break
    return searched, here
