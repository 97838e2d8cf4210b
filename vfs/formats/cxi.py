"""A detector's files for other programs: CXI and NXmx, and CrystFEL's and pyFAI's geometry."""

import contextlib
import json
from collections.abc import Callable, Iterable
from functools import partial
from math import hypot, prod
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, Window
from vfs.arrays.content import Content, Literal
from vfs.arrays.declared import hdf5_file
from vfs.arrays.generated import Generated
from vfs.arrays.picked import Picked
from vfs.base.errors import BadData, InputError
from vfs.base.problems import Problem
from vfs.detectors.geometry import (
    EV_METRES,
    Geometry,
    Setting,
    frame_shape_of_maps,
    masks_in_files,
    restacked,
    with_frames_first,
)
from vfs.formats.format import Format
from vfs.hdf5.skeleton import NewDataset, NewGroup, NewLink, NewObject
from vfs.model.group import DetectorFrames, Group
from vfs.model.variable import Variable
from vfs.steps.masked import Masked
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin

_CXI = "/entry_1/instrument_1/detector_1"
_LIKE_THE_MAPS = "/entry_1/data_2"
_NXMX = "/entry/instrument/detector"
_AXES = "experiment_identifier:module_identifier"
_ALL_BITS = 0xFFFFFFFF
_SENSOR_METRES = {"JUNGFRAU": 320e-6, "DSSC-1M": 450e-6}  # silicon; the others have 500 µm
_QUICK_VALUES = 2**12

Objects = dict[str, NewObject]


def _made(shape: Shape, dtype: str, make: Callable[[Any], Any]) -> Array:
    """Return the values that a function gives for their flat indexes."""
    return Generated(shape, dtype, lambda *span: make(np.arange(*span)), _QUICK_VALUES)


def cxi_file(detector: Group) -> Content:
    """Return a file of all frames, with no copy. Making it reads no values."""

    def make() -> Any:
        frames = _frames_of(detector)
        objects = _cxi(detector, frames)
        if (geometry := detector.geometry) and geometry.lack:
            _warn(detector, geometry, geometry.lack, "modules.cxi lacks NXmx, which DIALS needs")
        elif geometry:
            objects |= _nxmx(detector, frames, _complete(detector, frames))
            with contextlib.suppress(BadData):  # modules.geom gives that error
                objects |= _like_the_maps(frames, geometry)
        return hdf5_file(detector.context.storage, f"{detector.name}.cxi", objects)

    made: Content = detector.context.cache.get(
        (detector.identity, ".cxi"), make, attrgetter("weight")
    )
    return made


def _by_frame(frames: DetectorFrames, key: Variable) -> Array:
    array = key.array()
    entries, *shape = array.shape
    return Window(array, 0, (entries * shape[0], *shape[1:])) if frames.cells else array


