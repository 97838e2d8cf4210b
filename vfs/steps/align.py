"""Which values of several variables belong together. They are paired by label, never by position.

One operand leads: the result has those of its entries that all the others have too.

- Keys are paired by train, and then by `pulseId` where both have it, and else by `entry`.
- One value a train holds for all entries of that train.
- An array with no trains is broadcast over each entry, as numpy does it.
- A result of `@by=NAME` is looked up by each entry's `NAME`.
- Datasets are paired by their dimensions, and along the first by its coordinate or by `entry`.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from math import prod
from typing import NamedTuple

import numpy as np

from vfs.arrays.array import Array, Shape
from vfs.arrays.generated import Constant, Generated
from vfs.arrays.picked import Pick, Positions
from vfs.arrays.rows import NO_ROW, RowList, Rows, read_rows
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, PULSE_ID, TRAIN_ID, UNKNOWN, Kind, Variable, numbered_axes
from vfs.steps.decoding import can_be_missing, decoded
from vfs.steps.derivation import Once, Scope, StepError, applied, check_affordable
from vfs.steps.index import shape_text
from vfs.steps.labels import (
    coordinate_of,
    has_trains,
    is_grouped,
    is_numbered,
    is_one_a_train,
    numbered,
    stored_behind,
)
from vfs.steps.matching import (
    SAME_ENTRIES,
    Block,
    ByGroup,
    ByLabel,
    ByTrain,
    Match,
    block_length,
    index_of,
)
from vfs.steps.selection import LazyPositions, all_entries, picked
from vfs.storage.blocking import long_work
from vfs.storage.input_file import Origin

SUBJECT = "the variable"  # the name of an operand that has to lead
_UNNAMED_DIM = re.compile(r"(dim|new|phony_dim)_[0-9]+")


class Operand(NamedTuple):
    """A variable under the name that a formula gives it."""

    name: str
    variable: Variable
    is_read: bool = True  # false if only its labels matter
    is_optional: bool = False  # whether the entries that it lacks are kept
    shift: int = 0  # how many entries later its value is taken
    looked_up_by: str | None = None  # the operand that has each entry's group


class Pairs(NamedTuple):
    """The entries that are kept: their trains, and their row in each operand that has rows."""

    trains: TrainIndex
    rows: dict[str, RowList]

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in self.rows.values()) + 3 * self.trains.ids.nbytes


def subject_of(variable: Variable) -> Operand:
    """Return the operand that makes the result have only entries of this variable."""
    return Operand(SUBJECT, coordinate_of(numbered(variable), ENTRY), is_read=False)


def align(operands: Sequence[Operand], scope: Scope) -> "Alignment":
    """Plan how operands are paired, or raise `StepError` if they don't fit. It reads no values.

    `scope` gives what a result of `@by` is looked up by, if that is no coordinate.
    """
    operands = [each._replace(variable=_plain(each.variable)) for each in operands]
    if operands[0].name == SUBJECT and not has_trains(operands[0].variable):
        for name, variable, *_ in operands:
            if has_trains(variable):
                remedy = "put this step before the one that takes them away"
                raise StepError(f"{name} has trains, and {SUBJECT} has none; {remedy}")
    labels: dict[str, Operand] = {}
    for at, operand in enumerate(operands):
        if _is_looked_up(operand.variable, operands):
            label = _label_for(operand, operands, scope)
            labels[label.name] = label
            operands[at] = operand._replace(looked_up_by=label.name)
    return Alignment([*labels.values(), *operands])


def _plain(variable: Variable) -> Variable:
    """Return the decoded values. Those of RUN lose their axis of one entry."""
    shape = variable.spec.shape
    if can_be_missing(variable):
        variable = applied(decoded, variable)
    if variable.kind is Kind.TRAIN and variable.train_id is None and shape[0] == 1:
        return picked(variable, "only entry", [0, *map(range, shape[1:])], Kind.DATASET)
    return variable


def _is_looked_up(variable: Variable, operands: Sequence[Operand]) -> bool:
    return is_grouped(variable) and any(
        has_trains(other) or (not is_grouped(other) and len(other.dims) >= len(variable.dims))
        for other in (each.variable for each in operands)
    )


def _label_for(groups: Operand, operands: Sequence[Operand], scope: Scope) -> Operand:
    assert groups.variable.grouping
    name = groups.variable.grouping.name
    holders = [each.variable for each in operands if not is_grouped(each.variable)]
    holder = next((each for each in holders if name in each.coords), None)
    label = coordinate_of(holder, name) if holder else scope(name)
    if not any(map(has_trains, holders)) and (label is None or has_trains(label)):
        raise StepError(
            f"{groups.name} is looked up by {name}, which no entry here has one of; "
            f"a stack of constants takes @per={name}"
        )
    if label is None or not label.spec.shape or prod(label.spec.shape[1:]) != 1:
        raise StepError(f"{groups.name} is looked up by {name}, which no entry here has one of")
    kinds = {label.spec.dtype.kind, groups.variable.coords[groups.variable.dims[0]].spec.dtype.kind}
    if "S" in kinds and len(kinds) > 1:
        raise StepError(f"{name} is text in {groups.name} or here, but not in both")
    return Operand(f"{name} of each entry", one_value_each(_plain(label)), is_read=False)


def one_value_each(variable: Variable) -> Variable:
    """Return a dataset without the further axes of length 1 that hold each entry's one value."""
    shape = variable.spec.shape
    if has_trains(variable) or len(shape) < 2 or prod(shape[1:]) != 1:
        return variable
    picks: list[Pick] = [all_entries(variable), *[0] * (len(shape) - 1)]
    return picked(variable, "one value", picks, Kind.DATASET)


