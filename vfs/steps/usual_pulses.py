"""The trains of a detector in which `entry` doesn't count the run's usual pulses.

Once a pulse is vetoed, each later frame of its train has the `entry` of the pulse before it. Such
a train can't be paired with a source that has no pulse IDs, such as a gas monitor.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import InputError, counted
from vfs.base.problems import Problem
from vfs.model.variable import PULSE_ID, Variable
from vfs.storage.blocking import stop_if_abandoned

_TRAINS_AT_ONCE = 256


def unusual_trains(key: Variable) -> NDArray[np.uint64]:
    """Return those trains of a stored key whose pulses aren't the first of the usual ones."""

    def find() -> NDArray[np.uint64]:
        usual, found = _usual_pulses_of_run(key), [np.zeros(0, np.uint64)]
        for first, pulses in _pulses_by_trains(key):
            ids, entries = key.train_index.locate(np.arange(first, first + len(pulses)))
            is_usual = entries < len(usual)
            is_usual[is_usual] = usual[entries[is_usual]] == pulses[is_usual]
            found.append(np.unique(ids[~is_usual]))
        trains = np.concatenate(found)
        if len(trains):
            _report(key, trains)
        return trains

    name = key.identity, "unusual trains"
    return key.context.cache.get(name, find, lambda trains: trains.nbytes, pinned=True)


def _usual_pulses_of_run(key: Variable) -> NDArray[Any]:
    """Count trains that aren't mounted too, or a train with a veto would be usual by itself."""
    if key.trains and key.trains.unselected:
        try:
            return _usual_pulses(key.trains.unselected())
        except InputError as error:
            if not error.is_damage:  # for which those trains may have been left out
                raise
    return _usual_pulses(key)


def _usual_pulses(key: Variable) -> NDArray[Any]:
    """Return the pulses that at least half of the trains have, of those that last so long."""
    index, dtype = key.train_index, key.coords[PULSE_ID].spec.dtype
    distinct, lasts = np.zeros(0, dtype), [np.zeros(0, dtype)]
    counts: NDArray[Any] = np.zeros(0)
    for first, pulses in _pulses_by_trains(key):
        low, high = index.starts.searchsorted([first, first + len(pulses)])
        lasts.append(np.maximum.reduceat(pulses, index.starts[low:high] - first))
        distinct, kinds = np.unique(np.concatenate([distinct, pulses]), return_inverse=True)
        counts = np.bincount(kinds, np.concatenate([counts, np.ones(len(pulses))]))
    lasting = len(index.ids) - np.sort(np.concatenate(lasts)).searchsorted(distinct)
    is_usual = 2 * counts >= lasting
    # Where most frames are of other pulses, as in a run that was cut down to its hits, none are.
    usual: NDArray[Any] = distinct[is_usual & (2 * counts[is_usual].sum() >= index.entries)]
    return usual


def _pulses_by_trains(key: Variable) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the pulse IDs of a few trains at a time, each time after the first one's position."""
    starts, pulses = key.train_index.starts, key.coords[PULSE_ID].array()
    for low in range(0, len(starts) - 1, _TRAINS_AT_ONCE):
        first, end = starts[[low, min(low + _TRAINS_AT_ONCE, len(starts) - 1)]].tolist()
        yield first, pulses.read_elements(first, end)
        stop_if_abandoned()


def _report(key: Variable, trains: NDArray[np.uint64]) -> None:
    stretches = np.split(trains, np.flatnonzero(np.diff(trains) > 1) + 1)
    key.context.problems.add(
        Problem(
            key.origin.files[0].path.rpartition("/")[0],
            f"the pulse IDs are not the run's usual ones in {counted(len(trains), 'train')}",
            "they are left out wherever frames are paired with a key that has no pulse IDs",
            key.source,
            trains=tuple((each.item(0), each.item(-1)) for each in stretches),
            is_warning=True,
        )
    )
