"""`modules`: a detector as one source, whose keys hold those of all its modules."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, entries_of
from vfs.base.errors import InputError, UsageError
from vfs.base.problems import Problem
from vfs.detectors.geometry import Geometry
from vfs.inputs.context import Context
from vfs.inputs.euxfel.alignment import alignment_of, module_sources
from vfs.inputs.euxfel.companions import MASK, with_companions
from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.geometry import given_geometry
from vfs.inputs.euxfel.late_modules import last_complete_train
from vfs.inputs.euxfel.parallel_gain import has_parallel_gain
from vfs.inputs.euxfel.pulses import why_no_pulses, with_pulses
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import stored_metadata
from vfs.inputs.euxfel.stacked import Gaps, Stacked
from vfs.inputs.euxfel.trains import train_ranges
from vfs.model.group import DetectorFrames, Group
from vfs.model.variable import (
    Description,
    Kind,
    Metadata,
    Trains,
    Variable,
    describe_extent,
    describe_key,
)
from vfs.steps.derivation import StepError
from vfs.storage.input_file import Origin

_ONCE = ("image.pulseId", "image.trainId")


# Given a module's entry, it returns before which axis the modules come, and the entry that results.
# With no such axis, one module's values stand for all.
_Layout = Callable[[Detector, Shape], tuple[int | None, Shape]]


def _end_to_end(detector: Detector, entry: Shape) -> tuple[int | None, Shape]:
    """Lay images end to end along their slow axis. Anything else gets an axis for the modules."""
    modules = len(detector.numbers)
    if len(entry) < 2:
        return 0, (modules, *entry)
    return len(entry) - 2, (*entry[:-2], modules * entry[-2], entry[-1])


def _by_frame(detector: Detector, entry: Shape) -> tuple[int | None, Shape]:
    """Put the modules first in each frame, as CXI does. A JUNGFRAU's entry has several frames."""
    axis = min(len(entry), detector.kind.family.has_cells)
    return axis, (*entry[:axis], len(detector.numbers), *entry[axis:])


def _shared(detector: Detector, entry: Shape) -> tuple[int | None, Shape]:
    """Take the values on which the modules that have the train agree."""
    return None, entry