def _cxi(detector: Group, frames: DetectorFrames) -> Objects:
    """Return the objects of a CXI file, as EXtra-data writes them."""
    pixels, trains = _by_frame(frames, frames.pixels), frames.pixels.train_index
    count, modules = pixels.shape[:2]
    labels: dict[str, Array] = {
        "trainId": _made((count,), "<u8", lambda at: trains.locate(at // (frames.cells or 1))[0])
    }
    for name, key in frames.labels.items():
        shape = (count, modules) if name == "cellId" else (count,)
        if prod(key.spec.shape) == prod(shape):
            labels[name] = Window(key.array(), 0, shape)
    named = [array for array in labels.values() if len(array.shape) == 1]

    def identifiers(at: NDArray[np.int64]) -> list[str]:
        columns = (array.read_elements(at[0], at[-1] + 1).tolist() for array in named)
        return [":".join(map(str, numbers)) for numbers in zip(*columns, strict=True)]

    axes = {"axes": _AXES + (":data_gain:y:x" if len(pixels.shape) > 4 else ":y:x")}
    images = {"data": frames.pixels, "mask": frames.mask, "gain": frames.gain}
    return {
        "cxi_version": NewDataset([150]),
        **{f"entry_1/{name}": NewDataset(array) for name, array in labels.items()},
        "entry_1/experiment_identifier": NewDataset(_made((count,), "S42", identifiers)),
        "entry_1/data_1": NewLink(_CXI),
        _CXI: NewGroup({"name": detector.name.partition("/")[0]}),
        f"{_CXI}/experiment_identifier": NewLink("/entry_1/experiment_identifier"),
        f"{_CXI}/module_identifier": NewDataset(list(frames.modules)),
        **{
            f"{_CXI}/{name}": NewDataset(_by_frame(frames, key), axes)
            for name, key in images.items()
            if key
        },
    }


def _signal(frames: DetectorFrames, key: Variable) -> Array:
    """Return (frames, modules, rows, columns). Raw data has an axis more, with the signal first."""
    array = _by_frame(frames, key)
    if len(array.shape) == 4:
        return array
    entries, modules, _, rows, columns = map(range, array.shape)
    return Picked(array, [entries, modules, 0, rows, columns])


def _like_the_maps(frames: DetectorFrames, geometry: Geometry) -> Objects:
    """Return the data and its mask in the layout of the geometry's mask files, if it differs."""
    shape, (count, *ours) = frame_shape_of_maps(geometry), _by_frame(frames, frames.pixels).shape
    if shape is None or (len(shape), shape[0]) == (len(ours), ours[0]):
        return {}
    return {
        f"{_LIKE_THE_MAPS}/{name}": NewDataset(Window(_signal(frames, key), 0, (count, *shape)))
        for name, key in (("data", frames.pixels), ("mask", frames.mask))
    }


def _nxmx(detector: Group, frames: DetectorFrames, geometry: Geometry) -> Objects:
    """Return the objects of an NXmx entry.

    DIALS takes one mask for all frames. So each frame's bad pixels are given a value that it
    doesn't trust: NaN, or an integer above `saturation_value`.
    """
    assert geometry.photon_energy
    pixels, mask = _signal(frames, frames.pixels), _signal(frames, frames.mask)
    untrusted = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else np.nan
    data = NewDataset(Masked(pixels, mask, pixels.dtype, untrusted))
    is_missing, size = ~np.array(list(frames.modules.values())), prod(geometry.shape[1:])
    z, metres = f"{_NXMX}/transformations/z", {"units": "m"}

    def translation(length: float, vector: Any, **more: Any) -> NewDataset:
        return NewDataset(
            length, {**metres, "transformation_type": "translation", "vector": vector, **more}
        )

    def group(kind: str, **more: str) -> NewGroup:
        return NewGroup({"NX_class": f"NX{kind}", **more})

    objects: Objects = {
        "entry": group("entry"),
        "entry/definition": NewDataset("NXmx"),
        "entry/data": group("data", signal="data"),
        "entry/data/data": data,
        "entry/sample": group("sample"),
        "entry/sample/depends_on": NewDataset("."),
        "entry/instrument": group("instrument"),
        "entry/instrument/name": NewDataset(detector.name.partition("_")[0]),
        "entry/instrument/beam": group("beam"),
        "entry/instrument/beam/incident_wavelength": NewDataset(
            EV_METRES / geometry.photon_energy * 1e10, {"units": "angstrom"}
        ),
        _NXMX: group("detector"),
        f"{_NXMX}/description": NewDataset(geometry.kind),
        f"{_NXMX}/sensor_material": NewDataset("Si"),
        f"{_NXMX}/sensor_thickness": NewDataset(_SENSOR_METRES.get(geometry.kind, 500e-6), metres),
        f"{_NXMX}/pixel_mask": NewDataset(
            _made(geometry.shape, "<u4", lambda at: is_missing[at // size])
        ),
        f"{_NXMX}/transformations": group("transformations"),
        z: translation(geometry.distance or 0.0, [0.0, 0.0, 1.0], depends_on="."),
    }
    if pixels.dtype.kind in "iu":
        objects[f"{_NXMX}/saturation_value"] = NewDataset(untrusted - 1)
    for number, tile in enumerate(geometry.tiles):
        path = f"{_NXMX}/tile{number:03}"
        objects[path] = group("detector_module")
        objects[f"{path}/data_origin"] = NewDataset(tile.origin)
        objects[f"{path}/data_size"] = NewDataset((1, *tile.shape))
        for name, step in (("fast", tile.fast), ("slow", tile.slow)):
            objects[f"{path}/{name}_pixel_direction"] = translation(
                hypot(*step),
                np.divide(step, hypot(*step)),
                offset=tile.corner,
                offset_units="m",
                depends_on=z,
            )
    return objects


def crystfel_geometry(detector: Group) -> Content:
    """Return the geometry's own lines, but for those that tie it to the data."""
    frames = _frames_of(detector)
    geometry = _complete(detector, frames)
    if not any(each.key.startswith("adu_per_") for each in geometry.settings):
        cause = "it has neither adu_per_photon nor adu_per_eV; add one"
        _warn(detector, geometry, cause, "CrystFEL will refuse modules.geom")
    try:
        is_like_the_maps = bool(_like_the_maps(frames, geometry))
    except BadData as refusal:
        raise InputError(geometry.path, str(refusal)) from None
    if is_like_the_maps:
        group, theirs = _LIKE_THE_MAPS, with_frames_first(geometry.settings)
    else:
        is_raw = len(_by_frame(frames, frames.pixels).shape) > 4
        axes = ["0", "ss", "fs"] if is_raw else ["ss", "fs"]
        group, theirs = _CXI, restacked(geometry.settings, geometry.shape[1], axes)
    taken = masks_in_files(geometry.settings)
    free = min({*range(len(taken) + 1)} - taken)
    mask, good, bad = "mask", "mask_good", "mask_bad"  # which every version of CrystFEL knows
    if free:
        mask, good, bad = (f"mask{free}_{key}" for key in ("data", "goodbits", "badbits"))
    ours = {
        "data": f"{group}/data",
        mask: f"{group}/mask",
        good: "0x0",
        bad: f"{_ALL_BITS:#x}",
        "clen": f"{geometry.distance:.12g}",
        "photon_energy": f"{geometry.photon_energy:.12g}",
    }
    settings = [*(Setting("", key, value) for key, value in ours.items()), *theirs]
    return _text(map(str, settings))


def pyfai_geometry(detector: Group) -> Content:
    """Return the geometry of an assembled image, which lies at the mean distance of the tiles."""
    geometry = _complete(detector, _frames_of(detector))
    assert geometry.distance is not None and geometry.photon_energy
    (height, width), (row, column) = geometry.pixel, geometry.centre
    pixels = {"pixel1": height, "pixel2": width, "max_shape": geometry.image_shape}
    values = {
        "Distance": geometry.distance + fmean(tile.corner[2] for tile in geometry.tiles),
        "Poni1": row * height,
        "Poni2": column * width,
        **dict.fromkeys(["Rot1", "Rot2", "Rot3"], 0),
        "Wavelength": EV_METRES / geometry.photon_energy,
    }
    head = ["poni_version: 2", "Detector: Detector", f"Detector_config: {json.dumps(pixels)}"]
    return _text([*head, *(f"{name}: {value:.12g}" for name, value in values.items())])


def _complete(detector: Group, frames: DetectorFrames) -> Geometry:
    require_worker_thread()
    geometry, module = detector.geometry, frames.pixels.spec.shape[-2:]
    assert geometry
    if module != geometry.shape[1:]:
        cause = f"its modules are {geometry.shape[1:]}, and those of {detector.name} are {module}"
        raise InputError(geometry.path, f"{cause}; give the geometry of this detector")
    if geometry.lack:
        raise InputError(geometry.path, geometry.lack)
    if frames.mask.spec.shape != frames.pixels.spec.shape:
        cause = f"{frames.mask.label} has another shape than {frames.pixels.name}"
        raise InputError(detector.origin.files[0].path, cause)
    return geometry


def _warn(detector: Group, geometry: Geometry, cause: str, consequence: str) -> None:
    detector.context.problems.add(Problem(geometry.path, cause, consequence, is_warning=True))


def _text(lines: Iterable[str]) -> Content:
    return Literal("".join(f"{line}\n" for line in lines).encode())


def _frames_of(detector: Group) -> DetectorFrames:
    assert detector.detector_frames
    return detector.detector_frames()


def _is_detector(group: Group) -> bool:
    return group.detector_frames is not None


def _has_geometry(group: Group) -> bool:
    return _is_detector(group) and group.geometry is not None


def _origin_of(detector: Group) -> Origin:
    return detector.geometry.origin_with(detector.origin) if detector.geometry else detector.origin


_PLACED = "a whole detector with --geometry"
_of_detector = partial(Format, listed_with="detectors", origin_of=_origin_of)
FORMATS = (
    _of_detector(".cxi", Group, cxi_file, _is_detector, "a whole detector"),
    _of_detector(".geom", Group, crystfel_geometry, _has_geometry, _PLACED),
    _of_detector(".poni", Group, pyfai_geometry, _has_geometry, _PLACED),
)
