"""A run: its trains and sources. A source's keys are looked at only when it is entered."""

import os
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import is_transient
from vfs.inputs.context import Context
from vfs.inputs.euxfel.detectors import find_detectors
from vfs.inputs.euxfel.files import RunFile, SourceEntry, UnreadFile
from vfs.inputs.euxfel.jobs import read_metadata, read_times
from vfs.inputs.euxfel.matching import match_sources
from vfs.inputs.euxfel.select import Selection
from vfs.inputs.euxfel.source import Source
from vfs.inputs.filenames import file_facts
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")

_RESCAN_SECONDS = 2


class Trains(NamedTuple):
    """The trains of a run."""

    ids: NDArray[np.uint64]  # ascending
    suspect: NDArray[np.bool_]  # no file vouches for the train


class Run:
    """The files of one run, as trains and sources.

    `recorded` has every file. `files`, `sources`, `detectors`, `legacy` and `trains` have only what
    is selected.
    """

    def __init__(
        self, context: Context, directory: str, files: Sequence[RunFile], selection: Selection
    ) -> None:
        self.context = context
        self.directory = directory
        self._made: dict[Callable[[Run], Any], Any] = {}
        self.recorded = files
        self.recorded_sources = sources = _group_by_source(files)
        self.recorded_legacy = legacy = {
            old: new
            for file in files
            for old, new in file.summary.legacy
            if old not in sources and new in sources
        }
        self.selection = selection
        sources, self.legacy, self.unmatched = match_sources(
            context, selection.patterns, sources, legacy
        )
        self.sources = {name: _narrowed(entry, selection) for name, entry in sources.items()}
        self.recorded_detectors = find_detectors(
            context, self.recorded_sources, lambda entry: _narrowed(entry, selection)
        )
        self.detectors = {}
        for name, detector in self.recorded_detectors.items():
            matches = [each for each in selection.patterns if detector.is_matched(context, each)]
            self.unmatched = [each for each in self.unmatched if each not in matches]
            if matches or not selection.patterns:
                self.detectors[name] = detector
        modules = [entry for each in self.detectors.values() for entry in each.entries.values()]
        entries = [*self.sources.values(), *modules]
        folders = {os.path.dirname(entry.files[0].file.path) for entry in modules}
        # Beside a detector's files: those that can't be read, for whatever reason.
        self.unreadable = {
            file: error
            for folder in sorted(folders)
            for file, error in context.unreadable.get(folder, {}).items()
        }

        shown = readable = [file for file in files if not isinstance(file, UnreadFile)]
        if selection.patterns or not selection.takes_all_trains:
            used = {file.file for entry in entries for file in entry.files}
            shown = [file for file in readable if file.file in used]
        self.files: Sequence[RunFile] = shown or readable[:1]  # the metadata needs one
        own = Origin.of(file.file for file in self.files or files[:1])
        self.origin = Origin.of_all([own, *selection.deciders])
        trains = _all_trains(shown)
        self.trains = Trains._make(column[selection.takes(*trains)] for column in trains)
        # Files that may hold more of what is selected, but couldn't be read.
        self.unread = [f for f in files if isinstance(f, UnreadFile) and f.may_hold_any(selection)]
        if selection.patterns:
            selected = {file.file for entry in entries for file in entry.unread}
            self.unread = [file for file in self.unread if file.file in selected]

    @property
    def nbytes(self) -> int:
        places = sum(len(entry.files) for entry in self.recorded_sources.values())
        lists = {id(file.summary.train_ids): file.summary.train_ids for file in self.recorded}
        trains = len(self.trains.ids) + sum(map(len, lists.values()))
        return 1200 * (len(self.recorded) + len(self.recorded_sources)) + 32 * places + 18 * trains

    def once(self, make: "Callable[[Run], T]") -> T:
        """Return `make(run)`, which is computed once and kept for as long as the run is."""
        if make not in self._made:
            self._made.setdefault(make, make(self))
        made: T = self._made[make]
        return made

    def legacy_names(self, source: str) -> tuple[str, ...]:
        return tuple(sorted(old for old, new in self.legacy.items() if new == source))

    def recorded_trains(self) -> Trains:
        return _all_trains(self.recorded)

    def listed_train_ids(self) -> NDArray[np.uint64]:
        """Return the train IDs, with those of unreadable files, so that opening those fails."""
        known = [self.selection.trains_in(file.summary) for file in self.unread]
        return np.unique(np.concatenate([self.trains.ids, *known])) if known else self.trains.ids

    def check_complete(self, train_id: int | None = None) -> None:
        """Raise if `trains` may lack any train, or this one, because a file couldn't be read."""
        for file in self.unread:
            if train_id is None or file.may_hold(train_id, self.selection):
                raise file.error.copy()

    def source(self, name: str) -> Source:
        return self.scanned(name, self.sources[name])

    def origin_of(self, source: str) -> Origin:
        return (self.sources.get(source) or self.detectors[source]).origin

    def is_scanned(self, name: str, entry: SourceEntry) -> bool:
        return self.context.cache.peek(self._scan_key(name, entry)) is not None

    def _scan_key(self, name: str, entry: SourceEntry) -> Hashable:
        return (
            entry.origin.fingerprint,
            name,
            entry.sections,
            entry.keys_matched_as,
            entry.first_words,
            self.selection.digest,
            len(entry.unread),
        )

    def scanned(self, name: str, entry: SourceEntry) -> Source:
        cache, key = self.context.cache, self._scan_key(name, entry)

        def scan() -> Source:
            return Source(self.context, name, entry, self.selection)

        source: Source = cache.get(key, scan, attrgetter("nbytes"), pinned=True)
        if source.unreachable and self._may_answer_now(source):
            cache.discard(key)
            source = cache.get(key, scan, attrgetter("nbytes"), pinned=True)
        return source

    def metadata(self) -> dict[str, Any]:
        return self.context.storage.run(self.files[0].file, read_metadata, self.context.policy)

    def times(self) -> NDArray[np.uint64]:
        """Return nanoseconds since 1970 for each of `trains`, or 0. It opens few files."""
        times = np.zeros(len(self.trains.ids), np.uint64)
        if not len(times):
            return times
        for file, _, summary in self.files:
            positions = np.flatnonzero(self.selection.takes(summary.train_ids, summary.suspect))
            places = self.trains.ids.searchsorted(summary.train_ids[positions])
            # A suspect copy of a sound train was recorded at another time.
            is_best = summary.suspect[positions] == self.trains.suspect[places]
            positions, places = positions[is_best], places[is_best]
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
            is_transient(error) and error.path not in stuck
            for file, error in source.unreachable
            if not isinstance(file, UnreadFile)  # only indexing the folder anew takes that in
        )


