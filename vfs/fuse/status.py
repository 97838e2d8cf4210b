"""What a mount is doing, and the two unlisted files at its top that tell it and refresh it.

Extended attributes would be tidier, but once a filesystem answers those, `ls -l` asks for each
file's. Opening one of these files does the work; its content is the answer, in JSON.
"""

import contextlib
import gc
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from vfs.arrays.content import Content, Literal
from vfs.base.errors import InputError, RunfsError
from vfs.base.linux import resident_bytes
from vfs.base.mounts import REFRESH_NAME, STATUS_NAME
from vfs.base.options import settings_of
from vfs.base.version import VERSION
from vfs.fuse.access.users import Caller, is_leaving, reader_of
from vfs.fuse.filesystem import Filesystem
from vfs.fuse.inodes import Inode
from vfs.storage.blocking import Advance, Requester, require_worker_thread
from vfs.storage.input_file import Origin
from vfs.tree.nodes import File

if TYPE_CHECKING:
    from vfs.fuse.overlay.files import OverlayFiles

log = logging.getLogger("runfs")

_MAX_LOGGED_BUGS = 1000
_LOOK_SECONDS = 0.5


class Status:
    """Tracks a mount's failures and long work, and gives the filesystem its control files."""

    def __init__(self, filesystem: Filesystem, scratch: "OverlayFiles | None") -> None:
        self.is_mounted: Callable[[], bool] = lambda: True
        self.long_work: dict[object, dict[str, Any]] = {}
        self._filesystem = filesystem
        self._scratch = scratch
        self._started = time.monotonic()
        self._errors = self._bugs = 0
        filesystem.controls[STATUS_NAME.encode()] = _ControlFile(self._describe)
        filesystem.controls[REFRESH_NAME.encode()] = _ControlFile(self._refresh)

    def report(self, error: BaseException, request: str) -> None:
        """Count and log a request that has failed with EIO."""
        self._errors += 1
        if isinstance(error, InputError):
            self._filesystem.tree.current.context.problems.add_error(error, "reads fail")
        elif (bugs := self._bugs + 1) <= _MAX_LOGGED_BUGS:
            self._bugs = bugs
            log.error("a bug in runfs made a %s request fail", request, exc_info=error)

    def _describe(self) -> dict[str, Any]:
        filesystem = self._filesystem
        snapshot = filesystem.tree.current
        context, storage = snapshot.context, snapshot.context.storage
        handles = {*filesystem.files, *filesystem.listings}
        return {
            "version": VERSION,
            "input": context.options.given_input(snapshot.input),
            "mountpoint": context.mountpoint,
            "pid": os.getpid(),
            "options": settings_of(context.options),
            "uptime_seconds": round(time.monotonic() - self._started, 1),
            "refreshes": filesystem.nodes.epoch,
            "open_files": storage.open_files.in_use,
            "max_open_files": storage.open_files.limit,
            "memory_used": storage.cache.used,
            "memory_budget": storage.cache.budget,
            "resident_bytes": resident_bytes(),
            "cache_hits": storage.cache.hits,
            "cache_misses": storage.cache.misses,
            "inodes": len(filesystem.inodes.records),
            "handles": len(handles.union(self._scratch.handles if self._scratch else ())),
            "bytes_served": filesystem.bytes_served,
            "errors": self._errors,
            "problems": len(context.problems.so_far()) + context.problems.not_kept,
            "stuck_files": storage.watchdog.stuck_paths,
            "watch": filesystem.tree.status(),
            "long_work": list(self.long_work.values()),
        }

    def _refresh(self) -> dict[str, Any]:
        require_worker_thread()
        try:
            if self._scratch:
                self._scratch.overlay.reopen()
            self._filesystem.refresh()
        except RunfsError as error:
            log.warning("refresh failed: %s", error)
            return {"error": str(error)}
        gc.collect()  # the old snapshot has cycles, and may be large
        log.info("refreshed")
        return {"problems": list(map(str, self._filesystem.tree.current.context.problems.so_far()))}


class WaitingCaller(Requester):
    """The program that a request's thread works for.

    The kernel lets no signal end a call that the daemon has begun, so a killed program stays until
    it is answered. A read doesn't say who reads: there `caller` is who opened `inode`.
    """

    def __init__(self, status: Status, caller: Caller | None, inode: Inode | None = None) -> None:
        self._status = status
        self._caller = caller
        self._pid = caller.pid if caller else 0
        self._inode = inode
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def has_left(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if not self._status.is_mounted():
            return True
        if not (self._caller and self._pid and is_leaving(self._pid, self._caller.uid)):
            return False
        self._pid = reader_of(self._inode.name, self._inode.number) if self._inode else 0
        return not self._pid

    @contextlib.contextmanager
    def showing(self, label: str, total: int) -> Iterator[Advance]:
        work: dict[str, Any] = {"label": label, "done": 0, "total": int(total), "pid": self._pid}
        self._status.long_work[token := object()] = work
        try:
            yield lambda steps: work.update(done=work["done"] + int(steps))
        finally:
            del self._status.long_work[token]


class _ControlFile(File):
    """A file whose opening asks the daemon something."""

    is_volatile = True

    def __init__(self, answer: Callable[[], dict[str, Any]]) -> None:
        self.origin = Origin((), 0, os.geteuid(), os.getegid(), 0o400, 0)
        self._answer = answer

    def content(self) -> Content:
        return Literal(json.dumps(self._answer()).encode() + b"\n")

    def size(self) -> int:
        return 0
