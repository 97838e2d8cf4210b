"""Which failures are worth another try."""

import errno

from vfs.errors import InputError, InputUnavailable

# These take a person to mend, unlike a fault of the storage.
OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)


def may_pass(error: InputError) -> bool:
    return isinstance(error, InputUnavailable) or error.code not in (None, *OUT_OF_REACH)
