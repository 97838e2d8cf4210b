"""A helpful error for a module whose optional packages are not installed."""

import contextlib
from collections.abc import Iterator

from vfs.base.extras import install_command


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the command that installs an extra to any ImportError raised in the block."""
    try:
        yield
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        message = f"vfs.{extra} needs another package ({cause}); run: {install_command(extra)}"
        raise type(error)(message, name=error.name) from None