class _StackedKey:
    """One key of all modules, which makes the variables for the whole key and for each train.

    With `as_mask`, its values only tell where a module lacks the train.
    """

    def __init__(
        self, run: Run, detector: Detector, name: str, layout: _Layout, *, as_mask: bool = False
    ) -> None:
        self._run = run
        self._detector = detector
        self._name = name
        self._what = detector.name, name, layout.__name__, as_mask, detector.module_list
        self._alignment = alignment = alignment_of(run, detector, name.partition(".")[0])
        self._keys = keys = alignment.keys(name)
        holders = [key for key in keys.values() if len(key.rows.counts)] or keys.values()
        entry = Counter(key.entry_spec for key in holders).most_common(1)[0][0]
        axis, shape = layout(detector, entry.shape)
        shape = (alignment.trains.entries, *shape)

        def gaps(dtype: str) -> Array:
            return Gaps(alignment, name, entry._replace(dtype=np.dtype(dtype)), axis, shape)

        self._whole = gaps("<u4") if as_mask else Stacked(alignment, name, entry, axis, shape)
        # Floats say it themselves, with NaN.
        has_gaps = axis is not None and entry.dtype.kind in "biu" and not as_mask
        self._gaps = gaps("?") if has_gaps else None

    def variable(self) -> Variable:
        alignment, run, detector = self._alignment, self._run, self._detector
        failures = (error for each in alignment.sources.values() for _, error in each.unreachable)
        all_rows = slice(0, len(alignment.trains.ids))
        trains = Trains(
            lambda: alignment.trains,
            self._train,
            self._listed_ids,
            run.trains.ids,
            alignment.is_complete,
        )
        return Variable(
            self._whole.spec,
            self._array,
            detector.origin,
            (self._what, alignment.digest),
            run.context,
            Kind.KEY,
            self._name,
            detector.name,
            metadata=self._metadata,
            absent=partial(self._absent, all_rows) if self._gaps else None,
            trains=trains,
            find_boundaries=alignment.boundaries,
            incomplete=next(failures, None),
            geometry=geometry_for(run.context, detector),
        )

    def sibling(self, name: str) -> Variable | None:
        """Return a key of the same group. Labels are found even if `--select` leaves them out."""
        run, detector, key = self._run, self._detector, f"{self._name.rpartition('.')[0]}.{name}"
        if not self._alignment.keys(key):
            return None
        if name != MASK:
            return _StackedKey(run, detector, key, _shared).variable()
        if not detector.selects(run.selection.patterns, key):
            raise StepError(f"--select leaves out {key}, which it needs")
        return _StackedKey(run, detector, key, _end_to_end).variable()

    def _array(self) -> Array:
        self._alignment.check_complete()
        return self._whole

    def _entries(self, array: Array, rows: slice) -> Array:
        first, end = self._alignment.trains.starts[[rows.start, rows.stop]].tolist()
        return entries_of(array, first, end - first)

    def _absent(self, rows: slice) -> Array | None:
        assert self._gaps
        if self._alignment.has_module[:, rows].all():
            return None
        return self._entries(self._gaps, rows)

    def _train(self, train_id: int, copy: int) -> Variable | None:
        alignment, run = self._alignment, self._run
        if copy != 1:
            return None
        row = alignment.trains.row_of(train_id)
        if row is None:
            for key in self._keys.values():
                key.train(train_id)  # which raises if it may be in a file that doesn't answer
            return None
        rows = slice(row, row + 1)
        array = self._entries(self._whole, rows)
        return Variable(
            array.spec,
            lambda: array,
            Origin.of(alignment.files_of(row)),
            (self._what, alignment.recipe_of(row)),
            run.context,
            Kind.TRAIN,
            self._name,
            self._detector.name,
            metadata=self._metadata,
            absent=partial(self._absent, rows) if self._gaps else None,
            train_id=train_id,
            geometry=geometry_for(run.context, self._detector),
        )

    def _listed_ids(self) -> NDArray[np.uint64]:
        ids = self._alignment.trains.ids
        if self._alignment.is_complete:
            return ids
        keys = self._keys.values()
        unknown = [np.setdiff1d(key.listed_train_ids(), key.rows.train_ids) for key in keys]
        return np.unique(np.concatenate([ids, *unknown]))

    def _metadata(self) -> Metadata:
        first, extent = next(iter(self._keys.values())), describe_key(self.variable())
        metadata = stored_metadata(self._run.context, first.path, first.origin, extent)
        facts = {name: fact for name, fact in metadata.facts.items() if name != "hdf5_path"}
        files = [file.path for file in self._detector.origin.files]
        return metadata._replace(facts=facts | {"files": files})


def detector_key(
    run: Run, detector: Detector, name: str, unselected: Callable[[], Variable] | None = None
) -> Variable:
    """Return one of `detector_key_names` as a key of the source `modules`."""
    stacked = _StackedKey(run, detector, name, _shared if name in _ONCE else _end_to_end)
    key = with_companions(stacked.variable(), stacked.sibling, unselected)
    return with_pulses(run, detector.first_source, key)


def detector_key_names(run: Run, detector: Detector) -> list[str]:
    """Return the selected keys of the source `modules`. The first call scans all its modules."""
    patterns = run.selection.patterns
    return [name for name in _keys_with_numbers(run, detector) if detector.selects(patterns, name)]


def _keys_with_numbers(run: Run, detector: Detector) -> list[str]:
    sources = module_sources(run, detector).values()
    names: dict[str, bool] = {}
    for source in sources:
        for name in (name for name in source.key_names if name not in names):
            entry = source.key(name).entry_spec
            names[name] = entry.dtype.kind in "biufc" and prod(entry.shape) > 0
    for source in () if names else sources:
        source.check_complete()
    return sorted(name for name, has_numbers in names.items() if has_numbers)


