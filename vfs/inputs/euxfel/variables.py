"""A run's sources, keys, RUN values and aliases as the model's groups and variables."""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.base.spec import ArraySpec
from vfs.inputs.euxfel.aliases import Aliases
from vfs.inputs.euxfel.jobs import CONTROL
from vfs.inputs.euxfel.key import Key
from vfs.inputs.euxfel.modules import WholeDetector
from vfs.inputs.euxfel.pulses import pulses_of, with_pulses
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import describe_stored
from vfs.model import (
    Description,
    Group,
    KeyGroup,
    KeyVariable,
    LazyMembers,
    Seams,
    TrainIndex,
    Variable,
    describe_extent,
    describe_key,
)
from vfs.storage.input_file import Origin

_BYTES_PER_RANGE = 120
_QUICK_ROWS = 20_000  # joined in a millisecond or so


def source_group(run: Run, name: str) -> KeyGroup:
    """One of `run.sources` or `run.detectors`."""
    detector = run.detectors.get(name)
    return WholeDetector(run, detector) if detector else _RecordedSource(run, name)


class _RecordedKey(KeyVariable):
    """A key as the run's files hold it."""

    def __init__(self, run: Run, source: str, name: str) -> None:
        super().__init__(run.context, source, name, run.trains.ids)
        self.describe = partial(_describe_key, run, source, name)
        self._run = run
        self._complete: Key | None = None
        self._trains: TrainIndex | None = None

    @property
    def _key(self) -> Key:
        """Looked up anew for as long as a file is missing, since that may come back."""
        if self._complete:
            return self._complete
        source = self._run.source(self.source)
        key = source.key(self.name)
        self._complete = None if source.unreachable else key
        return key

    @property
    def origin(self) -> Origin:
        return self._key.origin

    @property
    def index_origin(self) -> Origin:
        return self._run.sources[self.source].origin

    @property
    def recipe(self) -> Hashable:
        return self.name, self._key.recipe

    @property
    def spec(self) -> ArraySpec:
        return self._key.spec

    @property
    def entry_spec(self) -> ArraySpec:
        return self._key.entry_spec

    @property
    def is_uniform(self) -> bool:
        return self._key.is_uniform

    def check_complete(self) -> None:
        self._key.check_complete()

    def array(self) -> Array:
        key = self._key
        key.check_complete()
        return self.cache.get(
            (self.identity, "joined"),
            key.joined,
            lambda joined: 3000 + _BYTES_PER_RANGE * len(joined.seams),
            pinned=True,
            quick=len(key.rows.counts) <= _QUICK_ROWS,
        )

    def array_of_rows(self, start: int, stop: int) -> Array:
        # Not a part of `array`, which grows with each gap in the trains: a table has many keys.
        return self._key.joined(slice(start, stop))

    def trains(self) -> TrainIndex:
        rows = self._key.rows
        if self._trains is None or self._trains.ids is not rows.train_ids:
            self._trains = TrainIndex(rows.train_ids, rows.counts)
        return self._trains

    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        return self.own(self._key.train(train_id, copy), train_id, copy)

    def sibling(self, name: str) -> Variable | None:
        group, dot, _ = self.name.removesuffix(".value").rpartition(".")
        key = self._run.source(self.source).full_key(group + dot + name)
        return _RecordedKey(self._run, self.source, key) if key else None

    def listed_train_ids(self) -> NDArray[np.uint64]:
        return self._key.listed_train_ids()

    def seams(self) -> Seams:
        key = self._key
        owners = key.rows.owners
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        starts = TrainIndex(key.rows.train_ids, key.rows.counts).starts[np.append(firsts, -1)]
        return Seams(starts.tolist(), [key.files[at].origin for at in owners[firsts].tolist()])


class _RunValues(Group):
    """The values that a source recorded once."""

    def __init__(self, run: Run, source: KeyGroup) -> None:
        super().__init__(source.cache, source.origin, source.recipe)
        self._scanned = partial(run.source, source.name)

    def members(self) -> Mapping[str, Variable]:
        return self._scanned().run_values()

    def check_complete(self) -> None:
        self._scanned().check_complete()


class _RecordedSource(KeyGroup):
    """A source as the run's files hold it. It is scanned only when it is entered."""

    def __init__(self, run: Run, name: str) -> None:
        entry, legacy = run.sources[name], run.legacy_names(name)
        recipe = name, entry.sections, entry.keys_matched_as, legacy, run.selection.digest
        super().__init__(run.context, name, entry.origin, recipe)
        self.has_index_groups = entry.sections != (CONTROL,)
        self.describe = partial(_describe_source, run, name)
        self._run = run

    def check_complete(self) -> None:
        self._run.source(self.name).check_complete()

    def members(self) -> Mapping[str, KeyVariable]:
        source = self._run.source(self.name)
        if not source.key_names:
            source.check_complete()
        return LazyMembers(source.key_names, self._key)

    def _key(self, name: str) -> KeyVariable:
        pulses = pulses_of(self._run.context, self.name, name)
        return with_pulses(_RecordedKey(self._run, self.name, name), pulses)

    def columns(self) -> Mapping[str, KeyVariable]:
        keys = self.members()
        return {name: keys[name] for name in keys if not name.endswith(".timestamp")}

    def full_name(self, name: str) -> str | None:
        return self._run.source(self.name).full_key(name)

    def run_values(self) -> Group | None:
        has_any = self._run.source(self.name).has_run_values
        return _RunValues(self._run, self) if has_any else None


class AliasGroup(KeyGroup):
    """The keys of a run that have aliases, under those."""

    def __init__(self, run: Run, aliases: Aliases) -> None:
        recipe = tuple(aliases.targets.items()), run.selection.digest
        super().__init__(run.context, "alias", aliases.origin, recipe)
        self.targets = aliases.targets
        self._run = run

    def members(self) -> Mapping[str, KeyVariable]:
        found = {name: self.find(name) for name, target in self.targets.items() if target.key}
        return {name: key for name, key in found.items() if isinstance(key, KeyVariable)}

    def check_complete(self) -> None:
        for key in self.members().values():
            source_group(self._run, key.source).check_complete()

    def find(self, alias: str) -> KeyGroup | KeyVariable | None:
        """What one of `targets` stands for; None if the run lacks the key."""
        name, key = self.targets[alias]
        source = source_group(self._run, name)
        if key is None:
            return source
        if key := source.full_name(key):
            return source.members()[key]
        source.check_complete()
        return None


def _describe_key(run: Run, source: str, name: str) -> Description:
    described, key = describe_key(_RecordedKey(run, source, name)), run.source(source).key(name)
    return described | describe_stored(run.context, key.path, key.origin)


def _describe_source(run: Run, name: str) -> Description:
    source = run.source(name)
    source.check_complete()
    keys = _RecordedSource(run, name).members()
    return {
        "source": name,
        "kind": run.sources[name].sections[0].lower(),
        "legacy_names": run.legacy_names(name),
        "keys": {key: describe_extent(each) for key, each in keys.items()},
        "run_keys": list(source.run_values()),
        "files": [file.path for file in run.sources[name].origin.files],
    }
