"""One key of a source: where each train's entries lie across the sequence files."""

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType, entries_of
from vfs.arrays.joined import Joined
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import RunFile, UnreadFile
from vfs.inputs.euxfel.jobs import GroupIndex, Summary
from vfs.inputs.euxfel.select import Selection
from vfs.model.trains import TrainIndex
from vfs.storage.input_file import Origin


class Rows(NamedTuple):
    """A row for each recorded copy of a train that has entries."""

    train_ids: NDArray[np.uint64]
    owners: NDArray[np.int32]  # which of the source's files
    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]
    suspect: NDArray[np.bool_]

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def take(self, which: NDArray[Any]) -> "Rows":
        return Rows._make(column[which] for column in self)

    def by_owner(self) -> Iterator[tuple[int, "Rows"]]:
        order = np.argsort(self.owners, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(self.owners[order])) + 1):
            if len(part):
                yield self.owners.item(part[0]), self.take(part)

    def is_repeat(self) -> NDArray[np.bool_]:
        """Return which of the sorted rows aren't the best copy of their train."""
        repeats = np.zeros(len(self.train_ids), bool)
        repeats[1:] = self.train_ids[1:] == self.train_ids[:-1]
        return repeats

    def overlapping(self) -> NDArray[np.bool_]:
        """Return which of one file's rows claim an entry that another claims too."""
        order = np.argsort(self.firsts, kind="stable")
        firsts = self.firsts[order]
        ends = firsts + self.counts[order]
        found = np.zeros(len(order), bool)
        found[order[1:]] = firsts[1:] < np.maximum.accumulate(ends)[:-1]
        found[order[:-1]] |= ends[:-1] > firsts[1:]
        return found


_NONE = Rows(*(np.zeros(0, dtype) for dtype in ("u8", "i4", "i8", "i8", "?")))


def rows_of_file(owner: int, summary: Summary, index: GroupIndex) -> Rows:
    # Positions are kept as they are: dropping a zero ID first would shift all later trains.
    known = min(len(summary.train_ids), len(index.firsts))
    rows = Rows(
        summary.train_ids[:known],
        np.full(known, owner, np.int32),
        index.firsts[:known],
        index.counts[:known],
        summary.suspect[:known],
    )
    return rows.take((rows.train_ids != 0) & (rows.counts > 0))


def sorted_rows(parts: Sequence[Rows]) -> Rows:
    """Sort rows by train. Copies that aren't suspect come first, in the order of recording."""
    rows = Rows._make(map(np.concatenate, zip(_NONE, *parts, strict=True)))
    return rows.take(np.lexsort((rows.suspect, rows.train_ids)))


class TrainEntries(NamedTuple):
    """The entries of one train, with their file and their identity within that file."""

    array: Array
    origin: Origin
    recipe: Hashable