def as_whole_detector(group: Group, run: Run, detector: Detector) -> Group:
    """Return the group of the source `modules`, with all that a whole detector has."""
    geometry = geometry_for(run.context, detector)
    lost = sorted(file.path for file in run.unreadable)
    return group._replace(
        recipe=(
            detector.name,
            detector.module_list,
            run.selection.digest,
            last_complete_train(run, detector),
            *lost,
            geometry and geometry.digest,
        ),
        describe=partial(_describe, run, detector),
        detector_frames=partial(_frames, run, detector),
        geometry=geometry,
    )


def _frames(run: Run, detector: Detector) -> DetectorFrames:
    names, family = _keys_with_numbers(run, detector), detector.kind.family
    alignment = alignment_of(run, detector, family.group)

    def key(short_name: str, layout: _Layout, *, as_mask: bool = False) -> Variable | None:
        name = detector.key(short_name)
        if name not in names:
            return None
        stacked = _StackedKey(run, detector, name, layout, as_mask=as_mask)
        return with_pulses(run, detector.first_source, stacked.variable())

    alignment.check_complete()
    pixels = key(family.pixels, _by_frame)
    if pixels is None or len(pixels.spec.shape) < 4 + family.has_cells:
        cause = f"{detector.name} has no images as {detector.key(family.pixels)}"
        raise InputError(detector.origin.files[0].path, cause)
    mask = key(MASK, _by_frame) or key(family.pixels, _by_frame, as_mask=True)
    assert mask
    labels = {family.shot: key(family.shot, _shared), "cellId": key(family.cell, _by_frame)}
    has_frames = [bool(has.any()) for has in alignment.has_module]
    return DetectorFrames(
        pixels,
        mask,
        key("gain", _by_frame),
        {name: label for name, label in labels.items() if label},
        pixels.spec.shape[1] if family.has_cells else None,
        dict(zip(detector.numbers, has_frames, strict=True)),
    )


def _describe(run: Run, detector: Detector) -> Description:
    alignment = alignment_of(run, detector, detector.kind.family.group)
    alignment.check_complete()
    ids, is_lost = alignment.trains.ids, alignment.is_lost
    lacking = {
        number: train_ranges(ids[~has & ~is_lost])
        for number, has in zip(detector.numbers, alignment.has_module, strict=True)
    }
    is_missing = ~alignment.has_module.any(axis=1) & ~is_lost.all()
    keys = {name: detector_key(run, detector, name) for name in detector_key_names(run, detector)}
    return {
        "source": detector.name,
        "kind": "detector",
        "detector": detector.kind.name,
        "modules": {number: detector.sources.get(number) for number in detector.numbers},
        "parallel_gain": has_parallel_gain(run, detector),
        "missing_modules": np.array(detector.numbers)[is_missing].tolist(),
        "missing_trains": {number: trains for number, trains in lacking.items() if trains},
        "unreadable_trains": train_ranges(ids[is_lost]),
        "disagreeing_trains": train_ranges(alignment.disagreeing),
        "keys": {name: describe_extent(key) for name, key in keys.items()},
        "files": [file.path for file in detector.origin.files],
    }


def geometry_for(context: Context, detector: Detector) -> Geometry | None:
    """Return the geometry of --geometry, if it is of this detector."""
    geometry = given_geometry(context)
    kind = detector.kind.name, len(detector.numbers)
    return geometry if geometry and (geometry.kind, geometry.shape[0]) == kind else None


def check_detector_options(context: Context, run: Run | None) -> None:
    """Raise UsageError for options that suit no detector. `run` is the one that is mounted."""
    options, geometry = context.options, given_geometry(context)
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
    if options.modules and not run.recorded_detectors:
        return f"--modules {','.join(options.modules)}: no detector of the run recorded any of them"
    if geometry and not any(geometry_for(context, each) for each in detectors):
        remedy = "give the geometry of this run's detector"
        if any(each.kind.name == geometry.kind for each in detectors):
            remedy += ", or the numbers of all its modules with --modules"
        return (
            f"--geometry {options.geometry}: it is of {geometry.shape[0]} {geometry.kind} modules, "
            f"but {have}; {remedy}"
        )
    most = max((len(each.sources) for each in detectors), default=0)
    if options.min_modules > max(1, most):
        have = f"no detector has more than {most} recorded" if most else have
        return f"--min-modules {options.min_modules}: {have}"
    return why_no_pulses(run) if options.pulses else None
