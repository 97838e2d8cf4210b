"""What a step gives: a variable that is made of another or, of a key, a key."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.base.errors import RunfsError
from vfs.base.spec import ArraySpec
from vfs.model import (
    Derivation,
    KeyVariable,
    Seams,
    TrainIndex,
    Variable,
    type_name,
)
from vfs.storage.input_file import Origin

Counts = NDArray[np.int64]
_QUICK_TRAINS = 20_000


class StepError(RunfsError):
    """A step is misspelt, or doesn't fit what it is applied to."""


def need_numbers(variable: Variable, kinds: str = "biuf") -> None:
    if variable.spec.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise StepError(f"it takes {wanted}, and the values are {type_name(variable.spec)}")


def entrywise(
    variable: Variable,
    step: Hashable,
    spec: Callable[[Variable], ArraySpec],
    make: Callable[[Variable], Array],
) -> Variable:
    """For a step that keeps the first axis. Both functions are given the variable itself and,
    if it is a key, each of its trains; `spec` raises `StepError` for what doesn't fit.
    `step` tells it from all else that is made of the variable, in plain values.
    """
    whole = spec(variable)
    if isinstance(variable, KeyVariable):
        of_train = partial(entrywise, step=step, spec=spec, make=make)
        return DerivedKey(variable, step, whole, of_train, lambda _: make(variable))
    return variable.derived(step, whole, partial(make, variable))


class DerivedKey(KeyVariable):
    """A key that a step makes of another. A train is made of that train alone, so it can be read
    wherever the base's can.

    Of `spec`, the first length doesn't count. `recount` gives each train's number of entries
    from the base's; trains with none drop out.
    """

    def __init__(
        self,
        base: KeyVariable,
        step: Hashable,
        spec: ArraySpec,
        of_train: Callable[[Variable], Variable],
        make: Callable[["DerivedKey"], Array],
        recount: Callable[[Counts], Counts] | None = None,
    ) -> None:
        super().__init__(base, base.source, base.name, base.run_train_ids)
        self.made_of = Derivation(base)
        self._base = base
        self._step = step
        self._spec = spec
        self._of_train = of_train
        self._make = make
        self._recount = recount
        self._array: Array | None = None

    @property
    def origin(self) -> Origin:
        return self._base.origin

    @property
    def index_origin(self) -> Origin:
        return self._base.index_origin

    @property
    def recipe(self) -> Hashable:
        return self._base.recipe, self._step

    @property
    def spec(self) -> ArraySpec:
        entries = self.trains().starts.item(-1) if self._recount else self._base.spec.shape[0]
        return self._spec._replace(shape=(entries, *self._spec.shape[1:]))

    @property
    def is_uniform(self) -> bool:
        return self._base.is_uniform

    def check_complete(self) -> None:
        self._base.check_complete()

    def array(self) -> Array:
        self._base.array()  # which fails where trains are missing or can't be joined
        if self._array is None:
            self._array = self._make(self)
        return self._array

    def trains(self) -> TrainIndex:
        before, recount = self._base.trains(), self._recount
        if recount is None:
            return before

        def count() -> TrainIndex:
            counts = recount(before.counts)
            return TrainIndex(before.ids[counts > 0], counts[counts > 0])

        return self.cache.get(
            (self.identity, "trains"),
            count,
            lambda trains: 3 * trains.ids.nbytes,
            pinned=True,
            quick=len(before.ids) <= _QUICK_TRAINS,
        )

    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        train = self._base.train(train_id, copy)
        try:
            made = self._of_train(train) if train else None
        except StepError:
            return None  # its entries are unlike those of other trains
        return made if made and made.spec.shape[0] else None

    def listed_train_ids(self) -> NDArray[np.uint64]:
        listed, before = self._base.listed_train_ids(), self._base.trains().ids
        if len(listed) == len(before):
            return self.trains().ids
        return np.union1d(self.trains().ids, np.setdiff1d(listed, before))

    def seams(self) -> Seams:
        seams = self._base.seams()
        if self._recount is None:
            return seams
        before = self._base.trains()
        after = TrainIndex(before.ids, self._recount(before.counts))
        starts = after.starts[before.starts.searchsorted(seams.starts)].tolist()
        kept = [at for at in range(len(seams.origins)) if starts[at] < starts[at + 1]]
        return Seams([*(starts[at] for at in kept), starts[-1]], [seams.origins[at] for at in kept])
