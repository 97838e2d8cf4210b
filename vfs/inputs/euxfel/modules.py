"""`modules`: a detector as one source, whose keys hold those of all its modules."""

import hashlib
import importlib.util
from collections import Counter
from collections.abc import Hashable, Mapping
from math import prod

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, entries_of
from vfs.base.errors import InputError, UsageError
from vfs.base.extras import install_command
from vfs.base.problems import Problem
from vfs.base.spec import ArraySpec
from vfs.detectors.geometry import (
    Geometry,
    distance_in,
    parse_settings,
    photon_energy_in,
    place_tiles,
)
from vfs.inputs.context import Context
from vfs.inputs.euxfel.alignment import Alignment, alignment_of, module_sources
from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.key import Key
from vfs.inputs.euxfel.pulses import pulses_of, why_no_pulses, with_pulses
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import describe_stored
from vfs.inputs.euxfel.stacked import Gaps, Stacked
from vfs.inputs.euxfel.trains import train_ranges
from vfs.inputs.saved_text import decode_saved
from vfs.model import (
    Description,
    DetectorGroup,
    KeyVariable,
    PlainVariable,
    Scope,
    Seams,
    Shots,
    TrainIndex,
    Variable,
    describe_extent,
    describe_key,
)
from vfs.storage.input_file import Origin

MAX_GEOMETRY_BYTES = 2**20
_ONCE = ("image.pulseId", "image.trainId")


class _StackedKey(KeyVariable):
    """One key of all modules: end to end along the slow axis, if it holds images."""

    _array_type = Stacked

    def __init__(self, run: Run, detector: Detector, name: str) -> None:
        super().__init__(run.context, detector.name, name, run.trains.ids)
        self.describe = self._describe
        self.geometry = geometry_for(run.context, detector)
        self._run = run
        self._detector = detector
        self._complete: tuple[Alignment, Stacked] | None = None

    def _layout(self, entry: Shape) -> tuple[int | None, Shape]:
        """Before which axis of a module's entry the modules come, and the entry that results."""
        modules = len(self._detector.numbers)
        if self.name in _ONCE:
            return None, entry
        if len(entry) < 2:
            return 0, (modules, *entry)
        return len(entry) - 2, (*entry[:-2], modules * entry[-2], entry[-1])

    def _entry(self, keys: Mapping[int, Key]) -> ArraySpec:
        holders = [key for key in keys.values() if len(key.rows.counts)] or keys.values()
        return Counter(key.entry_spec for key in holders).most_common(1)[0][0]

    @property
    def _stack(self) -> tuple[Alignment, Stacked]:
        """Looked up anew for as long as a file is missing, since that may come back."""
        if self._complete:
            return self._complete
        alignment = alignment_of(self._run, self._detector, self.name.partition(".")[0])
        entry = self._entry(alignment.keys(self.name))
        axis, shape = self._layout(entry.shape)
        shape = (alignment.trains.starts.item(-1), *shape)
        stack = alignment, self._array_type(alignment, self.name, entry, axis, shape)
        self._complete = stack if alignment.is_complete else None
        return stack

    @property
    def origin(self) -> Origin:
        return self._detector.origin

    @property
    def recipe(self) -> Hashable:
        return self._what, self._stack[0].digest

    @property
    def _what(self) -> Hashable:
        return self.source, self.name, type(self).__name__, len(self._detector.numbers)

    @property
    def spec(self) -> ArraySpec:
        return self._stack[1].spec

    @property
    def is_uniform(self) -> bool:
        return self._stack[0].is_complete

    def check_complete(self) -> None:
        self._stack[0].check_complete()

    def array(self) -> Array:
        alignment, array = self._stack
        alignment.check_complete()
        return array

    def trains(self) -> TrainIndex:
        return self._stack[0].trains

    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        alignment, whole = self._stack
        trains = alignment.trains
        if copy != 1:
            return None
        if (row := trains.row_of(train_id)) is None:
            for key in alignment.keys(self.name).values():
                key.train(train_id)  # which raises if it may be in a file that doesn't answer
            return None
        array = entries_of(whole, trains.starts.item(row), trains.counts.item(row))
        origin, recipe = Origin.of(alignment.files_of(row)), (self._what, alignment.recipe_of(row))
        train = PlainVariable(
            Scope.TRAIN, array.spec, lambda: array, origin, recipe, self.cache, train_id
        )
        return self.own(train, train_id, copy)

    def sibling(self, name: str) -> Variable | None:
        run, detector, key = self._run, self._detector, f"{self.name.rpartition('.')[0]}.{name}"
        if self._stack[0].keys(key):
            is_selected = detector.selects(run.selection.patterns, key)
            return _StackedKey(run, detector, key) if is_selected else None
        is_filled_with_zeros = self.spec.dtype.kind in "iu" and self.name not in _ONCE
        return (
            _GapsKey(run, detector, self.name) if name == "mask" and is_filled_with_zeros else None
        )

    def listed_train_ids(self) -> NDArray[np.uint64]:
        alignment = self._stack[0]
        unknown = [
            np.setdiff1d(key.listed_train_ids(), key.rows.train_ids)
            for key in (() if alignment.is_complete else alignment.keys(self.name).values())
        ]
        ids = alignment.trains.ids
        return np.unique(np.concatenate([ids, *unknown])) if unknown else ids

    def seams(self) -> Seams:
        return self._stack[0].seams()

    def _describe(self) -> Description:
        described, first = describe_key(self), next(iter(self._stack[0].keys(self.name).values()))
        stored = describe_stored(self._run.context, first.path, first.origin)
        del stored["hdf5_path"]
        return described | stored | {"files": [file.path for file in self.origin.files]}


