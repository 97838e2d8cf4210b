"""--pulses, and --where by frame: some frames of each train, in the keys of a fast detector."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.rows import NO_ROW
from vfs.base.options import pulse_slice
from vfs.inputs.context import Context
from vfs.inputs.euxfel.detectors import XTDF, Detector, module_of
from vfs.inputs.euxfel.parallel_gain import GAINS, has_parallel_gain
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.select import Frames
from vfs.model.trains import TrainIndex
from vfs.model.variable import Kind, Variable
from vfs.steps.align import entries_at
from vfs.steps.derivation import applied
from vfs.steps.elementwise import with_entry_column
from vfs.steps.matching import index_of, places_in
from vfs.steps.selection import chosen_in_each_train

Pulses = tuple[str, ...]  # as in the options; none means all


def pulses_of(context: Context, module: str, key: str) -> Pulses:
    """Return the pulses that are chosen for a key of this source, or of its whole detector."""
    pulses = context.options.pulses
    found = module_of(module) if pulses and key.startswith(f"{XTDF.group}.") else None
    return pulses if found and found[0].family is XTDF else ()


def with_pulses(run: Run, module: str, key: Variable) -> Variable:
    """Return the key with only the chosen pulses, if `--pulses` or `--where` applies to it."""
    detector_name = f"{module.rpartition('/')[0]}/modules"
    frames = run.selection.frames.get(detector_name)
    if frames and module_of(module) and key.name.startswith(f"{XTDF.group}."):
        # They were chosen among those that --pulses keeps.
        return applied(partial(_with_frames, frames, run.selection.digest), key)
    pulses = pulses_of(run.context, module, key.name)
    # After a veto, a chosen frame needs the dark of a cell that lies at another position.
    if not pulses or run.context.is_other_input:
        return key
    detector = run.recorded_detectors.get(detector_name)
    gains = GAINS if detector and has_parallel_gain(run, detector) else 1

    def choose(count: int) -> NDArray[np.int64]:
        per_gain = count // gains
        return np.add.outer(per_gain * np.arange(gains), _positions(pulses, per_gain)).reshape(-1)

    return applied(lambda variable: chosen_in_each_train(variable, (pulses, gains), choose), key)


def _with_frames(frames: Frames, digest: bytes, variable: Variable) -> Variable:
    """Return those of the frames that a key, or one of its trains, has."""

    def find() -> tuple[NDArray[np.int64], TrainIndex]:
        index = index_of(variable)
        ends = index.ids[[0, -1]] if len(index.ids) else np.zeros(2, np.uint64)
        near = slice(
            frames.train_ids.searchsorted(ends[0]), frames.train_ids.searchsorted(ends[1], "right")
        )
        ids, entries = frames.train_ids[near], frames.entries[near]
        rows = places_in(index.ids, ids)
        is_there = (rows != NO_ROW) & (entries < index.counts[rows])
        positions = (index.starts[rows] + entries)[is_there]
        return positions, TrainIndex(*np.unique(ids[is_there], return_counts=True))

    if variable.kind is Kind.KEY:
        cache, name = variable.context.cache, (variable.identity, digest, "frames")
        positions, kept = cache.get(name, find, lambda found: 2 * found[0].nbytes, pinned=True)
    else:
        positions, kept = find()
    return with_entry_column(entries_at(variable, ("frames", digest), positions, lambda: kept))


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
