"""`@hist=LOW:HIGH:BINS`: how many values fall into each bin, as `numpy.histogram` counts them."""

from functools import partial
from math import isfinite, prod

import numpy as np

from vfs.arrays.array import Array, DType
from vfs.arrays.generated import Generated
from vfs.base.spec import ArraySpec
from vfs.model.variable import Axes, Metadata, Variable
from vfs.steps.derivation import Operation, StepError, computed, need_numbers
from vfs.steps.reductions import PIECE, Block, Reduction, without_units
from vfs.steps.statistics import EVERYWHERE, State, Sum
from vfs.storage.blocking import Advance

MAX_BINS = 1_000_000
CENTRE = "centre"

_COUNTS = np.dtype("i8")


def plan_histogram(text: str) -> Operation:
    try:
        first, second, third = text.removeprefix("=").split(":")
        low, high, bins = float(first), float(second), int(third)
    except ValueError:
        raise StepError("write @hist=LOW:HIGH:BINS, as in @hist=-0.5:99.5:100") from None
    if not (text.startswith("=") and low < high and isfinite(high - low)):
        raise StepError("write @hist=LOW:HIGH:BINS, with LOW below HIGH")
    if not 1 <= bins <= MAX_BINS:
        raise StepError(f"give 1 to {MAX_BINS:,} bins")
    return partial(_histogram, (low, high), bins)


def _histogram(limits: tuple[float, float], bins: int, variable: Variable) -> Variable:
    need_numbers(variable)
    try:
        np.histogram_bin_edges(np.zeros(0, _counted_as(variable.spec.dtype)), bins, limits)
    except ValueError:
        raise StepError(f"{variable.spec.dtype} can't tell bins apart that are so narrow") from None

    def centres(start: int, stop: int) -> list[float]:
        low, high = limits
        # Rounded, so that the table has 0.15 and not 0.15000000000000002.
        exact = (low + (high - low) * (at + 0.5) / bins for at in range(start, stop))
        return [float(f"{centre:.15g}") for centre in exact]

    def axes() -> Axes:
        array = Generated((bins,), "f8", centres, quick=2**10)
        centre = made.companion(CENTRE, array.spec, lambda: array, (CENTRE,))
        centre = centre._replace(metadata=lambda: Metadata(variable.units))
        return Axes((CENTRE,), {CENTRE: centre})

    def counts() -> Array:
        return Histogram(variable, limits, bins)

    step, spec = ("hist", limits, bins), ArraySpec((bins,), _COUNTS)
    made = computed(variable, step, spec, counts, axes, keeps_entries=False)
    return without_units(made._replace(columns=(CENTRE, "count")))


def _counted_as(dtype: DType) -> DType:
    return np.dtype("u1") if dtype.kind == "b" else dtype


class Histogram(Reduction):
    """The counts of all values, which are the sums of the counts of each piece."""

    def __init__(self, base: Variable, limits: tuple[float, float], bins: int) -> None:
        shape, spec = base.shape, ArraySpec((bins,), _COUNTS)
        extents = 1, prod(shape[:1]), bins
        super().__init__(base, ("hist", limits), spec, extents, {"count": Sum}, "count")
        self._added_type = _COUNTS
        self._limits = limits
        self._entry_size = prod(shape[1:])
        self._block_shape = 1, bins
        self._counted_as = _counted_as(base.spec.dtype)

    def _work(self, block: Block, entries: range) -> int:
        return -(-len(entries) * self._entry_size // PIECE)

    def _add(self, state: State, block: Block, entries: range, advance: Advance) -> None:
        end = entries.stop * self._entry_size
        for start in range(entries.start * self._entry_size, end, PIECE):
            values = self._values.read_elements(start, min(start + PIECE, end))
            values = values.astype(self._counted_as, copy=False)
            counts, _ = np.histogram(values, self._columns, self._limits)
            state.add(EVERYWHERE, counts.reshape(1, 1, -1))
            advance(1)
