"""A detector's modules side by side: the trains that they share, and whether they agree.

Counts of entries are compared when the modules are indexed. Pulse and train IDs are compared when
a train is first read, in `Alignment.parts`, which is the only way to any of its values.
"""

import hashlib
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, entries_of
from vfs.base.errors import InputError, is_transient, one_line, some_of
from vfs.base.problems import Problem
from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.files import UnreadFile, between, span_between
from vfs.inputs.euxfel.key import Key
from vfs.inputs.euxfel.late_modules import last_complete_train
from vfs.inputs.euxfel.parallel_gain import LABELS, first_third_repeated, has_parallel_gain
from vfs.inputs.euxfel.pulses import keeps_only_first
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import Source
from vfs.inputs.euxfel.trains import LAST_ID, Range, TrainSet, train_ranges
from vfs.inputs.filenames import series_of
from vfs.model.trains import FileBoundaries, TrainIndex
from vfs.storage.blocking import long_work
from vfs.storage.input_file import InputFile, Origin

_ABSENT = -1


class _Loss(NamedTuple):
    """Trains that a module may have recorded in something that can't be read."""

    number: int | None  # None if it can't be told which module
    trains: Sequence[Range]
    error: InputError


def alignment_of(run: Run, detector: Detector, group: str) -> "Alignment":
    sources = module_sources(run, detector)
    scans = tuple(source.scanned_at for source in sources.values())
    return run.context.cache.get(
        (detector.origin.fingerprint, detector.name, group, scans, tuple(run.unreadable)),
        lambda: Alignment(run, detector, sources, group),
        lambda alignment: alignment.nbytes,
        pinned=True,
    )


def examine_detector(run: Run, detector: Detector) -> None:
    """Report the trains whose modules disagree. `runfs check` calls this."""
    alignment = alignment_of(run, detector, detector.kind.family.group)
    ids, differing = alignment.trains.ids, []
    with long_work(f"Comparing {one_line(detector.name)}", len(ids)) as advance:
        for row in range(len(ids)):
            try:
                alignment.check_train(row)
            except ShotsDiffer:
                differing.append(row)
            except InputError as error:
                if is_transient(error):
                    break  # each train would take the whole timeout
            advance(1)
    if differing:
        cause = f"the modules differ in {detector.kind.family.shot} or trainId"
        alignment.report(ids[differing], cause, "the whole detector can't be read there")


def module_sources(run: Run, detector: Detector) -> dict[int, Source]:
    """Return the modules by number, with all their keys: --select leaves no gap in a detector."""
    return {n: run.scanned(detector.sources[n], entry) for n, entry in detector.entries.items()}


