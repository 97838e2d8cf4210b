"""A formula over variables, as a variable. It is worked out for just the values that are read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, DType, Shape, boxes_of_range, bytes_of
from vfs.arrays.picked import Positions
from vfs.arrays.rows import NO_ROW, read_rows
from vfs.arrays.streamed import Stream
from vfs.base.errors import UsageError
from vfs.base.spec import ArraySpec
from vfs.detectors.geometry import Geometry
from vfs.model.variable import ENTRY, TRAIN_ID, Axes, Kind, Metadata, Region, Variable, type_name
from vfs.steps.align import Alignment, Operand, align, one_value_each, subject_of
from vfs.steps.derivation import Once, Scope, StepError, check_size, computed
from vfs.steps.expression import Condition, Formula, Values, VariableFormula
from vfs.steps.labels import VALUE, coordinate_of, has_trains, is_one_a_train, numbered
from vfs.steps.reductions import work_out
from vfs.steps.selection import picked_region, region_of
from vfs.storage.blocking import require_worker_thread, stop_if_abandoned

_PIECE = 2**19  # values worked out at once: enough to outweigh Python's share of the time
_LEAST_STREAMED_ENTRY = 2**12  # values; smaller entries may each stand for much work
_QUICK_WORK = 2**19  # operations on a float32 that need no worker thread
_WORK_IN_WIDE_TYPES = 8  # of one operation; integers are worked on as long doubles
_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")


def parsed(kind: type[Formula], text: str) -> Formula:
    try:
        return kind(text, "")
    except UsageError as error:
        raise StepError(str(error).strip()) from None


def combined(formula: Formula, scope: Scope, subject: Variable | None = None) -> Variable:
    """Return a formula as a variable. It reads no values, and raises `StepError` for a mistake."""
    return variable_of(formula, aligned(formula, scope, subject))


def aligned(formula: Formula, scope: Scope, subject: Variable | None = None) -> Alignment:
    """Look up the names of a formula, and pair them. With a `subject`, that leads."""
    found = _variables(formula, scope)
    operands = [subject_of(subject)] if subject else []
    for name, variable in found.items():
        uses = [each.is_compared for each in formula.names if each.text == name]
        is_read, is_in_has = any(uses), not all(uses)
        if not is_read:
            variable = coordinate_of(numbered(variable), ENTRY)
        elif variable.spec.dtype.kind not in "biufS":
            raise StepError(f"{name} holds {type_name(variable.spec)}, and not numbers or text")
        elif subject and prod(variable.spec.shape[1:]) != 1:
            raise too_many_values(name, variable.spec.shape[1:])
        variable = one_value_each(variable) if subject else variable
        operands.append(Operand(name, variable, is_read, is_optional=is_in_has))
    if not operands:
        raise StepError(f"{formula.text} names no key or dataset")
    return align(operands, scope)


def too_many_values(name: str, entry: Shape) -> StepError:
    remedy = "make it one with steps in backquotes, as in `NAME@total` or `NAME@flat`"
    return StepError(f"{name} has {prod(entry):,} values for each entry; {remedy}")


def _variables(formula: Formula, scope: Scope) -> dict[str, Variable]:
    """Return what each name stands for. One that `scope` lacks may be another's coordinate."""
    found: dict[str, Variable] = {}
    lacking: dict[str, StepError] = {}
    for name, at, _ in formula.names:
        if name in found or name in lacking:
            continue
        if name in formula.shifts:
            found[name] = _shifted(*formula.shifts[name], scope)
            continue
        try:
            if variable := scope(name):
                found[name] = variable
                continue
            cause = f"no coordinate, key, dataset or alias is named {name}"
            lacking[name] = StepError(str(formula.fault(at, cause)).strip())
        except StepError as error:
            lacking[name] = error
    holders = sorted(found.values(), key=lambda each: not has_trains(each) or is_one_a_train(each))
    for name, reason in lacking.items():
        holder = next((each for each in holders if name in each.coords), None)
        if holder is None:
            raise reason
        found[name] = coordinate_of(holder, name)
    return found