class _KeyByFrame(_StackedKey):
    """As CXI has it: the modules come first in a frame. A JUNGFRAU's entry has several frames."""

    def _layout(self, entry: Shape) -> tuple[int | None, Shape]:
        axis = min(len(entry), self._detector.kind.family.has_cells)
        return axis, (*entry[:axis], len(self._detector.numbers), *entry[axis:])


class _GapsKey(_StackedKey):
    """Stands in for the mask of a key that has none."""

    _array_type = Gaps

    def _entry(self, keys: Mapping[int, Key]) -> ArraySpec:
        return super()._entry(keys)._replace(dtype=np.dtype("<u4"))


class _GapsByFrame(_GapsKey, _KeyByFrame):
    """The same, as CXI has it."""


class _SharedKey(_StackedKey):
    """A key on which the modules have been found to agree."""

    def _layout(self, entry: Shape) -> tuple[int | None, Shape]:
        return None, entry


class WholeDetector(DetectorGroup):
    """The source `modules`. Its modules are scanned only when it is entered."""

    has_index_groups = True

    def __init__(self, run: Run, detector: Detector) -> None:
        self.geometry = geometry = geometry_for(run.context, detector)
        lost = sorted(file.path for file in run.unreadable)
        recipe = detector.name, run.selection.digest, *lost, geometry and geometry.digest
        super().__init__(run.context, detector.name, detector.origin, recipe)
        self.describe = self._describe
        self._run = run
        self._detector = detector

    def check_complete(self) -> None:
        for source in module_sources(self._run, self._detector).values():
            source.check_complete()

    def members(self) -> Mapping[str, KeyVariable]:
        run, detector = self._run, self._detector
        return {
            name: self._key(_StackedKey, name)
            for name in self._key_names()
            if detector.selects(run.selection.patterns, name)
        }

    def shots(self) -> Shots:
        run, detector, names = self._run, self._detector, self._key_names()
        family = detector.kind.family

        def key(kind: type[_StackedKey], name: str) -> KeyVariable | None:
            name = detector.key(name)
            return self._key(kind, name) if name in names else None

        self.check_complete()
        pixels, mask = key(_KeyByFrame, family.pixels), key(_KeyByFrame, "mask")
        if pixels is None or len(pixels.spec.shape) < 4 + family.has_cells:
            cause = f"{self.name} has no images as {detector.key(family.pixels)}"
            raise InputError(self.origin.files[0].path, cause)
        labels = {family.shot: key(_SharedKey, family.shot)}
        labels["cellId"] = key(_KeyByFrame, family.cell)
        has_module = alignment_of(run, detector, family.group).has_module
        return Shots(
            pixels,
            mask or self._key(_GapsByFrame, pixels.name),
            key(_KeyByFrame, "gain"),
            {name: label for name, label in labels.items() if label},
            pixels.spec.shape[1] if family.has_cells else None,
            {n: bool(has.any()) for n, has in zip(detector.numbers, has_module, strict=True)},
        )

    def _key(self, kind: type[_StackedKey], name: str) -> KeyVariable:
        run, detector = self._run, self._detector
        pulses = pulses_of(run.context, detector.first_source, name)
        return with_pulses(kind(run, detector, name), pulses)

    def _key_names(self) -> list[str]:
        """Of the keys with numbers that any module has."""
        names: dict[str, bool] = {}
        for source in module_sources(self._run, self._detector).values():
            for name in (name for name in source.key_names if name not in names):
                entry = source.key(name).entry_spec
                names[name] = entry.dtype.kind in "biufc" and prod(entry.shape) > 0
        if not names:
            self.check_complete()
        return sorted(name for name, has_numbers in names.items() if has_numbers)

    def _describe(self) -> Description:
        self.check_complete()
        detector = self._detector
        alignment = alignment_of(self._run, detector, detector.kind.family.group)
        ids, is_lost = alignment.trains.ids, alignment.is_lost
        lacking = {
            number: train_ranges(ids[~has & ~is_lost])
            for number, has in zip(detector.numbers, alignment.has_module, strict=True)
        }
        is_missing = ~alignment.has_module.any(axis=1) & ~is_lost.all()
        return {
            "source": self.name,
            "kind": "detector",
            "detector": detector.kind.name,
            "modules": {number: detector.sources.get(number) for number in detector.numbers},
            "missing_modules": np.array(detector.numbers)[is_missing].tolist(),
            "missing_trains": {number: trains for number, trains in lacking.items() if trains},
            "unreadable_trains": train_ranges(ids[is_lost]),
            "disagreeing_trains": train_ranges(alignment.disagreeing),
            "keys": {name: describe_extent(key) for name, key in self.members().items()},
            "files": [file.path for file in self.origin.files],
        }