class Alignment:
    """The trains of one index group across a detector's modules."""

    def __init__(
        self, run: Run, detector: Detector, sources: dict[int, Source], group: str
    ) -> None:
        self.detector = detector
        self.sources = sources
        self._group = group
        self._problems = run.context.problems
        self._has_parallel_gain = partial(has_parallel_gain, run, detector)
        copies = [source.rows_of(group) for source in sources.values()]
        ids = np.unique(np.concatenate([rows.train_ids for rows in copies]))
        # For each recorded module and train: which file has its entries, where, and how many.
        owners = np.full((len(sources), len(ids)), _ABSENT, np.int32)
        firsts, counts = np.zeros((2, *owners.shape), np.int64)
        is_ambiguous = np.zeros(len(ids), bool)
        for at, rows in enumerate(copies):
            repeats = rows.is_repeat()
            best = rows.take(~repeats)
            columns = at, ids.searchsorted(best.train_ids)
            owners[columns], firsts[columns], counts[columns] = best[1:4]
            rivals = repeats & ~np.roll(repeats, 1) & (rows.suspect == np.roll(rows.suspect, 1))
            is_ambiguous[ids.searchsorted(rows.train_ids[rivals])] = True
        most = counts.max(axis=0)
        least = np.where(counts > 0, counts, most).min(axis=0)
        is_uneven = least != most
        for pair in set(zip(least[is_uneven].tolist(), most[is_uneven].tolist(), strict=True)):
            if keeps_only_first(run, detector, group, *pair):
                is_uneven &= (least != pair[0]) | (most != pair[1])
        if is_uneven.any():
            self._leave_out(ids[is_uneven], _unevenness(list(sources), counts[:, is_uneven]))
        self._leave_out(ids[is_ambiguous & ~is_uneven], "a module has several copies of the train")

        has_module = np.zeros((len(detector.numbers), len(ids)), bool)
        has_module[[detector.numbers.index(number) for number in sources]] = counts > 0
        self._errors: list[InputError] = []
        losses = np.full(len(ids), _ABSENT, np.int32)  # which of `_errors` a train has
        for number, trains, error in _losses(run, detector, sources, group):
            lacks = True if number is None else ~has_module[detector.numbers.index(number)]
            losses[TrainSet(trains).contains(ids) & lacks] = len(self._errors)
            self._errors.append(error)
        keep = has_module.sum(axis=0) >= run.context.options.min_modules
        keep &= ids <= last_complete_train(run, detector)
        keep = (keep | (losses != _ABSENT)) & ~is_uneven & ~is_ambiguous
        self.disagreeing = ids[is_uneven | is_ambiguous]
        self.trains = TrainIndex(ids[keep], least[keep])
        self.has_module = has_module[:, keep]
        self._owners, self._firsts, self._losses = owners[:, keep], firsts[:, keep], losses[keep]
        self.is_lost = self._losses != _ABSENT
        self._is_compared = defaultdict[str, NDArray[Any]](partial(np.zeros, keep.sum(), bool))
        described = (self.trains.ids, self.trains.counts, self._owners, self._firsts, self._losses)
        self.digest = hashlib.sha256(b"".join(each.tobytes() for each in described)).digest()
        self.nbytes = sum(each.nbytes for each in described) + sum(
            s.nbytes for s in sources.values()
        )
        self.is_complete = not any(source.unreachable for source in sources.values())

    def check_complete(self) -> None:
        for source in self.sources.values():
            source.check_complete()

    def keys(self, name: str) -> dict[int, Key]:
        """Return a key of each module that has it, by the module's number."""
        return {
            n: source.key(name) for n, source in self.sources.items() if name in source.key_names
        }

    def files_of(self, row: int) -> list[InputFile]:
        owners = zip(self.sources.values(), self._owners[:, row].tolist(), strict=True)
        return [source.files[owner].file for source, owner in owners if owner != _ABSENT]

    def recipe_of(self, row: int) -> tuple[Any, ...]:
        """Return what tells a train from the others in the same files."""
        counted = self.trains.ids.item(row), self.trains.counts.item(row), self._losses.item(row)
        return *counted, self._firsts[:, row].tobytes(), self.has_module[:, row].tobytes()

    def boundaries(self) -> FileBoundaries:
        rows = np.flatnonzero(np.diff(self._owners, prepend=_ABSENT - 1).any(axis=0))
        origins = [Origin.of(self.files_of(row)) for row in rows.tolist()]
        return FileBoundaries(self.trains.starts[np.append(rows, -1)].tolist(), origins)

    def parts(self, row: int, name: str) -> dict[int, Array]:
        """Return a key's entries in one train from each module that has the train, by number."""
        self.check_train(row)
        return self._parts(row, name)

    def check_train(self, row: int) -> None:
        """Raise unless all that the modules recorded is at hand, and is of the same shots."""
        if (loss := self._losses.item(row)) != _ABSENT:
            error, train_id = self._errors[loss], self.trains.ids[row]
            cause = f"{error.cause}; it may hold train {train_id} of {self.detector.name}"
            raise type(error)(error.path, cause, error.code)
        for name in self._shot_labels:
            self.check_shared(row, name)

    def check_shared(self, row: int, name: str) -> None:
        """Raise unless one module's values of a key can stand for all in this train."""
        if self._is_compared[name][row]:
            return
        values = {n: part.read_all().ravel() for n, part in self._parts(row, name).items()}
        first = next(iter(values))
        for at, number in enumerate(values):
            if not np.array_equal(values[number], values[first]):
                raise ShotsDiffer(
                    self.files_of(row)[at].path,
                    f"{self.detector.name}: train {self.trains.ids[row]}: module {number} has "
                    f"another {name} than module {first}; leave the train out with --trains",
                )
        self._is_compared[name][row] = True

    @cached_property
    def _shot_labels(self) -> list[str]:
        """The keys in which the modules must agree for any of a train's values to be read."""
        family, sources = self.detector.kind.family, self.sources.values()
        if self._group != family.group:
            return []
        names = map(self.detector.key, (family.shot, "trainId"))
        return [name for name in names if any(name in source.key_names for source in sources)]

    def _parts(self, row: int, name: str) -> dict[int, Array]:
        count = self.trains.counts.item(row)
        parts: dict[int, Array] = {}
        places = self._owners[:, row].tolist(), self._firsts[:, row].tolist()
        for (number, source), owner, first in zip(self.sources.items(), *places, strict=True):
            if owner == _ABSENT:
                continue
            key = source.key(name) if name in source.key_names else None
            spec = key and key.specs[owner]
            if not key or not spec or spec.shape[0] < first + count:
                cause = f"{source.name} has train {self.trains.ids[row]}, but not its {name}"
                raise InputError(source.files[owner].file.path, cause)
            part = entries_of(key.dataset(owner), first, count)
            part.prepare()  # so that the workers look into the modules' files side by side
            is_repeated = name in LABELS and self._has_parallel_gain()
            parts[number] = first_third_repeated(part) if is_repeated else part
        return parts

    def _leave_out(self, ids: NDArray[np.uint64], cause: str) -> None:
        if len(ids):
            self.report(ids, cause, "they are left out of the whole detector")

    def report(self, ids: NDArray[np.uint64], cause: str, consequence: str) -> None:
        directory, _, _ = self.detector.origin.files[0].path.rpartition("/")
        names = self.detector.name, self._group
        self._problems.add(Problem(directory, cause, consequence, *names, train_ranges(ids)))


