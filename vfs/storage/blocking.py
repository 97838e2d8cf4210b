"""The core's one concession to an event loop.

Everything below the FUSE adapter is synchronous. The adapter first runs a request on its event
loop, where whatever is about to wait or work for long raises `WouldBlock`; it then runs the whole
request again on a thread. So a request must be safe to repeat, and must call `about_to_block`
before any wait.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class WouldBlock(BaseException):
    """The request needs a thread. Not an `Exception`, so that no error handler swallows it."""


class _ThreadState(threading.local):
    may_block = True


_state = _ThreadState()


def allow_blocking(allowed: bool) -> None:
    """Say whether the calling thread may wait. By default, it may."""
    _state.may_block = allowed


def about_to_block() -> None:
    if not _state.may_block:
        raise WouldBlock


def if_instant(work: Callable[[], T]) -> T | None:
    """The work's result, or None if it would block, on whichever thread."""
    before, _state.may_block = _state.may_block, False
    try:
        return work()
    except WouldBlock:
        return None
    finally:
        _state.may_block = before
