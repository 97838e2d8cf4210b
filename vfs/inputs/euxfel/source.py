"""One source of a run: its keys, and which of its trains can be trusted."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Window
from vfs.arrays.dataset import Dataset
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.base.spec import ArraySpec
from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import RunFile, SourceEntry, UnreadFile
from vfs.inputs.euxfel.jobs import (
    CONTROL,
    GroupIndex,
    SourceScan,
    group_of,
    key_names,
    read_key_attributes,
    scan_run_values,
    scan_source,
    stored_name,
)
from vfs.inputs.euxfel.key import Key, Rows, rows_of_file, sorted_rows
from vfs.inputs.euxfel.select import Selection
from vfs.inputs.euxfel.trains import Range, train_ranges
from vfs.model.variable import Description, Kind, Metadata, Variable, type_name
from vfs.storage.input_file import Origin

T = TypeVar("T")
Place = tuple[str, str]  # the section, and the path below the source

_LEFT_OUT = "they are left out"


class Source:
    """The index of one source. Making it scans all the source's files.

    `key_names` has the selected keys. They are sorted, and fit for paths. A partial scan reports
    nothing that it meets, and only sets `has_met_problem`.
    """

    def __init__(
        self, context: Context, name: str, entry: SourceEntry, selection: Selection
    ) -> None:
        files, sections = entry.files, entry.sections
        self.name = name
        self.files = files
        self.is_control = CONTROL in sections
        # Files that may hold more of the source, but can't be read just now.
        self.unreachable: list[tuple[RunFile, InputError]] = [(f, f.error) for f in entry.unread]
        self.has_met_problem = False
        self._is_silent = bool(entry.first_words)
        self._context = context
        self._selection = selection
        self._keys_matched_as = entry.keys_matched_as
        self._specs: dict[Place, list[ArraySpec | None]] = {}
        self._with_run_values: list[RunFile] = []
        self._shared_specs: dict[ArraySpec, ArraySpec] = {}
        self._losses: list[tuple[str | None, Sequence[Range], InputError]] = []  # by index group

        parts: dict[str, list[Rows]] = {}
        inputs = [file.file for file in files if not isinstance(file, UnreadFile)]
        scans = context.storage.index_each(
            inputs, scan_source, name, sections, context.policy, *entry.first_words
        )
        for owner, scan in enumerate(context.progress(scans, len(files), f"Indexing {name}")):
            if isinstance(scan, InputError):
                self._report(owner, scan.cause, "they can't be read", trains=self._ids(owner))
                self._losses.append((None, train_ranges(self._ids(owner)), scan))
                if not scan.is_damage:
                    self.unreachable.append((files[owner], scan))
                continue
            self._take_datasets(owner, scan)
            for group, index in scan.indexes.items():
                parts.setdefault(group, []).extend(self._sound_rows(owner, group, index, scan))
        self._rows = {group: sorted_rows(rows) for group, rows in parts.items()}
        for rows in self._rows.values():
            self._report_repeats(rows)
        by_path = {path: (section, path) for section, path in self._specs}
        self._places = {key: by_path[path] for key, path in key_names(by_path).items()}
        self.key_names = dict.fromkeys(filter(self._selects, self._places)).keys()
        self.scanned_at = time.monotonic()
        self._is_silent = False  # what a key lacks is the same in any scan

    @property
    def nbytes(self) -> int:
        per_key = 500 + 8 * len(self.files)
        rows = sum(rows.nbytes for rows in self._rows.values())
        return rows + per_key * len(self._specs) + 300 * len(self._shared_specs)

    @property
    def has_run_values(self) -> bool:
        if self._keys_matched_as:
            return bool(self.run_values())
        return bool(self._with_run_values)

    def check_complete(self) -> None:
        """Raise if keys or trains may be missing only because a file can't be read just now."""
        for _, error in self.unreachable:
            raise error.copy()

    def rows_of(self, group: str) -> Rows:
        """Return the rows of an index group, with the further copies of repeated trains."""
        return self._rows.get(group) or sorted_rows([])

    def losses_of(self, group: str) -> list[tuple[Sequence[Range], InputError]]:
        """Return the trains that an index group may lack because of a fault."""
        return [(trains, error) for of, trains, error in self._losses if of in (None, group)]

    def full_key(self, name: str, *, is_selected: bool = True) -> str | None:
        """Return the key that a name means. A control key may go without its `.value`."""
        names = self.key_names if is_selected else self._places
        if name in names:
            return name
        return f"{name}.value" if self.is_control and f"{name}.value" in names else None

    def path_of(self, key: str) -> str:
        """Return the path of a key's dataset, below the source."""
        return self._places[key][1]

    def key(self, name: str) -> Key:
        """Return a key's index. The first call checks it against each file's scan, and blocks."""

        def weigh(key: Key) -> int:
            is_shared = key.rows is self._rows[group_of(*self._places[name])]
            return 2000 + 200 * len(self.files) + (0 if is_shared else 2 * key.rows.nbytes)

        return self._cached(name, lambda: self._make_key(name), weigh)

    def _cached(self, what: str | None, make: Callable[[], T], weigh: Callable[[T], int]) -> T:
        # Not keyed by the source itself, which the cache would then keep alive without counting it.
        key = (self.files[0].file, self.name, self.scanned_at, what)
        return self._context.cache.get(key, make, weigh, pinned=True)

    def _selects(self, key: str) -> bool:
        return not self._keys_matched_as or any(
            pattern.takes_key(name, key)
            for name in self._keys_matched_as
            for pattern in self._selection.patterns
        )

    def _ids(self, owner: int) -> NDArray[np.uint64]:
        return self.files[owner].summary.train_ids

    def _report(
        self,
        owner: int,
        cause: str,
        consequence: str,
        key: str | None = None,
        trains: NDArray[np.uint64] | None = None,
    ) -> None:
        if self._is_silent:
            self.has_met_problem = True
            return
        if trains is not None and self._selection.trains is not None:
            trains = trains[self._selection.trains.contains(trains)]
            if not len(trains):
                return
        ranges = () if trains is None else train_ranges(trains)
        path = self.files[owner].file.path
        problem = Problem(path, cause, consequence, self.name, key or None, ranges)
        self._context.problems.add(problem)

    def _leave_out(self, owner: int, cause: str, group: str, trains: NDArray[np.uint64]) -> None:
        self._report(owner, cause, _LEFT_OUT, group, trains)
        error = InputError(self.files[owner].file.path, cause)
        self._losses.append((group, train_ranges(trains), error))

    def _take_datasets(self, owner: int, scan: SourceScan) -> None:
        if scan.has_run_values:
            self._with_run_values.append(self.files[owner])
        for place, found in scan.datasets.items():
            if isinstance(found, str) or not found.shape:
                cause = found if isinstance(found, str) else "it has no axis of entries"
                key = place[1].replace("/", ".")
                if not key or self._selects(key):
                    self._report(owner, cause, "it is left out", key)
                continue
            if place not in self._specs:
                self._specs[place] = [None] * len(self.files)
            self._specs[place][owner] = self._shared_specs.setdefault(found, found)

    def _sound_rows(
        self, owner: int, group: str, index: GroupIndex | str, scan: SourceScan
    ) -> list[Rows]:
        ids = self._ids(owner)
        if isinstance(index, str):
            self._leave_out(owner, index, group, ids)
            return []
        if (known := len(index.firsts)) < len(ids):
            cause = f"the index covers only {known} of {len(ids)} trains"
            self._leave_out(owner, cause, group, ids[known:])
        elif unnamed := np.count_nonzero(index.counts[len(ids) :]):
            cause = f"the index has entries at {unnamed} positions past the last train ID"
            self._report(owner, cause, "those entries are left out", group)
        rows = rows_of_file(owner, self.files[owner].summary, index)
        lengths = [
            found.shape[0]
            for place, found in scan.datasets.items()
            if group_of(*place) == group and not isinstance(found, str) and found.shape
        ]
        # A control source may have no keys at all. If it has, each reports what it lacks here.
        longest = max(lengths, default=0 if group else sys.maxsize)
        # First, so that one wild count doesn't discredit every train that it would overlap.
        past_end = rows.firsts + rows.counts > longest
        if past_end.any():
            cause = f"the index points past the {longest} entries that there are"
            cause = cause if lengths else "the index has entries, but the file has no dataset"
            self._leave_out(owner, cause, group, rows.train_ids[past_end])
            rows = rows.take(~past_end)
        if (overlapping := rows.overlapping()).any():
            cause = "the index gives the same entries to several trains"
            self._leave_out(owner, cause, group, rows.train_ids[overlapping])
            rows = rows.take(~overlapping)
        # Last, since a clash with a train that isn't selected is no less a clash.
        return [rows.take(self._selection.takes(rows.train_ids, rows.suspect))]

    def _report_repeats(self, rows: Rows) -> None:
        for owner, repeats in rows.take(rows.is_repeat()).by_owner():
            consequence = "the further copies open as TRAIN~2, TRAIN~3"
            self._report(owner, "recorded more than once", consequence, trains=repeats.train_ids)

    def _make_key(self, name: str) -> Key:
        section, path = place = self._places[name]
        specs = self._specs[place]
        rows = self._rows[group_of(*place)]
        lengths = np.array([spec.shape[0] if spec else 0 for spec in specs], np.int64)
        missing = rows.firsts + rows.counts > lengths[rows.owners]
        if missing.any():
            for owner, lost in rows.take(missing).by_owner():
                cause = f"the index points past the {lengths[owner]} entries that there are"
                cause = cause if specs[owner] else "this file lacks the key"
                self._report(owner, cause, _LEFT_OUT, name, lost.train_ids)
            rows = rows.take(~missing)
        full_path = f"{section}/{stored_name(self.name, section)}/{path}"
        return Key(
            self._context, self._selection, full_path, self.files, specs, rows, self.unreachable
        )

    def run_values(self) -> dict[str, Variable]:
        return self._cached(None, self._scan_run_values, lambda values: 2000 * len(values))

    def _scan_run_values(self) -> dict[str, Variable]:
        """Read the RUN values from the first file that has them, since each file repeats them."""
        if not self._with_run_values:
            return {}
        context, (file, origin, _) = self._context, self._with_run_values[0]
        found = context.storage.run(file, scan_run_values, self.name, context.policy)
        values: dict[str, Variable] = {}
        for name, path in key_names(found).items():
            if not self._selects(f"RUN/{name}"):
                continue
            if isinstance(spec := found[path], str):
                problem = Problem(file.path, spec, "it is left out", self.name, f"RUN/{name}")
                context.problems.add(problem)
                continue
            dataset = context.dataset(file, f"RUN/{self.name}/{path}", spec)
            values[name] = _run_value(context, dataset, origin, self.name, name)
        return values