def _shifted(text: str, entries: int, scope: Scope) -> Variable:
    """Return the value that comes so many entries later in the same train, or NaN."""
    variable = numbered(combined(parsed(VariableFormula, text), scope))
    if has_trains(variable) and is_one_a_train(variable):
        raise StepError(f"shift() stays within a train, and {text} has one entry in each")
    later = Operand(VALUE, variable, is_optional=True, shift=entries)
    lead = subject_of(variable)._replace(variable=variable)
    return variable_of(Formula(VALUE, ""), Alignment([lead, later])) if entries else variable


class _Program(NamedTuple):
    """A formula, with the names of its float32 images and the type of its result."""

    formula: Formula
    images: Mapping[str, DType]  # the type in which each image is worked on
    dtype: DType


def _program(formula: Formula, alignment: Alignment) -> _Program:
    """Choose the types, by working the formula out for one value of each operand."""
    variables = {each.name: each.variable for each in alignment.operands if each.is_read}
    images = {
        name: np.result_type(variable.spec.dtype, _FLOAT32)
        for name, variable in variables.items()
        if variable.spec.dtype.kind != "S" and _is_image(variable)
        if variable.spec.dtype.kind == "f" or variable.spec.dtype.itemsize <= 4
    }
    samples = {
        name: Values(np.ones(1, images.get(name, _narrow(variable.spec.dtype))))
        for name, variable in variables.items()
    }
    present = {each.name: np.ones(1, bool) for each in alignment.operands if each.is_optional}
    try:
        number, _ = formula.evaluate(samples, present, _single(images))
    except UsageError as error:
        raise StepError(str(error).strip()) from None
    if isinstance(formula, Condition):
        return _Program(formula, images, np.dtype(bool))
    dtype = np.asarray(number).dtype
    is_single = (images and _single(images)) or (dtype.kind in "bf" and dtype.itemsize <= 4)
    return _Program(formula, images, _FLOAT32 if is_single else _FLOAT64)


def _narrow(dtype: DType) -> DType:
    return np.dtype("S1") if dtype.kind == "S" else dtype


def _single(images: Mapping[str, DType]) -> frozenset[str]:
    return frozenset(images if all(dtype == _FLOAT32 for dtype in images.values()) else ())


def _is_image(variable: Variable) -> bool:
    """Return whether it has two axes or more, not counting the entries of a key."""
    return len(variable.spec.shape) - has_trains(variable) >= 2


def variable_of(formula: Formula, alignment: Alignment) -> Variable:
    program, operands = _program(formula, alignment), alignment.operands
    entries = alignment.kept(alignment.lead.variable)
    variables = [each.variable for each in operands]
    made = computed(
        entries,
        ("formula", formula.text, program.dtype.str, alignment.recipe),
        ArraySpec(alignment.shape, program.dtype),
        lambda: Elementwise(program, alignment, operands, alignment.exact_shape()),
        partial(_axes, entries, alignment),
    )._replace(
        name=f"({formula.text})",
        steps="",
        metadata=partial(_metadata, formula, alignment),
        positions=entries.positions if entries.spec.shape[1:] == alignment.shape[1:] else None,
        operands=_lead_first(operands, alignment),
        computations=1 + max(each.computations for each in variables),
        geometry=_geometry(alignment),
    )
    made = with_entry_column(made) if not alignment.keeps_all else made
    check_size(made)
    if made.trains:
        is_uniform = all(each.trains.is_uniform for each in variables if each.trains)
        train = partial(_train, formula, alignment)
        made = made._replace(trains=made.trains._replace(train=train, is_uniform=is_uniform))
    return made._replace(narrow=partial(_narrowed, program, alignment, made))


def _geometry(alignment: Alignment) -> Geometry | None:
    """Return the geometry of an operand whose pixels are the last two axes of the result."""
    last = tuple(range(len(alignment.shape)))[-2:]
    images = (
        each.variable for each in alignment.operands if alignment.axes[each.name][-2:] == last
    )
    return next((each.geometry for each in images if each.geometry), None)


def _lead_first(operands: Sequence[Operand], alignment: Alignment) -> tuple[Variable, ...]:
    """Return a result's operands. The first must be the one whose axes it has."""
    ordered = sorted(operands, key=lambda each: each.name != alignment.lead.name)
    return tuple(each.variable for each in ordered)


def with_entry_column(variable: Variable) -> Variable:
    """Keep `entry` in the table of a key's pulses, even if just one is left of each train."""
    if variable.kind is not Kind.KEY or is_one_a_train(variable):
        return variable
    return variable._replace(columns=(TRAIN_ID, ENTRY, VALUE))


