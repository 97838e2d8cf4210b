"""Retrying the I/O errors that pass."""

import errno
import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from vfs.errors import InputError, InputUnavailable, cause_of, one_line

T = TypeVar("T")
log = logging.getLogger("runfs")

PASSING_ERRORS = frozenset({errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN})
MAX_ATTEMPTS = 10
MAX_DELAY = 32.0


def backoff_delays(first: float = 0.125) -> Iterator[float]:
    """Doubling delays, jittered so that many clients of one server don't return together."""
    ceiling = first
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(2 * ceiling, MAX_DELAY)


def retrying(
    path: str,
    attempt: Callable[[], T],
    timeout: float,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    """Call until it works, starting no attempt after `timeout`. OSError becomes `InputError`."""
    deadline = time.monotonic() + timeout
    delays = backoff_delays()
    attempts = 0
    while True:
        attempts += 1
        try:
            return attempt()
        except InputError:
            raise
        except OSError as error:
            cause = cause_of(error)
            if error.errno not in PASSING_ERRORS:
                raise InputError(path, cause, error.errno) from error
            delay = next(delays)
            if attempts == MAX_ATTEMPTS or time.monotonic() + delay > deadline:
                raise InputUnavailable(path, f"{cause}, after retrying", error.errno) from error
            log.info("%s: %s; retrying", one_line(path), cause)
        sleep(delay)