def _group_by_source(files: Sequence[RunFile]) -> dict[str, SourceEntry]:
    sections: dict[str, set[str]] = {}
    holders: dict[str, list[RunFile]] = {}
    unread: dict[str, list[UnreadFile]] = {}
    for file in files:
        for section, name in file.summary.sources:
            sections.setdefault(name, set()).add(section)
            if isinstance(file, UnreadFile):
                unread.setdefault(name, []).append(file)
                continue
            of_source = holders.setdefault(name, [])
            if not of_source or of_source[-1] is not file:
                of_source.append(file)
    for name in unread.keys() - holders.keys():
        holders[name] = [unread[name][0]]  # so that the source gives an error, and doesn't vanish
    return {
        name: SourceEntry(
            tuple(sorted(sections[name])),
            holders[name],
            Origin.of(file.file for file in holders[name]),
            tuple(unread.get(name, ())),
        )
        for name in sorted(holders)
    }


def _narrowed(entry: SourceEntry, selection: Selection) -> SourceEntry:
    """Keep only the files with selected trains. One always stays, to tell the source's keys."""
    if selection.takes_all_trains:
        return entry
    files = [file for file in entry.files if len(selection.trains_in(file.summary))] or entry.files[
        :1
    ]
    unread = [f for f in entry.unread if f.may_hold_any(selection)]
    origin = Origin.of(file.file for file in files)
    return entry._replace(files=files, origin=origin, unread=tuple(unread))


def _all_trains(files: Sequence[RunFile]) -> Trains:
    # Files with the same trains share their arrays, so this leaves few of them.
    lists = {(id(f.summary.train_ids), id(f.summary.suspect)): f.summary for f in files}.values()
    listed = np.concatenate([np.zeros(0, np.uint64), *(summary.train_ids for summary in lists)])
    suspect = np.concatenate([np.zeros(0, bool), *(summary.suspect for summary in lists)])
    order = np.lexsort((suspect, listed))
    listed, suspect = listed[order], suspect[order]
    is_first = listed != np.append(np.uint64(0), listed[:-1])
    return Trains(listed[is_first], suspect[is_first])


def auxiliary_run(run: Run) -> Run | None:
    """Return the REDUCTION and ERRATA sources of the run's selected files as a run.

    As in EXtra-data, one is AGGREGATOR@NAME unless a single aggregator has it, beside the source
    that it is about.
    """
    holders = [file for file in run.recorded if file.summary.auxiliary and file.summary.sources]
    aggregators: dict[str, set[object]] = {}
    beside_their_source = set()
    for file, _, summary in holders:
        real = tuple(name for _, name in summary.sources)
        for _, name in summary.auxiliary:
            aggregators.setdefault(name, set()).add(aggregator_of(file))
            if name.endswith(real) and "@" not in name:
                beside_their_source.add(name)

    plain = {name for name in beside_their_source if len(aggregators[name]) == 1}

    def named(file: RunFile) -> RunFile:
        prefix = f"{aggregator_of(file.file) or ''}@"
        sources = tuple(
            (section, name if name in plain else prefix + name)
            for section, name in file.summary.auxiliary
        )
        return file.with_summary(file.summary._replace(sources=sources, legacy=()))

    selected = {file.file for file in (*run.files, *run.unread)}
    files = [named(file) for file in holders if file.file in selected]
    return (
        Run(run.context, run.directory, files, replace(run.selection, patterns=()))
        if files
        else None
    )


def aggregator_of(file: InputFile) -> object:
    return file_facts(file.name)["aggregator"]