def _train(formula: Formula, alignment: Alignment, train_id: int, copy: int) -> Variable | None:
    try:
        of_train = alignment.of_train(train_id) if copy == 1 else None
        made = variable_of(formula, of_train) if of_train else None
    except StepError:
        return None  # its entries are unlike those of other trains
    return made if made and made.shape[0] else None


def _axes(entries: Variable, alignment: Alignment) -> Axes:
    axes, shape = entries.axes, alignment.shape
    # The difference of two levels lies at neither of them.
    others = [each.variable.coords for each in alignment.operands if each.is_read]
    disputed = {
        name
        for name, own in axes.coords.items()
        for theirs in (coords.get(name) for coords in others)
        if theirs and not own.dims and not theirs.dims and theirs.identity != own.identity
    }
    axes = Axes(axes.dims, {n: each for n, each in axes.coords.items() if n not in disputed})
    if entries.spec.shape[1:] == shape[1:]:
        return axes
    if has_trains(entries) or len(axes.dims) != len(shape):
        dims = (axes.dims[0], *(f"dim_{axis}" for axis in range(len(shape) - 1)))
        return Axes(dims, axes.along(dims[:1]).coords)
    lengths = zip(axes.dims[1:], entries.spec.shape[1:], shape[1:], strict=True)
    kept = [axes.dims[0], *(dim for dim, before, after in lengths if before == after)]
    return Axes(axes.dims, axes.along(kept).coords)


def _metadata(formula: Formula, alignment: Alignment) -> Metadata:
    """Describe the result. It has units only if it adds up operands that have the same."""
    read = [each.variable for each in alignment.operands if each.is_read]
    distinct = {each.units for each in read} if formula.is_sum else set()
    units = distinct.pop() if len(distinct) == 1 else None
    files = [file.path for file in alignment.origin.files]
    return Metadata(units, facts={"formula": formula.text, "units": units, "files": files})


def _narrowed(program: _Program, alignment: Alignment, whole: Variable, region: Region) -> Variable:
    """Return a region of the result, made of that region of each operand."""
    inner = {axis: part for axis, part in region.items() if axis}
    operands = []
    for operand in alignment.operands:
        variable, axes = operand.variable, alignment.axes[operand.name]
        own = {
            at: inner[axis]
            for at, axis in enumerate(axes if operand.is_read else ())
            if axis in inner and variable.spec.shape[at] != 1
        }
        operands.append(operand._replace(variable=region_of(variable, own)))
    part = picked_region(whole, inner)

    def array() -> Array:
        shape = alignment.exact_shape()[:1] + part.spec.shape[1:]
        return Elementwise(program, alignment, operands, shape)

    part = part._replace(array=Once(array), operands=_lead_first(operands, alignment))
    return picked_region(part, {0: region[0]}) if 0 in region else part


class _Input(NamedTuple):
    """An operand, ready to be read."""

    name: str
    array: Array
    axes: Shape  # of the result
    rows: Positions | None
    is_read: bool
    is_optional: bool


