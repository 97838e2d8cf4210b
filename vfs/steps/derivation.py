"""How one variable is made of another. These rules hold for every step.

A step that selects does to the masks and coordinates what it does to the values, and the result
keeps its encoding. A step that computes works on decoded values, and its result has no encoding.
A train of a derived key is the same step applied to that train of the stored key.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape
from vfs.base.errors import InputError, RunfsError
from vfs.base.spec import ArraySpec
from vfs.model.encoding import PLAIN
from vfs.model.trains import FileBoundaries, TrainIndex
from vfs.model.variable import Axes, Kind, Trains, Variable, type_name

MAX_PARTS = 2000  # stored variables and steps behind one result, each counted whenever it is used
MAX_COMPUTATIONS = 32  # formulas and statistics, one of another

T = TypeVar("T")
# What a step does to a variable, and to each of its trains. It reads no values.
Operation = Callable[[Variable], Variable]
# Gives the variable that a name in a step or a formula stands for, or None if there is none.
Scope = Callable[[str], Variable | None]


def empty_scope(name: str) -> Variable | None:
    return None


class StepError(RunfsError):
    """A step is misspelt, or doesn't fit what it is applied to."""


class Once(Generic[T]):
    """A function of no arguments that keeps its first result. Two threads may both work it out."""

    __slots__ = ("_make", "_result")

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._result: T | None = None

    def __call__(self) -> T:
        if self._result is None:
            self._result = self._make()
        return self._result


def need_numbers(variable: Variable, kinds: str = "biuf") -> None:
    if variable.spec.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise StepError(f"it takes {wanted}, and the values are {type_name(variable.spec)}")