def _run_value(
    context: Context, dataset: Dataset, origin: Origin, source: str, name: str
) -> Variable:
    array = dataset if dataset.shape else Window(dataset, 0, (1,))
    extent = {"dtype": type_name(array.spec), "entry_shape": array.shape[1:]}
    facts = {"source": source, "key": name} | extent
    metadata = partial(stored_metadata, context, dataset.path, origin, facts)
    return Variable(
        array.spec,
        lambda: array,
        origin,
        dataset.path,
        context,
        Kind.TRAIN,
        name,
        source,
        metadata=metadata,
    )


def stored_metadata(context: Context, path: str, origin: Origin, facts: Description) -> Metadata:
    """Return the units, attributes and place of a key or a RUN value, after these other facts."""
    attributes = context.storage.run(origin.files[0], read_key_attributes, path, context.policy)
    symbol = attributes.get("metricPrefixSymbol")
    units = _prefixed("μ" if symbol == "u" else symbol, attributes.get("unitSymbol"))
    stored = {
        "units": units,
        "units_name": _prefixed(attributes.get("metricPrefixName"), attributes.get("unitName")),
        "attributes": attributes,
        "hdf5_path": path,
        "files": [file.path for file in origin.files],
    }
    return Metadata(units, attributes, facts | stored)


def _prefixed(prefix: object, unit: object) -> str | None:
    if not isinstance(unit, str):
        return None
    return prefix + unit if isinstance(prefix, str) else unit
