"""--pulses: the same positions of each train, in the keys that have an entry for each pulse."""

import numpy as np
from numpy.typing import NDArray

from vfs.base.options import pulse_slice
from vfs.inputs.context import Context
from vfs.inputs.euxfel.detectors import XTDF, Detector, module_of
from vfs.inputs.euxfel.parallel_gain import GAINS, has_parallel_gain
from vfs.inputs.euxfel.run import Run
from vfs.model.variable import Variable
from vfs.steps.derivation import applied
from vfs.steps.selection import chosen_in_each_train

Pulses = tuple[str, ...]  # as in the options; none means all


def pulses_of(context: Context, module: str, key: str) -> Pulses:
    """Return the pulses that are chosen for a key of this source, or of its whole detector."""
    pulses = context.options.pulses
    found = module_of(module) if pulses and key.startswith(f"{XTDF.group}.") else None
    return pulses if found and found[0].family is XTDF else ()


def with_pulses(run: Run, module: str, key: Variable) -> Variable:
    """Return the key with only the chosen pulses, if `--pulses` applies to it."""
    pulses = pulses_of(run.context, module, key.name)
    if not pulses:
        return key
    detector = run.recorded_detectors.get(f"{module.rpartition('/')[0]}/modules")
    gains = GAINS if detector and has_parallel_gain(run, detector) else 1

    def choose(count: int) -> NDArray[np.int64]:
        per_gain = count // gains
        return np.add.outer(per_gain * np.arange(gains), _positions(pulses, per_gain)).reshape(-1)

    return applied(lambda variable: chosen_in_each_train(variable, (pulses, gains), choose), key)


def keeps_only_first(run: Run, detector: Detector, group: str, count: int, most: int) -> bool:
    """Return whether --pulses takes none but the first `count` of a train's `most` frames."""
    pulses = pulses_of(run.context, detector.first_source, f"{group}.")
    if not pulses or has_parallel_gain(run, detector):
        return False
    return np.array_equal(_positions(pulses, count), _positions(pulses, most))


def why_no_pulses(run: Run) -> str | None:
    """Return why --pulses keeps no frame of the run. Where it keeps some, one module is scanned."""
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