class Alignment:
    """A plan for pairing operands. The pairs themselves are found when they are first needed."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.operands = operands = _in_one_train(operands)
        self.lead = lead = max(operands, key=_claim_to_lead)
        self.axes: dict[str, Shape] = {}  # the axis of the result for each axis of an operand
        self.matches: dict[str, Match] = {}  # for those that have a row for each entry
        inner = self._place_in_trains() if has_trains(lead.variable) else self._place_datasets()
        self.keeps_all = all(
            self.matches.get(each.name, SAME_ENTRIES) is SAME_ENTRIES
            for each in operands
            if not each.is_optional
        )
        first = lead.variable.spec.shape[:1] if self.keeps_all else (UNKNOWN,)
        self.shape: Shape = first + inner
        variables = [lead.variable, *(each.variable for each in operands)]
        self.origin = Origin.of_all([each.origin for each in variables])
        self.incomplete = next((each.incomplete for each in variables if each.incomplete), None)
        self.recipe = recipe_of(operands)
        self.pairs = Once(self._cached_pairs)

    def _place_in_trains(self) -> Shape:
        """Find the axes and matches of keys or trains, and return the shape of an entry."""
        entry: Shape = ()
        for operand in self.operands:
            if match := self._match_in_trains(operand):
                self.matches[operand.name] = match
            if operand.is_read:
                shape = operand.variable.spec.shape[1:] if match else operand.variable.shape
                entry = self._broadcast(entry, shape, operand)
        self._check_stacks()
        for name, variable, *_ in self.operands:
            rank = len(variable.spec.shape) - (name in self.matches)
            inner = tuple(range(1 + len(entry) - rank, 1 + len(entry)))
            self.axes[name] = (0, *inner) if name in self.matches else inner
        return entry

    def _check_stacks(self) -> None:
        """Refuse a stack of images, such as each cell's gain, that would make a frame a stack."""
        read = {each.name: each.variable for each in self.operands if each.is_read}
        rank = max((len(v.spec.shape) - 1 for n, v in read.items() if n in self.matches), default=0)
        for name, variable in read.items():
            if rank >= 2 and name not in self.matches and prod(variable.shape[:-rank]) > 1:
                raise StepError(
                    f"{name} has the shape {variable.shape}, with more axes than a frame; "
                    f"if its first axis is the memory cells, write `{name}@per=cellId`"
                )

    def _match_in_trains(self, operand: Operand) -> Match | None:
        lead, variable = self.lead.variable, operand.variable
        if operand.looked_up_by:
            return self._lookup(operand)
        if not has_trains(variable):
            if not operand.is_read:
                raise StepError(f"{operand.name} has no trains, unlike {self.lead.name}")
            return None
        if operand.shift:
            return ByLabel(lead, variable, ENTRY, operand.shift)
        if _has_same_labels(lead, variable, ENTRY):
            return SAME_ENTRIES
        if is_one_a_train(variable):
            return ByTrain(variable)
        if not is_one_a_train(lead):
            if PULSE_ID in lead.coords and PULSE_ID in variable.coords:
                return ByLabel(lead, variable, PULSE_ID)
            _check_entries_are_pulses(self.lead, operand)
            return ByLabel(lead, variable, ENTRY)
        if operand.is_optional and not operand.is_read:
            return ByTrain(variable)
        raise StepError(
            f"{self.lead.name} has one entry a train, and {operand.name} has one for each pulse; "
            f"make that one a train, as in `{operand.name}@by=trainId@mean`"
        )

    def _lookup(self, operand: Operand) -> Match:
        (label,) = (each for each in self.operands if each.name == operand.looked_up_by)
        return ByGroup(operand.variable, label.name, label.variable)

    def _broadcast(self, entry: Shape, shape: Shape, operand: Operand) -> Shape:
        lengths = list(zip_longest(reversed(entry), reversed(shape), fillvalue=1))
        if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in lengths):
            is_row = has_trains(operand.variable) and 1 in (len(entry), len(shape))
            hint = "; @flat makes an entry of each value in a row of pulses" if is_row else ""
            raise StepError(
                f"{operand.name} has the shape {shape}, which doesn't fit {entry}{hint}"
            )
        return tuple(theirs if ours == 1 else ours for ours, theirs in reversed(lengths))

    def _place_datasets(self) -> Shape:
        """Find the axes and matches of datasets, and return the shape after the first axis."""
        lead = self.lead.variable
        shape = list(lead.spec.shape)
        for operand in self.operands:
            name, variable, *_ = operand
            if operand.looked_up_by:
                self._broadcast(lead.spec.shape[1:], variable.spec.shape[1:], operand)
                axes = (0, *range(len(shape) - len(variable.dims) + 1, len(shape)))
                self.matches[name] = self._lookup(operand)
            else:
                axes = _axes_in(self.lead, operand)
                if axes[:1] == (0,) and (match := _match_of_dataset(self.lead, operand)):
                    self.matches[name] = match
            self.axes[name] = axes
            for own, axis in enumerate(axes):
                if axis and (length := _length(variable, own)) != 1:
                    if shape[axis] not in (1, length):
                        raise _misfit(self.lead, operand)
                    shape[axis] = length
            if not operand.is_read and name not in self.matches:
                raise StepError(f"{name} has no value for each entry of {self.lead.name}")
        # An operand that has the lead's first axis elsewhere has no rows to choose among.
        for operand in (each for each in self.operands if 0 in self.axes[each.name][1:]):
            length = _length(operand.variable, self.axes[operand.name].index(0))
            if length != _length(lead, 0) or {*self.matches.values()} != {SAME_ENTRIES}:
                raise _misfit(self.lead, operand)
        return tuple(shape[1:])

    def of_train(self, train_id: int) -> "Alignment | None":
        """Return the plan for one train of keys, or None if a key that is needed lacks it."""
        operands = []
        for operand in self.operands:
            if operand.variable.kind is Kind.KEY:
                train = operand.variable.train(train_id)
                if train is None and (operand is self.lead or not operand.is_optional):
                    return None
                operand = operand._replace(variable=train or _empty(operand.variable, train_id))
            operands.append(operand)
        return Alignment(operands)

    def rows_of(self, name: str) -> Positions | None:
        """Return an operand's row for each entry that is kept, or None if it is broadcast."""
        if name not in self.matches:
            return None
        if self.keeps_all and self.matches[name] is SAME_ENTRIES:
            return range(self.lead.variable.shape[0])
        return self.pairs().rows[name]

    def exact_shape(self) -> Shape:
        """Return the shape of the result, once it is sure that the operands can be paired."""
        if self.incomplete:
            raise self.incomplete.copy()
        if not has_trains(self.lead.variable):
            for operand in self.operands:
                _check_coordinates(self.lead, operand)
        rows = self.rows_of(self.lead.name)
        return self.shape if rows is None else (len(rows), *self.shape[1:])

    def values_of(self, name: str) -> Array:
        """Return the one value that an operand has for each entry that is kept."""
        (array,) = (each.variable.array() for each in self.operands if each.name == name)
        rows, length = self.rows_of(name), self.exact_shape()[0]
        assert rows is not None
        return Generated(
            (length,), array.dtype, lambda *span: read_rows(array, rows[slice(*span)]).reshape(-1)
        )

    def kept(self, variable: Variable) -> Variable:
        """Return a variable that has the lead's entries, with only those that are kept."""
        if self.keeps_all:
            return self.marked(variable)
        rows = LazyPositions(lambda: self.pairs().rows[self.lead.name])
        return self.marked(entries_at(variable, self.recipe, rows, lambda: self.pairs().trains))

    def marked(self, variable: Variable) -> Variable:
        """Return a variable that is also made of all these operands, and of their files."""
        known = {each.identity for each in (variable, *variable.operands)}
        others = [each.variable for each in self.operands if each.variable.identity not in known]
        operands = (*(variable.operands or [variable]), *others)
        made = variable._replace(operands=operands, incomplete=self.incomplete)
        if variable.origin == self.origin:
            return made
        origin = Origin.of_all([variable.origin, self.origin])
        return made._replace(origin=origin, find_boundaries=None)

    def _cached_pairs(self) -> Pairs:
        cache, name = self.lead.variable.context.cache, (self.origin.fingerprint, self.recipe)
        return cache.get(name, self._find_pairs, lambda pairs: pairs.nbytes, pinned=True)

    def _find_pairs(self) -> Pairs:
        if self.incomplete:
            raise self.incomplete.copy()
        lead = self.lead.variable
        index = index_of(lead)
        operands = [each for each in self.operands if each.name in self.matches]
        kept = KeptEntries(lead, {each.name: self.matches[each.name].stride for each in operands})
        length = block_length(lead, [each.variable for each in operands])
        with long_work(f"Pairing {lead.label!r}", index.entries) as advance:
            for start in range(0, index.entries, length):
                entries = range(start, min(start + length, index.entries))
                block = Block(entries, index.locate(np.arange(start, entries.stop))[0], {})
                is_kept = np.ones(len(entries), bool)
                for operand in operands:
                    block.rows[operand.name] = rows = self.matches[operand.name].rows(block)
                    if operand.looked_up_by:
                        self._check_groups(operand, rows[block.rows[operand.looked_up_by] >= 0])
                    if not operand.is_optional:
                        is_kept &= rows != NO_ROW
                kept.extend(
                    {name: rows[is_kept] for name, rows in block.rows.items()}, self.lead.name
                )
                advance(len(entries))
        pairs = kept.finish()
        if index.entries and not pairs.trains.entries and lead.kind is not Kind.TRAIN:
            names = " and ".join(each.name for each in operands if not each.is_optional)
            self._warn(f"{names} have no entry in common", "the result is empty")
        return pairs

    def _check_groups(self, operand: Operand, rows: Rows) -> None:
        # A statistic of each train may lack trains, as any key may.
        grouping = operand.variable.grouping
        is_by_train = grouping is not None and grouping.name == TRAIN_ID
        if not is_by_train and (rows == NO_ROW).any():
            cause = f"{operand.name} has no group for the {operand.looked_up_by}"
            self._warn(cause.replace("each entry", "some entries"), "they are left out")

    def _warn(self, cause: str, consequence: str) -> None:
        lead = self.lead.variable
        directory = lead.origin.files[0].path.rpartition("/")[0]
        lead.context.problems.add(Problem(directory, cause, consequence, is_warning=True))


