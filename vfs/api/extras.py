"""Importing what only an extra installs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        message = f"vfs.{extra} needs an extra ({cause}): pip install 'runfs[{extra}]'"
        raise type(error)(message, name=error.name) from None
