"""How the core tells its caller that it is about to wait, or to work for long.

Everything below the FUSE adapter is synchronous. The adapter first runs a request on its event
loop, where whatever is about to wait or work for long raises `WouldBlock`. It then runs the whole
request again on a thread. So a request must be safe to repeat, and must call
`require_worker_thread` before any wait.

Work that can take more than a moment runs in `long_work`, which shows its progress and ends it once
nobody waits for the result.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
Advance = Callable[[int], object]

CHECK_SECONDS = 0.25  # how often a wait should call `stop_if_abandoned`
_SECONDS_WITHOUT_A_BAR = 1


class WouldBlock(BaseException):
    """The request needs a thread. This is no `Exception`, so that no handler swallows it."""


class Abandoned(BaseException):
    """Nobody waits for this work any more.

    Like `WouldBlock`, it must be neither swallowed nor cached. Whoever wants the same result next
    does the work.
    """


class Requester:
    """The program that a thread works for. By default it is this one, which Ctrl-C stops."""

    def has_left(self) -> bool:
        """Return whether the program has gone. This is called often, so it must be quick."""
        return False

    @contextlib.contextmanager
    def showing(self, label: str, total: int) -> Iterator[Advance]:
        """Show the progress of long work. On a terminal, a bar appears after a second."""
        is_terminal = sys.stderr and sys.stderr.isatty()
        due, done, bar = time.monotonic() + _SECONDS_WITHOUT_A_BAR, 0, None

        def show(steps: int) -> None:
            nonlocal done, bar
            done += steps
            if bar is not None:
                bar.update(steps)
            elif is_terminal and time.monotonic() > due:
                from tqdm import tqdm

                bar = stack.enter_context(tqdm(None, label, total, leave=False, initial=done))

        with contextlib.ExitStack() as stack:
            yield show


class _ThreadState(threading.local):
    may_block = True
    requester = Requester()


_state = _ThreadState()


def allow_blocking(allowed: bool) -> None:
    """Say whether the calling thread may wait. By default, it may."""
    _state.may_block = allowed


def require_worker_thread() -> None:
    if not _state.may_block:
        raise WouldBlock


def try_without_blocking(work: Callable[[], T]) -> T | None:
    """Return the work's result, or None if it would block."""
    before, _state.may_block = _state.may_block, False
    try:
        return work()
    except WouldBlock:
        return None
    finally:
        _state.may_block = before


@contextlib.contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock that its holders may keep while they wait for the input."""
    if not lock.acquire(blocking=False):
        require_worker_thread()
        while not lock.acquire(timeout=CHECK_SECONDS):
            stop_if_abandoned()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def working_for(requester: Requester) -> Iterator[None]:
    """Set the program that the calling thread works for. New threads don't inherit it."""
    before, _state.requester = _state.requester, requester
    try:
        yield
    finally:
        _state.requester = before


def stop_if_abandoned() -> None:
    if _state.requester.has_left():
        raise Abandoned


@contextlib.contextmanager
def long_work(label: str, total: int) -> Iterator[Advance]:
    """Run work of `total` steps, and give `advance(steps)`, which may raise `Abandoned`.

    Advance at least every few tenths of a second, and hold no lock that other readers need.
    """
    require_worker_thread()
    with _state.requester.showing(label, total) as show:

        def advance(steps: int) -> None:
            show(steps)
            stop_if_abandoned()

        yield advance