class Elementwise(Boxed):
    """The values of a formula."""

    def __init__(
        self, program: _Program, alignment: Alignment, operands: Sequence[Operand], shape: Shape
    ) -> None:
        super().__init__(ArraySpec(shape, program.dtype))
        self._program = program
        self._single = _single(program.images)
        self._work = program.formula.operations * (1 if self._single else _WORK_IN_WIDE_TYPES)
        self._inputs = [
            _Input(
                each.name,
                each.variable.array(),
                alignment.axes[each.name],
                alignment.rows_of(each.name),
                each.is_read,
                each.is_optional,
            )
            for each in operands
            if each.is_read or each.is_optional
        ]
        # What serves many entries, such as a dark, mustn't leave the cache while they stream past.
        shared = [
            each.variable
            for each in operands
            if each.variable.computations
            and (each.looked_up_by or each.name not in alignment.matches)
        ]
        self._hold_shared = Once(lambda: [work_out(each) for each in shared])
        entry = prod(shape[1:])
        self._block_size = _PIECE - _PIECE % entry if 0 < entry <= _PIECE else _PIECE
        self._stream: Stream | None = None
        if entry >= _LEAST_STREAMED_ENTRY:
            storage = alignment.lead.variable.context.storage
            self._stream = Stream(storage, self.nbytes, self._block_size * self.dtype.itemsize)

    def chunk_at(self, place: Shape) -> Shape | None:
        for _, array, axes, rows, is_read, _ in self._inputs:
            if is_read and array.shape[1:] == self.shape[1:] and axes == tuple(range(len(place))):
                row = int(rows[place[0] : place[0] + 1][0]) if rows is not None else 0
                if row != NO_ROW and (chunk := array.chunk_at((row, *place[1:]))):
                    return chunk
        return None

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if not out.size:
            return
        self._hold_shared()
        if out.size * self._work > _QUICK_WORK:
            require_worker_thread()
        if out.size <= _PIECE:
            out[...] = self._values(corner, out.shape)
            return
        for where in _pieces(out.shape):
            start = tuple(low + at.start for low, at in zip(corner, where, strict=True))
            out[where] = self._values(start, out[where].shape)
            stop_if_abandoned()

    def read_into(self, offset: int, out: memoryview) -> None:
        while out and (view := self._streamed(offset, len(out))):
            out[: len(view)] = view
            offset, out = offset + len(view), out[len(view) :]
        if out:
            super().read_into(offset, out)

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        view = self._streamed(offset, len(buffer))
        return view if view and len(view) == len(buffer) else super().read_view(offset, buffer)

    def _streamed(self, offset: int, length: int) -> memoryview | None:
        self._hold_shared()
        return self._stream.view(offset, length, self._block) if self._stream else None

    def _block(self, number: int) -> NDArray[Any]:
        start = number * self._block_size
        boxes = boxes_of_range(self.shape, start, min(start + self._block_size, self.size))
        parts = [np.broadcast_to(self._values(*box), box[1]).reshape(-1) for box in boxes]
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)

    def _values(self, corner: Shape, shape: Shape) -> NDArray[Any]:
        """Return values that can be broadcast to a box. They mustn't be changed."""
        formula, images, _ = self._program
        box = [range(low, low + length) for low, length in zip(corner, shape, strict=True)]
        values: dict[str, Values] = {}
        present: dict[str, Any] = {}
        for operand in self._inputs:
            name, rows, known = operand.name, None, np.True_
            if operand.rows is not None:
                rows = operand.rows[box[0].start : box[0].stop]
                if operand.is_optional and not isinstance(rows, range):
                    known = (rows != NO_ROW).reshape(-1, *[1] * (len(shape) - 1))
            if operand.is_optional:
                present[name] = known
            if operand.is_read:
                found = _read(operand, rows, box)
                if name in images and name not in self._single:
                    found = found.astype(images[name], copy=False)
                values[name] = Values(found, known)
        if isinstance(formula, Condition):
            return formula.holds(values, present, self._single)
        number, is_known = formula.evaluate(values, present, self._single)
        with np.errstate(over="ignore"):
            result = np.asarray(number, self.dtype)
        return result if is_known is np.True_ else np.where(is_known, result, np.nan)


def _read(operand: _Input, rows: Any, box: Sequence[range]) -> NDArray[Any]:
    """Return an operand's values for a box of the result, with an axis for each of its axes."""
    array, axes = operand.array, operand.axes
    own = [range(1) if n == 1 else box[axis] for n, axis in zip(array.shape, axes, strict=True)]
    if rows is not None:
        own[0] = rows
    is_consecutive = all(isinstance(each, range) for each in own[:1])
    if is_consecutive and tuple(map(len, own[1:])) == array.shape[1:]:
        found = np.empty([*map(len, own)], array.dtype)
        if found.size:  # a dark is used where it lies in the cache
            offset = own[0].start * found[:1].nbytes if own else 0
            view = array.read_view(offset, bytes_of(found))
            found = np.frombuffer(view, found.dtype).reshape(found.shape)
    else:
        found = read_rows(array, own[0], own[1:])
    shape = [1] * len(box)
    for length, axis in zip(found.shape, axes, strict=True):
        shape[axis] = length
    return found.transpose(sorted(range(len(axes)), key=axes.__getitem__)).reshape(shape)


def _pieces(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Cut a box into pieces of up to `_PIECE` values, in C order."""
    steps = [max(1, _PIECE // prod(shape[axis + 1 :])) for axis in range(len(shape))]
    spans = (
        [slice(low, low + step) for low in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
    )
    return product(*spans)