def memory_needed(variable: Variable, nbytes: int) -> str | None:
    """Return what --memory a result needs if it is too large to stay in the cache, or else None."""
    if nbytes <= variable.context.cache.budget // 4:
        return None
    mebibytes = -(-nbytes // 2**20)
    return (
        f"{mebibytes:,} MiB is over a quarter of --memory; "
        f"give --memory {4 * mebibytes}M, or take a slice first"
    )


def check_affordable(variable: Variable, what: str, nbytes: int) -> None:
    """Raise if something that is made of the variable turns out too large for --memory."""
    if needed := memory_needed(variable, nbytes):
        raise InputError(variable.origin.files[0].path, f"{variable.label}: {what} of {needed}")


def lineage(variable: Variable) -> Iterator[Variable]:
    """Yield the variable, and all that it was made of."""
    yield variable
    for operand in variable.operands:
        yield from lineage(operand)


def check_size(variable: Variable) -> None:
    """Refuse a result that is made of too many others, as aliases that repeat each other are."""
    if variable.computations > MAX_COMPUTATIONS:
        raise StepError(f"over {MAX_COMPUTATIONS} formulas and statistics are made one of another")
    if sum(1 for _ in islice(lineage(variable), MAX_PARTS + 1)) > MAX_PARTS:
        raise StepError(f"written out in full, it has over {MAX_PARTS:,} names and steps")


def applied(operation: Operation, variable: Variable) -> Variable:
    """Apply an operation. If the result is a key, each of its trains is made of that train alone,
    so it can be read even where the whole key can't be joined.
    """
    made = operation(variable)
    if made.trains is None:
        return made
    train = partial(_derived_train, operation, variable)
    return made._replace(trains=made.trains._replace(train=train))


def _derived_train(operation: Operation, key: Variable, id: int, copy: int) -> Variable | None:
    train = key.train(id, copy)
    try:
        made = operation(train) if train else None
    except StepError:
        return None  # its entries are unlike those of other trains
    return made if made and made.shape[0] else None


def derived(
    variable: Variable, step: Hashable, spec: ArraySpec, array: Callable[[], Array], **changes: Any
) -> Variable:
    """Return the variable with other values, and any other `changes` of its fields.

    `step` tells the result from all else that is made of the variable, in plain values.
    """
    if variable.trains and "trains" not in changes:
        changes["trains"] = variable.trains._replace(train=_not_applied, entries_of_rows=None)
    return variable._replace(
        spec=spec,
        array=Once(array),
        recipe=(variable.recipe, step),
        operands=(variable,),
        deciders=(),
        stored=None,
        narrow=None,
        **changes,
    )


def _not_applied(train_id: int, copy: int) -> Variable | None:
    raise AssertionError("only `applied` gives a derived key its trains")


def computed(
    variable: Variable,
    step: Hashable,
    spec: ArraySpec,
    array: Callable[[], Array],
    axes: Callable[[], Axes],
    *,
    keeps_entries: bool = True,
) -> Variable:
    """Return the result of a step that computes. Without the first axis, it is a dataset."""
    changes: dict[str, Any] = {}
    if not keeps_entries:
        variable.check_complete()
        changes = dict.fromkeys(["trains", "find_boundaries", "recorded", "grouping"])
        changes |= {"kind": Kind.DATASET, "columns": ()}
    elif variable.grouping and len(variable.columns) > 2:
        # A group's count and standard error are those of the values as they were.
        changes["columns"] = variable.columns[0], "value"
        axes = partial(_without_coordinates, axes, variable.columns[1:])
    return derived(
        variable,
        step,
        spec,
        array,
        find_axes=_found_once(axes),
        encoding=PLAIN,
        absent=None,
        bad=None if variable.bad is None else _mask_after_computing,
        positions=None,
        computations=variable.computations + 1,
        exposure=None,
        colour_axis=None,
        **changes,
    )


def _found_once(axes: Callable[[], Axes]) -> Callable[[Variable], Axes]:
    """Keep the axes, since pairing asks for them often, and each step asks the one before it."""
    kept = Once(axes)
    return lambda _: kept()


def _without_coordinates(axes: Callable[[], Axes], names: tuple[str, ...]) -> Axes:
    dims, coords = axes()
    return Axes(dims, {name: each for name, each in coords.items() if name not in names})


def _mask_after_computing() -> Variable | None:
    raise StepError("no mask fits what earlier steps have computed; put @masked first")


def selected(
    variable: Variable,
    step: Hashable,
    shape: Shape,
    take: Callable[[Array], Array],
    axes: Callable[[], Axes],
    *,
    kind: Kind,
    index: Callable[[], TrainIndex] | None = None,
    **changes: Any,
) -> Variable:
    """Return the result of a step that selects: `take` of the values, and of each mask.

    `index` gives the trains of a key, if they have other numbers of entries than before.
    """
    absent, bad = variable.absent, variable.bad

    def take_absent() -> Array | None:
        whole = absent() if absent else None
        return None if whole is None else take(whole)

    def take_bad() -> Variable | None:
        whole = bad() if bad else None
        if whole is None:
            return None
        return derived(whole, step, whole.spec._replace(shape=shape), lambda: take(whole.array()))

    fields: dict[str, Any] = {"positions": None, "exposure": None, "colour_axis": None}
    if kind is not Kind.KEY:
        fields |= {"trains": None, "find_boundaries": None}
    elif index is not None:
        fields["trains"] = _recounted_trains(variable, index)
        fields["find_boundaries"] = partial(_recounted_boundaries, variable, index)
    return derived(
        variable,
        step,
        variable.spec._replace(shape=shape),
        lambda: take(variable.array()),
        kind=kind,
        find_axes=_found_once(axes),
        absent=absent and take_absent,
        bad=bad and take_bad,
        **fields | changes,
    )


def _recounted_trains(key: Variable, index: Callable[[], TrainIndex]) -> Trains:
    before = key.trains
    assert before

    def listed_ids() -> NDArray[np.uint64]:
        listed, known = before.listed_ids(), before.find_index().ids
        if len(listed) == len(known):
            return index().ids
        return np.union1d(index().ids, np.setdiff1d(listed, known))

    return Trains(index, _not_applied, listed_ids, before.run_ids, before.is_uniform)


def _recounted_boundaries(key: Variable, index: Callable[[], TrainIndex]) -> FileBoundaries:
    before, after = key.boundaries, index()
    if not after.entries:
        return FileBoundaries([0], [])
    first_trains, _ = key.train_index.locate(np.array(before.starts[:-1], np.int64))
    starts = [*after.starts[after.ids.searchsorted(first_trains)].tolist(), after.entries]
    kept = [at for at in range(len(before.origins)) if starts[at] < starts[at + 1]]
    return FileBoundaries(
        [*(starts[at] for at in kept), after.entries], [before.origins[at] for at in kept]
    )