class KeptEntries:
    """Gathers the entries of a variable that are kept, a block at a time."""

    def __init__(self, variable: Variable, strides: dict[str, int]) -> None:
        self._variable = variable
        self._index = index_of(variable)
        self._counts = np.zeros(len(self._index.ids), np.int64)
        self._rows = {name: RowList(stride) for name, stride in strides.items()}

    def extend(self, rows: dict[str, Rows], own: str) -> None:
        """Add entries by their rows in each operand. `own` names those of the variable itself."""
        np.add.at(self._counts, self._index.starts.searchsorted(rows[own], "right") - 1, 1)
        for name, each in rows.items():
            self._rows[name].extend(each)
        nbytes = sum(each.nbytes for each in self._rows.values())
        check_affordable(self._variable, "a list of entries", nbytes)

    def finish(self) -> Pairs:
        is_kept = self._counts > 0
        index = TrainIndex(self._index.ids[is_kept], self._counts[is_kept])
        return Pairs(index, {name: rows.finish() for name, rows in self._rows.items()})


def entries_at(
    variable: Variable, step: Hashable, rows: Positions, index: Callable[[], TrainIndex]
) -> Variable:
    """Return some entries, whose number only reading values or labels can tell."""
    return picked(
        variable, step, [rows, *map(range, variable.spec.shape[1:])], variable.kind, index
    )


