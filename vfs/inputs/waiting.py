"""The files that are still being written, which a watched tree waits for.

A data file is left alone until it has been still for a moment, unless a SWMR writer has it. Since a
writer may pause, what is wrong with a file counts as damage only once it has been still for longer.
"""

import dataclasses
import math
import time
from collections.abc import Mapping

from vfs.base.errors import InputError, StillWritten
from vfs.base.options import Options
from vfs.base.problems import Problem
from vfs.inputs.filenames import may_be_data, parse_parts
from vfs.inputs.signature import head_of
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

# No less, since some filesystems keep whole seconds: any later write then moves the time.
STILL_SECONDS = 1.0
PATIENCE_SECONDS = 60.0


def let_finished_files_rest(options: Options) -> None:
    """Under --watch, sleep until no file that is finished by now can look as if it were changing.

    Mounting and `runfs refresh` do this first, so that they show all that was written before.
    """
    if options.watch:
        time.sleep(STILL_SECONDS)


@dataclasses.dataclass
class History:
    """What all the snapshots of a watched tree share. The memory cache can't drop it."""

    began_ns: int = dataclasses.field(default_factory=time.time_ns)
    # By directory and series, the name of the last file that was ever readable.
    last_files: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    # By the path of a whole detector, the last train that it has shown.
    last_trains: dict[str, int] = dataclasses.field(default_factory=dict)
    # The directories in which a lookup has waited for a writer.
    waited_in: set[str] = dataclasses.field(default_factory=set)


class Waiting:
    """The unfinished files that one snapshot waits for. Without --watch, there are none."""

    def __init__(self, storage: Storage, options: Options, history: History) -> None:
        self.history = history
        self.reasons: dict[str, str] = {}  # by path
        self.is_watching = bool(options.watch)
        self._storage = storage
        given = {"--parts": options.parts, "--series": options.series} if options.watch else {}
        self._given = [parse_parts(t, flag).pattern for flag, texts in given.items() for t in texts]
        self._recent: dict[str, int] = {}  # the time of each file that may be unfinished
        self._moving: list[str] = []
        self._until = math.inf

    def settled(
        self, entries: Mapping[str, InputFile | InputError]
    ) -> Mapping[str, InputFile | InputError]:
        """Return a directory's entries, with `StillWritten` for each data file that is changing."""
        if not self.is_watching:
            return entries
        recent = time.time_ns() - STILL_SECONDS * 1e9  # spares the many old files a closer look
        return dict(entries) | {
            name: StillWritten(entry.path, "it is being written")
            for name, entry in entries.items()
            if isinstance(entry, InputFile) and entry.mtime_ns > recent and self._moves(entry)
        }

    def expect(self, entries: Mapping[str, InputFile | InputError]) -> None:
        """Note which of the entries that `settled` returned may be unfinished."""
        if not self.is_watching:
            return
        for entry in entries.values():
            if isinstance(entry, StillWritten):
                self._recent[entry.path] = time.time_ns()
                self._moving.append(entry.path)
                self.reasons[entry.path] = entry.cause
            elif isinstance(entry, InputFile) and self._is_young_data(entry, PATIENCE_SECONDS):
                self._recent[entry.path] = entry.mtime_ns

    def expect_growth(self, file: InputFile) -> None:
        """Note a SWMR file as unfinished, since its datasets may be out of step for a moment."""
        if _age(file.mtime_ns) < PATIENCE_SECONDS:
            self._recent[file.path] = file.mtime_ns

    @property
    def has_moving_files(self) -> bool:
        return bool(self._moving)

    def has_one_settled(self) -> bool:
        """Return whether a file has stopped changing. This costs less than a listing."""
        try:
            return not all(self._moves(self._storage.stat(path)) for path in self._moving.copy())
        except InputError:
            return True

    def is_recent(self, path: str) -> bool:
        return path in self._recent

    def is_new(self, path: str) -> bool:
        """Return whether a file was written recently, and after the watching began."""
        return self._recent.get(path, 0) > self.history.began_ns

    def excuses(self, path: str, cause: str, *written: str) -> bool:
        """Return whether to wait instead of reporting an error in the file at `path`.

        That is so if the file, or one of those in `written`, changed recently. The cause is then
        recorded for `runfs status`.
        """
        times = [self._recent[each] for each in (path, *written) if each in self._recent]
        if not (self.is_watching and times):
            return False
        left = PATIENCE_SECONDS - min(map(_age, times))
        self._until = min(self._until, time.monotonic() + left)
        self.reasons.setdefault(path, cause)
        return True

    def review(self, problem: Problem) -> Problem | None:
        """Return a problem as it is to be reported, or None while its file may be unfinished."""
        if self.excuses(problem.file, problem.cause):
            return None
        is_growing = problem.file in self._recent
        return dataclasses.replace(problem, is_warning=True) if is_growing else problem

    @property
    def is_overdue(self) -> bool:
        """Return whether an error that was waited out would now be reported."""
        return time.monotonic() > self._until

    def _is_young_data(self, file: InputFile, seconds: float) -> bool:
        return (
            _age(file.mtime_ns) < seconds
            and file.is_regular
            and (may_be_data(file.name) or any(p.fullmatch(file.name) for p in self._given))
        )

    def _moves(self, entry: InputFile) -> bool:
        if not self._is_young_data(entry, STILL_SECONDS):
            return False
        try:
            head = head_of(self._storage, entry)
        except InputError:
            return True
        return not (head.is_swmr or head.is_closed_swmr)


def _age(mtime_ns: int) -> float:
    """Return the seconds between a time and now, in either order: a server's clock may be ahead."""
    return abs(time.time_ns() - mtime_ns) / 1e9