class Key:
    """The index of one key. `rows` has the best copy of each train that can be trusted, sorted."""

    def __init__(
        self,
        context: Context,
        selection: Selection,
        path: str,
        files: Sequence[RunFile],
        specs: Sequence[ArraySpec | None],
        copies: Rows,
        unreachable: Sequence[tuple[RunFile, InputError]],
    ) -> None:
        self.path = path  # in the HDF5 files
        self.files = files  # the source's: `rows.owners` and `specs` count in these
        self.specs = specs
        repeats = copies.is_repeat()
        self.rows = copies.take(~repeats) if repeats.any() else copies
        self.index = TrainIndex(self.rows.train_ids, self.rows.counts)
        self.first_failure = unreachable[0][1] if unreachable else None
        self._context = context
        self._selection = selection
        self.copies = copies  # `rows`, and the further copies of repeated trains
        self._unreachable = unreachable
        self._last_dataset: tuple[int, Array] | None = None
        self._joined_spec: ArraySpec | None = None
        self._digest: bytes | None = None
        # A file with no entries of the key says nothing of their type.
        with_data = np.flatnonzero(np.bincount(self.rows.owners)).tolist()
        holders = with_data or [owner for owner, spec in enumerate(specs) if spec][:1]
        self.origin = Origin.of(files[owner].file for owner in holders)
        kinds = {owner: _entry_spec(self._spec(owner)) for owner in holders}
        self._kinds = kinds
        self.entry_spec: ArraySpec = Counter(kinds.values()).most_common(1)[0][0]
        self.is_uniform = len(set(kinds.values())) == 1 and not unreachable

    def listed_train_ids(self) -> NDArray[np.uint64]:
        """Return the train IDs to list.

        Trains in unreadable files are included, so that opening them fails and they don't silently
        disappear.
        """
        if not self._unreachable:
            return self.rows.train_ids
        unknown = [self._trains_in(file) for file, _ in self._unreachable]
        return np.unique(np.concatenate([self.rows.train_ids, *unknown]))

    def train(self, train_id: int, copy: int = 1) -> TrainEntries | None:
        """Return a train's entries. Copy 1 is the best; a repeated train ID has more."""
        copies = self.copies
        ids = copies.train_ids.data  # for one ID, several times quicker than numpy
        row = bisect_left(ids, train_id) + copy - 1
        if row >= len(ids) or ids[row] != train_id:
            for file, error in self._unreachable:
                if self._may_hold(file, train_id):
                    raise error.copy()
            return None
        owner = copies.owners.item(row)
        first, count = copies.firsts.item(row), copies.counts.item(row)
        array = entries_of(self.dataset(owner), first, count)
        return TrainEntries(array, self.files[owner].origin, (self.path, first, count, train_id))

    def check_complete(self) -> None:
        """Raise if trains are missing only because a file can't be read just now."""
        if self.first_failure:
            raise self.first_failure.copy()

    @property
    def spec(self) -> ArraySpec:
        """Return the spec of the joined key, or of one entry if its trains can't be joined."""
        if self._joined_spec is None:
            try:
                self._joined_spec = self._join_specs(int(self.rows.counts.sum()))
            except InputError:
                entry = next(iter(self._kinds.values()))
                self._joined_spec = entry._replace(shape=(1, *entry.shape))
        return self._joined_spec

    @property
    def recipe(self) -> tuple[str, bytes]:
        """Return what distinguishes these entries from other choices from the same files."""
        if self._digest is None:
            rows = self.rows
            columns = np.stack(
                [rows.train_ids.view(np.int64), rows.owners, rows.firsts, rows.counts]
            )
            self._digest = hashlib.sha256(columns.data).digest()
        return self.path, self._digest

    def joined(self, which: slice = slice(None)) -> Joined:
        """Return the entries of these `rows`, joined along the first axis."""
        self.check_complete()
        shape, dtype, is_variable = self._join_specs(0)
        _, owners, firsts, counts, _ = (column[which] for column in self.rows)
        return Joined(
            self.dataset,
            owners,
            firsts,
            counts,
            shape[1:],
            dtype,
            self._measure_dtype if is_variable else None,
        )

    def _join_specs(self, entries: int) -> ArraySpec:
        entry = self.entry_spec
        if self.is_uniform:
            return entry._replace(shape=(entries, *entry.shape))
        for owner, kind in self._kinds.items():
            if kind.shape != entry.shape or not _are_joinable(kind.dtype, entry.dtype):
                raise self._misfit(owner)
        nominal = _common_dtype([kind.dtype for kind in self._kinds.values()])
        # Types that each suit the commonest one may still not suit each other.
        for owner, kind in self._kinds.items():
            if not _holds(nominal, kind.dtype):
                raise self._misfit(owner)
        is_variable = any(kind.has_variable_text for kind in self._kinds.values())
        return ArraySpec((entries, *entry.shape), nominal, is_variable)

    def dataset(self, owner: int) -> Array:
        last = self._last_dataset
        if last is None or last[0] != owner:
            dataset = self._context.dataset(self.files[owner].file, self.path, self._spec(owner))
            last = self._last_dataset = (owner, dataset)
        return last[1]

    def _misfit(self, owner: int) -> InputError:
        kind = self._kinds[owner]
        other = next(each for each in (self.entry_spec, *self._kinds.values()) if each != kind)
        return InputError(
            self.files[owner].file.path,
            f"{self.path} has entries of {kind.dtype} {kind.shape} here but of "
            f"{other.dtype} {other.shape} in other files, so it can only be read by train",
        )

    def _trains_in(self, file: RunFile) -> NDArray[np.uint64]:
        return self._selection.trains_in(file.summary)

    def _may_hold(self, file: RunFile, train_id: int) -> bool:
        if isinstance(file, UnreadFile):
            return file.may_hold(train_id, self._selection)
        return np.uint64(train_id) in self._trains_in(file)

    def _spec(self, owner: int) -> ArraySpec:
        spec = self.specs[owner]
        assert spec, "a row leads to a file without the key"
        return spec

    def _measure_dtype(self) -> DType:
        return _common_dtype([self.dataset(owner).dtype for owner in self._kinds])


def _entry_spec(spec: ArraySpec) -> ArraySpec:
    return spec._replace(shape=spec.shape[1:])


def _are_joinable(one: DType, other: DType) -> bool:
    """Return whether two types have a common type, without turning numbers into text."""
    if one.names and one.names == other.names:
        return all(
            one[name].shape == other[name].shape and _are_joinable(one[name].base, other[name].base)
            for name in one.names
        )
    are_numbers = one.kind in "biufc" and other.kind in "biufc"
    return one == other or are_numbers or (one.kind == other.kind and one.kind != "V")


def _holds(common: DType, dtype: DType) -> bool:
    """Return whether `common` holds every value of `dtype`, as a float may round integers."""
    if dtype.names:
        return all(_holds(common[name].base, dtype[name].base) for name in dtype.names)
    if dtype.kind in "iu" and common.kind in "fc":
        return 8 * dtype.itemsize <= np.finfo(common.name).nmant + 1
    return True


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    distinct = list(dict.fromkeys(dtypes))
    return distinct[0] if len(distinct) == 1 else np.result_type(*distinct)