class ShotsDiffer(InputError):
    """A train's modules didn't record the same pulses."""

    is_damage = True


def _unevenness(numbers: list[int], counts: NDArray[np.int64]) -> str:
    """Say which modules differ from most others in the first of some trains."""
    first = {n: count for n, count in zip(numbers, counts[:, 0].tolist(), strict=True) if count}
    usual = Counter(first.values()).most_common(1)[0][0]
    odd = some_of([f"{count} in module {n}" for n, count in first.items() if count != usual], 3)
    return (
        f"the modules have different numbers of entries, such as {odd} against {usual} "
        "(--modules or --pulses can leave those out)"
    )


def _losses(
    run: Run, detector: Detector, sources: dict[int, Source], group: str
) -> Iterator[_Loss]:
    for number, source in sources.items():
        for trains, error in source.losses_of(group):
            yield _Loss(number, trains, error)
    stems = {_without_number(file.name) for file in detector.origin.files}
    for file, error in run.unreadable.items():
        if (series := series_of(file.name)) is None or _without_number(file.name) not in stems:
            continue
        siblings = [
            each
            for each in run.recorded
            if series_of(each.file.name) == series and len(each.summary.train_ids)
        ]
        held = {name for each in siblings for _, name in each.summary.sources}
        # Not by a stand-in for this very file, which would put its own trains outside the span.
        read = sorted(
            (s for s in siblings if not isinstance(s, UnreadFile)), key=lambda s: s.file.name
        )
        span = span_between(*between(file, read)[1:]) if read else (0, LAST_ID)
        for number in (number for number in sources if sources[number].name in held):
            yield _Loss(number, [span], error)
        if not (siblings or detector.has_all_modules):
            yield _Loss(None, [(0, LAST_ID)], error)


def _without_number(name: str) -> str:
    """Return what the names of a detector's files have in common, such as RAW-R0042-AGIPD."""
    return (series_of(name) or "").rstrip(string.digits)