def recipe_of(operands: Sequence[Operand]) -> bytes:
    """Return what tells these operands from any others that are made of the same files."""
    described = [
        (name, variable.recipe, variable.origin.files[0].path, len(variable.origin.files), *rest)
        for name, variable, *rest in operands
    ]
    return hashlib.sha256(ascii(described).encode()).digest()


def _in_one_train(operands: Sequence[Operand]) -> Sequence[Operand]:
    """Where one train leads, cut the keys among the others down to that train."""
    lead = max(operands, key=_claim_to_lead).variable
    train_id = lead.train_id
    if lead.kind is not Kind.TRAIN or train_id is None:
        return operands
    return [
        each._replace(variable=each.variable.train(train_id) or _empty(each.variable, train_id))
        if each.variable.kind is Kind.KEY
        else each
        for each in operands
    ]


def _empty(key: Variable, train_id: int) -> Variable:
    """Return a train that the key lacks, as one with no entries."""
    spec = key.spec._replace(shape=(0, *key.spec.shape[1:]), has_variable_text=False)
    return Variable(
        spec,
        lambda: Constant(spec),
        key.origin,
        (key.recipe, "lacking", train_id),
        key.context,
        Kind.TRAIN,
        find_axes=numbered_axes,
        train_id=train_id,
        recorded=key.recorded,
    )


