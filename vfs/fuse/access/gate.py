"""Decides whether a user could read a set of input files now, with no mount.

A path has several components and a run has thousands of files, so answers are cached. An answer
lasts until anything that it rests on changes on this machine, and no longer than a network
filesystem takes to show a change made on another.
"""

import contextlib
import errno
import logging
import os
import threading
import time
from collections.abc import Hashable, Iterable
from functools import cache, partial
from typing import NamedTuple

from vfs.base.errors import one_line
from vfs.base.linux import libc
from vfs.fuse.access.users import User, acting_as, can_act_for_others, mode_allows, thread_may
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.permissions import REFUSALS, walk
from vfs.storage.storage import Storage
from vfs.storage.timeouts import DaemonPool

log = logging.getLogger("runfs")

_KEEP_SECONDS = 2
_MAX_LOGGED = 1000
_KEPT_ANSWERS = 20_000
_LIST = os.R_OK | os.X_OK
# IN_ATTRIB, IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF
_EVENTS = 0x4 | 0x40 | 0x80 | 0x200 | 0x400 | 0x800
_MAX_WATCHES = 2048


class Need(NamedTuple):
    """A right that is needed on a path, as access(2) takes it."""

    path: str
    wanted: int
    indexed: InputFile | None = None  # as it was then: its successor's mode says nothing
    may_be_gone: bool = False


class Gate:
    """Decides who may read which input files. Every method may block."""

    def __init__(self, storage: Storage, input: str) -> None:
        self._storage = storage
        self._inside = os.path.join(input, "")
        self._changes = _Changes()
        self._answers: dict[Hashable, tuple[bool, int, float]] = {}
        self._logged: set[str] = set()

    def may_read(self, user: User, origin: Origin) -> bool:
        links_met = sum(map(len, self._storage.linked.values()))
        key = (user, origin.fingerprint, links_met)
        return not origin.files or self._answer(key, user, self._needs_of(origin))

    def may(self, user: User, path: str, wanted: int) -> bool:
        """Return what access(2) would answer the user."""
        return self._answer((user, path, wanted), user, [Need(path, wanted)])

    def _needs_of(self, origin: Origin) -> Iterable[Need]:
        for file in origin.files:
            yield Need(file.path, _LIST if file.is_directory else os.R_OK, file)
            targets = self._storage.linked.get(file.path, ())
            yield from (Need(target, os.R_OK, may_be_gone=True) for target in targets)
            # What is in the input's directories shows in the tree, so they must be listable.
            path = file.path
            while path.startswith(self._inside) and path != "/":
                path = os.path.dirname(path)
                yield Need(path, _LIST)

    def _answer(self, key: Hashable, user: User, needs: Iterable[Need]) -> bool:
        changes = self._changes.count()
        answer, changes_then, until = self._answers.get(key, (False, -1, 0))
        if changes_then == changes and time.monotonic() < until:
            return answer
        require_worker_thread()
        needs = list(dict.fromkeys(needs))
        label = f"the permissions of {needs[0].path}"
        answer, is_watched = self._storage.call(label, partial(self._judge, user, needs))
        if len(self._answers) >= _KEPT_ANSWERS:
            self._answers = {}
        if is_watched:
            self._answers[key] = (answer, changes, time.monotonic() + _KEEP_SECONDS)
        return answer

    def _judge(self, user: User, needs: list[Need]) -> tuple[bool, bool]:
        """Return whether the user has these rights, and whether a change will be noticed."""
        try:
            needs = [need for need in needs if not need.may_be_gone or os.path.lexists(need.path)]
            walk_to = cache(partial(walk, "/"))
            searched: set[str] = set()
            for need in needs:
                directory, name = os.path.split(need.path)
                on_the_way, real = walk_to(directory)
                searched |= on_the_way | walk(real, name)[0]
            is_watched = all(map(self._changes.watch, searched))
            if any(map(self._is_replaced, needs)):
                return False, is_watched
            needs = [*(Need(directory, os.X_OK) for directory in searched), *needs]
            if reason := refusal(user, needs):
                self._log(logging.INFO, reason)
            return not reason, is_watched
        except OSError as error:
            if error.errno == errno.ENOENT:
                any(map(self._is_replaced, needs))  # for the log
            if error.errno in REFUSALS:
                return False, False
            raise

    def _is_replaced(self, need: Need) -> bool:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if need.indexed is None or not need.indexed.was_replaced(os.stat(need.path)):
                return False
        self._log(
            logging.WARNING,
            f"{need.path}: replaced or removed, so other users are denied what was read from it; "
            "run runfs refresh",
        )
        return True

    def _log(self, level: int, line: str) -> None:
        if line not in self._logged and len(self._logged) < _MAX_LOGGED:
            self._logged.add(line)
            log.log(level, "%s", one_line(line))


class _Changes:
    """A count of the changes of permissions, owners and names on this machine.

    inotify queues an event before chmod returns, so the count is never behind.
    """

    def __init__(self) -> None:
        self._fd = -1
        self._count = 0
        self._watches: set[int] = set()
        self._lock = threading.Lock()

    def count(self) -> int:
        """Return a number that grows with each change in a watched directory. This never blocks."""
        with self._lock, contextlib.suppress(BlockingIOError):
            while self._fd >= 0 and os.read(self._fd, 2**16):
                self._count += 1
        return self._count

    def watch(self, directory: str) -> bool:
        """Count the changes in a directory from now on, and return whether that is possible."""
        with self._lock:
            if len(self._watches) >= _MAX_WATCHES:
                self._reset()
            if self._fd < 0:
                self._fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            fd = self._fd
        watch: int = libc.inotify_add_watch(fd, os.fsencode(directory), _EVENTS)
        self._watches.add(watch)
        return watch >= 0

    def _reset(self) -> None:
        if self._fd >= 0:
            # Closing waits for the kernel to drop the watches.
            DaemonPool("runfs-close").submit(partial(os.close, self._fd))
        self._fd, self._watches = -1, set()
        self._count += 1


def refusal(user: User, needs: list[Need]) -> str | None:
    """Return a line that says which right the user lacks, or None if they have all.

    A daemon run by root lets the kernel decide, which knows every kind of ACL. Any other goes by
    modes and ACLs.
    """
    answers: list[bool | None] = [None] * len(needs)
    if can_act_for_others():
        with acting_as(user):
            answers = [thread_may(need.path, need.wanted) for need in needs]
    for need, answer in zip(needs, answers, strict=True):
        is_allowed = mode_allows(user, need.path, need.wanted) if answer is None else answer
        if is_allowed is None:
            return (
                f"{need.path}: its NFSv4 ACL names users or groups, which only the server can "
                f"judge, so user {user.uid} is denied; mount as root"
            )
        if not is_allowed:
            return f"{need.path}: its permissions deny user {user.uid}"
    return None
