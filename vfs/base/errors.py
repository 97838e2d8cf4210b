"""Errors that users see: each is one line that names the file, the cause and what to do."""

import errno
import os
from collections.abc import Sequence

# These last until a person corrects them, unlike a failure of the storage.
OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)


def one_line(text: str) -> str:
    """Escape what would break a line or steer a terminal; names from the data may hold anything."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as `1 file` or `2 files`."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: Sequence[str], most: int = 6) -> str:
    """Return the first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def cause_of(error: BaseException) -> str:
    """Return the reason in another library's exception, without its errno or file name."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    return str(error) or type(error).__name__


class RunfsError(Exception):
    """The work failed. The command prints the message and exits with `exit_status`."""

    exit_status = 1

    def __str__(self) -> str:
        return one_line(super().__str__())


class UsageError(RunfsError, ValueError):
    """The call was wrong."""

    exit_status = 2


class InputError(RunfsError, OSError):
    """An input file can't give the right bytes. Through a mount this is always EIO.

    `code` is the underlying errno, where there was one.
    """

    def __init__(self, path: str, cause: str, code: int | None = None) -> None:
        super().__init__()
        self.path = path
        self.cause = cause
        self.code = code
        self.errno = errno.EIO

    @property
    def is_damage(self) -> bool:
        """Return whether the file itself is corrupt, so that every reader would fail."""
        return type(self) is InputError and self.code is None

    def copy(self) -> "InputError":
        """Return an equal error that has no traceback.

        Store and raise copies: an error that was raised keeps its callers' frames alive, with their
        buffers and their snapshot.
        """
        return type(self)(self.path, self.cause, self.code)

    def __str__(self) -> str:
        return one_line(f"{self.path}: {self.cause}")

    def __reduce__(self) -> tuple[type["InputError"], tuple[str, str, int | None]]:
        return type(self), (self.path, self.cause, self.code)


class InputChanged(InputError):
    """An input file is no longer the one that was indexed."""


class StillWritten(InputChanged):
    """An input file can't be read safely, since a program is writing it."""


class InputUnavailable(InputError):
    """An input file doesn't answer now but may later, so nothing may remember this failure."""


class BadData(Exception):
    """A corrupt file or an exceeded limit, found by code that doesn't know the file's name.

    The caller that does know it raises an `InputError` instead.
    """


def is_transient(error: InputError) -> bool:
    """Return whether the storage failed, so that the same read may succeed later."""
    return isinstance(error, InputUnavailable) or error.code not in (None, *OUT_OF_REACH)
