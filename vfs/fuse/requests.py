"""How one request runs: at once if it can, else on a thread, and never ending the mount."""

import errno
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3

from vfs.errors import InputError
from vfs.fuse.pump import Pump
from vfs.layouts.context import Context
from vfs.storage.blocking import WouldBlock

P = ParamSpec("P")
T = TypeVar("T")
Self = TypeVar("Self", bound="RequestRunner")
log = logging.getLogger("runfs")

_MAX_LOGGED_BUGS = 1000


class RequestRunner:
    def __init__(self, context: Context) -> None:
        self.problems = context.problems
        storage = context.storage
        self.pump = Pump(lambda: storage.threads > 1 and not storage.decoders.is_busy)
        self.errors = 0
        self._bugs = 0

    def report(self, error: BaseException, request: str) -> None:
        self.errors += 1
        if isinstance(error, InputError):
            self.problems.add_error(error, "reads fail")
        elif (bugs := self._bugs + 1) <= _MAX_LOGGED_BUGS:
            self._bugs = bugs
            log.error("a bug in runfs made a %s request fail", request, exc_info=error)


def guarded(
    handler: Callable[Concatenate[Self, P], Awaitable[T]],
) -> Callable[Concatenate[Self, P], Coroutine[Any, Any, T]]:
    """Turn any failure into EIO and a log entry: pyfuse3 would end the mount for it."""

    @functools.wraps(handler)
    async def wrapper(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(self, *args, **kwargs)
        except pyfuse3.FUSEError:
            raise
        except (Exception, WouldBlock) as error:
            self.report(error, handler.__name__)
            raise pyfuse3.FUSEError(errno.EIO) from None

    return wrapper