def _claim_to_lead(operand: Operand) -> tuple[int, ...]:
    """Rank an operand: the subject of a step first, then keys, each by how fine its entries are."""
    variable = operand.variable
    if operand.name == SUBJECT:
        return (3,)
    if has_trains(variable):
        is_needed = not operand.is_optional
        has_pulses = not is_one_a_train(variable) and (is_needed or operand.is_read)
        return 2, has_pulses, is_needed, PULSE_ID in variable.coords, len(variable.spec.shape)
    shape = variable.spec.shape
    return not operand.looked_up_by, len(shape), shape[:1] != (1,), not operand.is_optional


def _check_entries_are_pulses(first: Operand, second: Operand) -> None:
    """Refuse to pair by `entry` where that counts the pixels of a detector's frames."""
    for (name, variable, *_), other in ((first, second), (second, first)):
        is_of_pixels = variable.recorded is None and len(stored_behind(variable).spec.shape) > 2
        if is_of_pixels and PULSE_ID in variable.coords and other.variable.spec.shape[0]:
            raise StepError(
                f"after @flat, the entries of {name} count pixels, and {other.name} has no pulse "
                "IDs; pair them before @flat"
            )


def _has_same_labels(first: Variable, second: Variable, name: str) -> bool:
    return first.coords[name].identity == second.coords[name].identity


def _length(variable: Variable, axis: int) -> int:
    length = variable.spec.shape[axis]
    return variable.shape[axis] if length == UNKNOWN else length


def _recorded_length(variable: Variable) -> int:
    """Return the length of the first axis, before any of its entries were selected."""
    stored = stored_behind(variable)
    is_as_stored = is_numbered(variable) and stored.dims[:1] == variable.dims[:1]
    return stored.spec.shape[0] if is_as_stored else _length(variable, 0)


def _axes_in(lead: Operand, operand: Operand) -> Shape:
    """Return the axis of the leading dataset that each axis of another goes with.

    Axes that the file doesn't name are told by their lengths: they are the last axes, or those
    from which both were made, or the first if there is one value for each entry.
    """
    ours, theirs = lead.variable, operand.variable
    rank, dims = len(ours.dims), theirs.dims
    by_name = tuple(map(ours.dims.index, dims)) if {*dims} <= {*ours.dims} else None
    named = [[not _UNNAMED_DIM.fullmatch(dim) for dim in each.dims] for each in (ours, theirs)]
    if by_name is not None and all(named[1]):
        return by_name
    is_own = lead.name == SUBJECT and stored_behind(ours).identity == stored_behind(theirs).identity
    if all(named[1]) and (all(named[0]) or is_own):
        raise StepError(
            f"{operand.name} has the dimensions ({', '.join(dims)}), which aren't all among "
            f"those of {lead.name}, ({', '.join(ours.dims)})"
        )
    last = tuple(range(rank - len(dims), rank)) if len(dims) <= rank else None
    first = (0,) if len(dims) == 1 and rank else None
    is_akin = _are_akin(ours, theirs)
    choices = [by_name, last, first] if is_akin else [last, first, by_name]
    fitting = [axes for axes in choices if axes is not None and _fits(ours, theirs, axes)]
    if not fitting:
        raise _misfit(lead, operand)
    if not is_akin and first in fitting and fitting[0] != first and _length(theirs, 0) != 1:
        raise StepError(
            f"{operand.name} fits both the first and the last axis of {lead.name}; write "
            f"`{operand.name}@:{',None' * (rank - 1)}` for the first, or `{operand.name}@None`"
        )
    return fitting[0]


