"""--pulses: the same positions of each train, in the keys that have an entry for each pulse."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.picked import Picked, Positions
from vfs.base.options import pulse_slice
from vfs.base.spec import ArraySpec
from vfs.inputs.context import Context
from vfs.inputs.euxfel.detectors import XTDF, module_of
from vfs.inputs.euxfel.run import Run
from vfs.model import KeyVariable, Variable, describe_key
from vfs.steps.index import ChosenEntries
from vfs.steps.results import Counts, DerivedKey

Pulses = tuple[str, ...]  # as in the options; none means all


def pulses_of(context: Context, module: str, key: str) -> Pulses:
    """Those that apply to a key of this source, or of the detector that it is a module of."""
    pulses = context.options.pulses
    found = module_of(module) if pulses and key.startswith(f"{XTDF.group}.") else None
    return pulses if found and found[0].family is XTDF else ()


def with_pulses(key: KeyVariable, pulses: Pulses) -> KeyVariable:
    return _ChosenPulses(key, pulses) if pulses else key


def why_no_pulses(run: Run) -> str | None:
    """If --pulses keeps no frame of the run. Where it keeps some, this scans one module."""
    context, pixels, most = run.context, f"{XTDF.group}.{XTDF.pixels}", 0
    if not any(pulses_of(context, name, pixels) for name in run.recorded_sources):
        return "--pulses applies to AGIPD, LPD and DSSC; for others, write KEY@0:64:2"
    for detector in run.recorded_detectors.values():
        for number, name in detector.sources.items():
            if not (pulses := pulses_of(context, name, pixels)):
                continue
            source = run.scanned(name, detector.entries[number])
            if pixels in source.key_names:
                most = max(most, int(source.key(pixels).rows.counts.max(initial=0)))
            if source.unreachable or len(_positions(pulses, most)):
                return None
    remedy = "give positions in a train, counted from 0, and not pulse IDs"
    return f"--pulses: no train has more than {most} frames; {remedy}" if most else None


def _positions(pulses: Pulses, count: int) -> NDArray[np.int64]:
    is_chosen = np.zeros(count, bool)
    for text in pulses:
        is_chosen[pulse_slice(text)] = True
    return np.flatnonzero(is_chosen)


class _ChosenPulses(DerivedKey):
    """A key with only some pulses. To steps, it is the stored key."""

    def __init__(self, key: KeyVariable, pulses: Pulses) -> None:
        def recount(counts: Counts) -> Counts:
            return _positions(pulses, int(counts.max(initial=0))).searchsorted(counts)

        def whole(made: KeyVariable) -> Array:
            chosen = _positions(pulses, int(key.trains().counts.max(initial=0)))
            return _picked(
                ChosenEntries(key.trains(), made.trains(), lambda _, at: chosen[at]), key
            )

        super().__init__(key, pulses, key.spec, self._choose, whole, recount)
        self.made_of = None
        self.geometry = key.geometry
        self.describe = lambda: (key.describe() if key.describe else {}) | describe_key(self)
        self._pulses = pulses

    @property
    def entry_spec(self) -> ArraySpec:
        return self._base.entry_spec

    def _choose(self, train: Variable) -> Variable:
        entries, *shape = train.spec.shape
        positions = _positions(self._pulses, entries)
        spec = train.spec._replace(shape=(len(positions), *shape))
        return train.derived(self._pulses, spec, partial(_picked, positions, train))

    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        return self.own(super().train(train_id, copy), train_id, copy)

    def sibling(self, name: str) -> Variable | None:
        key = self._base.sibling(name)
        return _ChosenPulses(key, self._pulses) if isinstance(key, KeyVariable) else None


def _picked(entries: Positions, variable: Variable) -> Array:
    array = variable.array()
    return Picked(array, [entries, *map(range, array.shape[1:])])
