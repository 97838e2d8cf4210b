"""The keys of a run's sources as variables."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vfs.arrays.array import Array
from vfs.inputs.euxfel.alignment import module_sources
from vfs.inputs.euxfel.companions import MASK, with_companions
from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.jobs import CONTROL
from vfs.inputs.euxfel.modules import detector_key, detector_key_names
from vfs.inputs.euxfel.parallel_gain import as_frame_labels
from vfs.inputs.euxfel.pulses import with_pulses
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.scans import Scans
from vfs.inputs.euxfel.source import Source, stored_metadata
from vfs.model.trains import FileBoundaries
from vfs.model.variable import PULSE_ID, Kind, Metadata, Trains, Variable, describe_key

_BYTES_PER_RANGE = 120
_QUICK_ROWS = 20_000  # joined in a millisecond or so


class Keys(NamedTuple):
    """The selected keys of a source, or of a whole detector."""

    names: Collection[str]
    load: Callable[[str], Variable]
    has_short_names: bool = False  # whether a key may go without its `.value`
    # Gives a key's train if the one file that holds it can tell, or else None.
    find_train: Callable[[str, int], Variable | None] = lambda name, train_id: None


def keys_of(run: Run, name: str) -> Keys:
    """Return the keys of one of `run.sources` or `run.detectors`. Using them scans it."""
    if detector := run.detectors.get(name):
        return Keys(detector_key_names(run, detector), partial(_detector_key, run, detector))
    scans, is_control = Scans(run, name), CONTROL in run.sources[name].sections

    def load(key: str) -> Variable:
        return _recorded_key(run, scans.for_key(key), key)

    def find_train(key: str, train_id: int) -> Variable | None:
        source = scans.for_train(key, train_id)
        train = _recorded_key(run, source, key).train(train_id) if source else None
        return train and _described_by(partial(load, key), train, train_id)

    return Keys(scans, load, is_control, find_train)


def _described_by(load_key: Callable[[], Variable], train: Variable, train_id: int) -> Variable:
    """Return a train whose mask, axes and metadata are the whole key's, which other files shape."""

    def in_key() -> Variable:
        found = load_key().train(train_id)
        assert found, "a key has each train that one of its files has"
        return found

    def bad() -> Variable | None:
        find_mask = in_key().bad
        return find_mask() if find_mask else None

    return train._replace(
        bad=bad,
        find_axes=lambda variable: in_key().find_axes(variable),
        metadata=lambda: in_key().metadata(),
    )


def check_source(run: Run, name: str) -> None:
    """Raise if a file that can't be read just now may hold more of a source or a detector."""
    detector = run.detectors.get(name)
    for source in module_sources(run, detector).values() if detector else [run.source(name)]:
        source.check_complete()


def _recorded_key(run: Run, source: Source, name: str) -> Variable:
    recorded = _RecordedKey(run, source, name)
    key = with_companions(
        recorded.variable(), recorded.sibling, _unselected(run, source.name, name)
    )
    return with_pulses(run, source.name, key)


def _detector_key(run: Run, detector: Detector, name: str) -> Variable:
    if run.selection.trains is None:
        return detector_key(run, detector, name)
    # One module stands for all, since they may disagree in a train that was left out for that.
    pulses = f"{name.partition('.')[0]}.{PULSE_ID}"
    sources = (each for each in module_sources(run, detector).values() if pulses in each.key_names)
    first = next((each for each in sources if len(each.key(pulses).rows.counts)), None)
    unselected = _unselected(run, first.name, pulses) if first else None
    return detector_key(run, detector, name, unselected)


def _unselected(run: Run, source: str, name: str) -> Callable[[], Variable] | None:
    """Return a way to a key with all the trains of its files, if the options leave some out."""

    def load() -> Variable:
        whole = run.once(_with_all_trains)
        recorded = _RecordedKey(whole, whole.source(source), name)
        return with_companions(recorded.variable(), recorded.sibling)

    return None if run.selection.trains is None else load


def _with_all_trains(run: Run) -> Run:
    digest = run.selection.digest + b"all trains"
    selection = replace(run.selection, patterns=(), trains=None, frames={}, digest=digest)
    return Run(run.context, run.directory, run.files, selection)


class _RecordedKey:
    """Makes the variables of a key as the run's files hold it: the whole key, and each train."""

    def __init__(self, run: Run, source: Source, name: str) -> None:
        self._run = run
        self._source = source.name
        self._name = name
        self._key = source.key(name)

    def variable(self) -> Variable:
        key, run = self._key, self._run
        trains = Trains(
            lambda: key.index,
            self._train,
            key.listed_train_ids,
            run.trains.ids,
            key.is_uniform,
            # Not a part of the whole array, which grows with each gap: a table has many keys.
            lambda start, stop: key.joined(slice(start, stop)),
        )
        return Variable(
            key.spec,
            self._array,
            key.origin,
            (self._name, key.recipe),
            run.context,
            Kind.KEY,
            self._name,
            self._source,
            metadata=self._metadata,
            trains=trains,
            find_boundaries=self._boundaries,
            incomplete=key.first_failure,
        )

    def sibling(self, name: str) -> Variable | None:
        """Return a key of the same group. Labels are found even if `--select` leaves them out."""
        group, dot, _ = self._name.removesuffix(".value").rpartition(".")
        source = Scans(self._run, self._source).for_key(self._name)
        key = source.full_key(group + dot + name, is_selected=name == MASK)
        if key is None:
            return None
        found = _RecordedKey(self._run, source, key).variable()
        return as_frame_labels(self._run, self._source, found)

    def _train(self, train_id: int, copy: int) -> Variable | None:
        found = self._key.train(train_id, copy)
        if found is None:
            return None
        array, origin, recipe = found
        return Variable(
            array.spec,
            lambda: array,
            origin,
            recipe,
            self._run.context,
            Kind.TRAIN,
            self._name,
            self._source,
            metadata=self._metadata,
            train_id=train_id,
        )

    def _array(self) -> Array:
        key = self._key
        key.check_complete()
        return self._run.context.cache.get(
            (key.origin.fingerprint, key.recipe, "joined"),
            key.joined,
            lambda joined: 3000 + _BYTES_PER_RANGE * len(joined.seams),
            pinned=True,
            quick=len(key.rows.counts) <= _QUICK_ROWS,
        )

    def _boundaries(self) -> FileBoundaries:
        key = self._key
        owners = key.rows.owners
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        starts = key.index.starts[np.append(firsts, -1)].tolist()
        return FileBoundaries(starts, [key.files[at].origin for at in owners[firsts].tolist()])

    def _metadata(self) -> Metadata:
        key = self._key
        return stored_metadata(
            self._run.context, key.path, key.origin, describe_key(self.variable())
        )