def _are_akin(lead: Variable, other: Variable) -> bool:
    """Return whether axes that the file doesn't name have the same numbers in both."""
    ours, theirs = stored_behind(lead), stored_behind(other)
    is_of_same_rank = len(ours.dims) == len(theirs.dims)
    return ours.identity == theirs.identity or (is_of_same_rank and is_numbered(other))


def _fits(lead: Variable, other: Variable, axes: Shape) -> bool:
    for own, axis in enumerate(axes):
        if own == axis == 0:
            lengths = _recorded_length(lead), _recorded_length(other)
            if not (is_numbered(lead) and is_numbered(other)):
                lengths = _length(lead, 0), _length(other, 0)
            is_fitting = lengths[1] in (1, lengths[0]) or _shares_coordinate(lead, other)
        else:
            lengths = _length(lead, axis), _length(other, own)
            is_fitting = lengths[1] in (1, lengths[0]) or (lengths[0] == 1 and axis > 0)
        if not is_fitting:
            return False
    return True


def _shares_coordinate(lead: Variable, other: Variable) -> bool:
    """Return whether both have the same first dimension, and a coordinate of its name."""
    dim = lead.dims[0]
    return all(
        each.dims[0] == dim and dim in each.coords and each.coords[dim].dims == (dim,)
        for each in (lead, other)
    )


def _match_of_dataset(lead: Operand, operand: Operand) -> Match | None:
    """Return how a dataset is paired along the first axis, or None if it is broadcast."""
    ours, theirs = lead.variable, operand.variable
    if operand is lead:
        return SAME_ENTRIES
    if operand.shift:
        return ByLabel(ours, theirs, ENTRY, operand.shift)
    if _shares_coordinate(ours, theirs):
        dim = ours.dims[0]
        if _has_same_labels(ours, theirs, dim):
            return SAME_ENTRIES
        widths = {v.grouping.width or 1 for v in (ours, theirs) if v.grouping and is_grouped(v)}
        if len(widths) > 1:
            raise StepError(f"{lead.name} and {operand.name} have bins of different widths")
        first, second = ours.coords[dim], theirs.coords[dim]
        is_only_one_text = (first.spec.dtype.kind == "S") != (second.spec.dtype.kind == "S")
        if first.units != second.units or is_only_one_text:
            raise StepError(f"{lead.name} and {operand.name} count {dim} in different units")
        return ByLabel(ours, theirs, dim)
    if not _fits(ours, theirs, (0,)):
        raise _misfit(lead, operand)
    if _recorded_length(theirs) == 1 and _recorded_length(ours) != 1:
        return None
    if not (is_numbered(ours) and is_numbered(theirs)) or _has_same_labels(ours, theirs, ENTRY):
        return SAME_ENTRIES
    entries = [each.coords[ENTRY] for each in (ours, theirs)]
    are_whole = all(each.name == ENTRY and not each.operands for each in entries)
    return SAME_ENTRIES if are_whole else ByLabel(ours, theirs, ENTRY)


def _misfit(lead: Operand, operand: Operand) -> StepError:
    shapes = shape_text(operand.variable), shape_text(lead.variable)
    return StepError(f"{operand.name} is {shapes[0]}, which doesn't fit {lead.name}, {shapes[1]}")


def _check_coordinates(lead: Operand, operand: Operand) -> None:
    """Raise if datasets label a further axis differently, as when latitudes run the other way."""
    ours, theirs = lead.variable, operand.variable
    for dim in {*ours.dims} & {*ours.coords} & {*theirs.coords} & {*theirs.dims}:
        if dim == ours.dims[0] == theirs.dims[0] or _has_same_labels(ours, theirs, dim):
            continue
        first, second = (decoded(each.coords[dim]).array().read_all() for each in (ours, theirs))
        if first.dtype.kind == second.dtype.kind == "f" and first.itemsize != second.itemsize:
            first, second = first.astype("f4"), second.astype("f4")
        if not np.array_equal(first, second):
            cause = f"{operand.name} and {lead.name} have different values of {dim}"
            raise InputError(theirs.origin.files[0].path, cause)
