"""A run: its trains and sources. A source's keys are looked at only when it is entered."""

import time
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.errors import InputUnavailable
from vfs.layouts.context import Context
from vfs.layouts.euxfel.run_file import RunFile
from vfs.layouts.euxfel.source import Source
from vfs.layouts.euxfel.summary import read_metadata, read_times
from vfs.storage.files import Origin

_RESCAN_SECONDS = 2


class SourceEntry(NamedTuple):
    sections: tuple[str, ...]
    files: list[RunFile]
    origin: Origin


class Trains(NamedTuple):
    ids: NDArray[np.uint64]  # ascending
    suspect: NDArray[np.bool_]  # no file vouches for the train


class Run:
    def __init__(self, context: Context, directory: str, files: Sequence[RunFile]) -> None:
        self.context = context
        self.directory = directory
        self.files = files
        self.origin = Origin.of(file.file for file in files)
        self.sources = _group_by_source(files)
        self.legacy = {
            old: new
            for file in files
            for old, new in file.summary.legacy
            if old not in self.sources and new in self.sources
        }
        self.trains = _all_trains(files)

    @property
    def nbytes(self) -> int:
        places = sum(len(entry.files) for entry in self.sources.values())
        return (
            1200 * (len(self.files) + len(self.sources)) + 16 * places + 30 * len(self.trains.ids)
        )

    def source(self, name: str) -> Source:
        entry = self.sources[name]
        storage = self.context.storage
        key = (self.context, entry.origin.fingerprint, name)

        def scan() -> Source:
            return Source(self.context, name, entry.sections, entry.files)

        source: Source = storage.cache.get(key, scan, attrgetter("nbytes"), index=True)
        if source.unreachable and self._may_answer_now(source):
            storage.cache.discard(key)
            source = storage.cache.get(key, scan, attrgetter("nbytes"), index=True)
        return source

    def metadata(self) -> dict[str, Any]:
        return self.context.storage.run(self.files[0].file, read_metadata, self.context.policy)

    def times(self) -> NDArray[np.uint64]:
        """Nanoseconds since 1970 for each of `trains`, or 0. Opens no more files than it needs."""
        times = np.zeros(len(self.trains.ids), np.uint64)
        for file, _, summary in self.files:
            positions = np.flatnonzero(summary.train_ids)
            places = self.trains.ids.searchsorted(summary.train_ids[positions])
            if summary.version == "0.5" or times[places].all():
                continue
            recorded = self.context.storage.run(file, read_times, self.context.policy)
            is_new = (positions < len(recorded)) & (times[places] == 0)
            # In reverse, so that the first of a repeated train's times is kept.
            times[places[is_new][::-1]] = recorded[positions[is_new][::-1]]
        return times

    def _may_answer_now(self, source: Source) -> bool:
        if time.monotonic() - source.scanned_at < _RESCAN_SECONDS:
            return False
        stuck = self.context.storage.watchdog.stuck_paths
        return any(
            isinstance(error, InputUnavailable) and error.path not in stuck
            for _, error in source.unreachable
        )


def _group_by_source(files: Sequence[RunFile]) -> dict[str, SourceEntry]:
    sections: dict[str, set[str]] = {}
    holders: dict[str, list[RunFile]] = {}
    for file in files:
        for section, name in file.summary.sources:
            sections.setdefault(name, set()).add(section)
            of_source = holders.setdefault(name, [])
            if not of_source or of_source[-1] is not file:
                of_source.append(file)
    return {
        name: SourceEntry(
            tuple(sorted(sections[name])), holders[name], Origin.of(f.file for f in holders[name])
        )
        for name in sorted(holders)
    }


def _all_trains(files: Sequence[RunFile]) -> Trains:
    # Files with the same trains share their arrays, so this leaves few of them.
    lists = {(id(f.summary.train_ids), id(f.summary.suspect)): f.summary for f in files}.values()
    listed = np.concatenate([summary.train_ids for summary in lists])
    suspect = np.concatenate([summary.suspect for summary in lists])
    order = np.lexsort((suspect, listed))
    listed, suspect = listed[order], suspect[order]
    is_first = listed != np.append(np.uint64(0), listed[:-1])
    return Trains(listed[is_first], suspect[is_first])
