"""LPD's parallel gain mode, in which a train holds each pulse three times: once for each gain.

Only the first third of a train's `pulseId` and `cellId` then means anything. As in EXtra-data, a
whole detector repeats that third. So do the labels by which a single module's frames are paired.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, entries_of
from vfs.arrays.generated import Generated
from vfs.arrays.rows import read_rows
from vfs.base.errors import InputError
from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.key import Key
from vfs.inputs.euxfel.run import Run
from vfs.model.variable import Variable
from vfs.steps.derivation import applied, derived
from vfs.steps.matching import index_of

GAINS = 3
LABELS = ("image.pulseId", "image.cellId", "image.trainId")
_LPD = "LPD-1M"


def has_parallel_gain(run: Run, detector: Detector) -> bool:
    """Return whether an LPD's pulse IDs show the mode.

    They rise throughout an ordinary train. In this mode they stop rising after its first third,
    in all modules. The first, middle and last train of each are looked at.
    """
    if detector.kind.name != _LPD:
        return False
    sources = [run.scanned(detector.sources[n], entry) for n, entry in detector.entries.items()]

    def find() -> bool:
        keys = [each.key(LABELS[0]) for each in sources if LABELS[0] in each.key_names]
        if any((key.rows.counts % GAINS).any() for key in keys):
            return False
        is_seen = False
        for key in keys:
            last = len(key.rows.counts) - 1
            for row in {0, last // 2, last} if last >= 0 else ():
                shows_mode = _shows_mode(key, row)
                if shows_mode is False:
                    return False
                is_seen = is_seen or shows_mode is True
        return is_seen

    scans = tuple(source.scanned_at for source in sources)
    name = "parallel gain", detector.origin.fingerprint, detector.name, scans
    return run.context.cache.get(name, find, lambda _: 200, pinned=True)


def _shows_mode(key: Key, row: int) -> bool | None:
    """Return whether a train's pulse IDs show the mode, or None if they are damaged or unset."""
    owner, first, count = (each.item(row) for each in key.rows[1:4])
    try:
        ids = entries_of(key.dataset(owner), first, count).read_all().reshape(-1)
    except InputError as error:
        if error.is_damage:
            return None
        raise
    if len(ids) != count or (ids == ids[0]).all():
        return None
    rises = ids[1:] > ids[:-1]
    return bool(rises[: count // GAINS - 1].all() and not rises.all())


def first_third_repeated(labels: Array) -> Array:
    """Return one train's labels, with those of the first gain standing for all three."""

    def make(start: int, stop: int) -> NDArray[Any]:
        return np.tile(labels.read_elements(0, labels.size // GAINS), GAINS)[start:stop]

    return Generated(labels.shape, labels.dtype, make)


def as_frame_labels(run: Run, module: str, key: Variable) -> Variable:
    """Return a key of one module as the labels of its frames. The mode is told when it is read."""
    detector = run.recorded_detectors.get(f"{module.rpartition('/')[0]}/modules")
    if detector is None or detector.kind.name != _LPD or key.name not in LABELS:
        return key

    def array(labels: Variable) -> Array:
        values, trains = labels.array(), index_of(labels)
        if (trains.counts % GAINS).any() or not has_parallel_gain(run, detector):
            return values

        def make(start: int, stop: int) -> NDArray[Any]:
            ids, entries = trains.locate(np.arange(start, stop))
            rows = trains.ids.searchsorted(ids)
            firsts = trains.starts[rows] + entries % (trains.counts[rows] // GAINS)
            return np.ravel(read_rows(values, firsts))

        return Generated(values.shape, values.dtype, make)

    return applied(lambda each: derived(each, "gains", each.spec, partial(array, each)), key)