def geometry_for(context: Context, detector: Detector) -> Geometry | None:
    """That of --geometry, if it is of this detector."""
    geometry = context.once(_read_geometry)
    kind = detector.kind.name, len(detector.numbers)
    return geometry if geometry and (geometry.kind, geometry.shape[0]) == kind else None


def check_detector_options(context: Context, run: Run | None) -> None:
    """At open: raise UsageError for options that suit no detector. `run` is the top one."""
    options, geometry = context.options, context.once(_read_geometry)
    if geometry is None and (options.distance or options.photon_energy):
        raise UsageError("--distance and --photon-energy complete a geometry; give --geometry too")
    if run and (misfit := _misfit(run, geometry)):
        if not options.watch:
            raise UsageError(misfit)
        context.problems.add(Problem(run.directory, misfit, is_warning=True))  # more may come


def _misfit(run: Run, geometry: Geometry | None) -> str | None:
    context, options, detectors = run.context, run.context.options, run.detectors.values()
    known = [f"{each.name} has {len(each.numbers)} {each.kind.name}" for each in detectors]
    have = ", ".join(known[:3]) or "no whole detector is in the run, or selected"
    if geometry and not any(geometry_for(context, each) for each in detectors):
        return (
            f"--geometry {options.geometry}: it is of {geometry.shape[0]} {geometry.kind} modules, "
            f"but {have}; give the geometry of this run's detector"
        )
    most = max((len(each.sources) for each in detectors), default=0)
    if options.min_modules > max(1, most):
        have = f"no detector has more than {most} recorded" if most else have
        return f"--min-modules {options.min_modules}: {have}"
    return why_no_pulses(run) if options.pulses else None


def _read_geometry(context: Context) -> Geometry | None:
    options = context.options
    if (path := options.geometry) is None:
        return None
    try:
        if importlib.util.find_spec("extra_geom") is None:
            raise ValueError(f"this needs EXtra-geom; run: {install_command('geometry')}")
        file = context.listings.status(path)
        if not file.is_regular or file.size > MAX_GEOMETRY_BYTES:
            raise ValueError("give a text file in CrystFEL's format, of up to 1 MiB")
        settings = parse_settings(decode_saved(context.storage.read_start(file, file.size)))
        geometry = context.storage.run_without_file(path, place_tiles, settings)
    except InputError as error:
        raise UsageError(f"--geometry {path}: {error.cause}") from None
    except ValueError as error:
        raise UsageError(f"--geometry {path}: {error}") from None
    given = options.distance, options.photon_energy
    return geometry._replace(
        path=path,
        digest=hashlib.sha256(ascii((settings, given)).encode()).digest(),
        distance=options.distance or distance_in(settings),
        photon_energy=options.photon_energy or photon_energy_in(settings),
    )
