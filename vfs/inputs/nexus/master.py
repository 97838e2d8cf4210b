"""A NeXus master file, as Eiger detectors write it: its frames as one series, and the geometry."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.joined import Joined
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure
from vfs.model import Group, PlainVariable, Scope, Seams, Variable
from vfs.storage.input_file import Origin

FRAMES_PATH = "/entry/data/data"

_PART_NAME = re.compile(r"data_[0-9]{6}")
_DETECTOR = "entry/instrument/detector"
_GAP_BIT = 1
_MAX_VALUES = 2**25  # of a mask, or of a scan's angles
# In metres, seconds and degrees.
_UNITS = {
    "m": 1,
    "cm": 1e-2,
    "mm": 1e-3,
    "um": 1e-6,
    "µm": 1e-6,
    "μm": 1e-6,
    "micron": 1e-6,
    "nm": 1e-9,
    "angstrom": 1e-10,
    "a": 1e-10,
    "å": 1e-10,
    "s": 1,
    "sec": 1,
    "second": 1,
    "ms": 1e-3,
    "us": 1e-6,
    "deg": 1,
    "degree": 1,
    "rad": 180 / np.pi,
    "radian": 180 / np.pi,
    "pixel": 1,
    "count": 1,
}

# Each `data_NNNNNN` of a master, or why it can't be read.
Parts = Mapping[str, Variable | InputError]


def is_part_name(name: str) -> bool:
    return _PART_NAME.fullmatch(name) is not None


class FrameSeries(PlainVariable):
    """The frames of a master's data files, end to end. Those of a missing file give its error."""

    def __init__(self, top: Group, parts: Parts) -> None:
        self._top = top
        self._parts = [parts[name] for name in sorted(parts)]
        present = [part for part in self._parts if isinstance(part, Variable)]
        spec = present[0].spec
        self._fault = _misfit(top.origin.files[0].path, parts)
        self._counts = [0] if self._fault else self._count_frames()
        origin = Origin.of(dict.fromkeys(file for part in present for file in part.origin.files))
        spec = spec._replace(shape=(sum(self._counts), *spec.shape[1:]))
        spec = present[0].spec if self._fault else spec
        recipe = FRAMES_PATH, tuple(self._counts)
        super().__init__(Scope.DATASET, spec, self._join, origin, recipe, top.cache)
        self.exposure = partial(exposure_in, top, spec)

    def seams(self) -> Seams:
        origins = [getattr(part, "origin", self._top.origin) for part in self._parts]
        return Seams([0, *np.cumsum(self._counts).tolist()], origins)

    def _count_frames(self) -> list[int]:
        """Every file but the last is equally long, which tells what a missing one would hold."""
        counts = [each.spec.shape[0] if isinstance(each, Variable) else -1 for each in self._parts]
        if -1 not in counts:
            return counts
        usual = set(counts[:-1]) - {-1}
        if len(usual) != 1:
            self._fault = next(each for each in self._parts if isinstance(each, InputError))
            return [0]
        full, is_last_missing = usual.pop(), counts[-1] < 0
        counts = [full if count < 0 else count for count in counts]
        if is_last_missing:
            planned = _number(self._top, f"{_DETECTOR}/detectorSpecific/nimages") or 0
            planned *= _number(self._top, f"{_DETECTOR}/detectorSpecific/ntrigger") or 1
            if 0 < (left := int(planned) - sum(counts[:-1])) < full:
                counts[-1] = left
        return counts

    def _join(self) -> Array:
        if self._fault:
            raise self._fault.copy()

        def part(number: int) -> Array:
            if isinstance(found := self._parts[number], InputError):
                raise found.copy()
            return found.array()

        counts, (shape, dtype, _) = np.array(self._counts), self.spec
        return Joined(part, np.arange(len(counts)), np.zeros_like(counts), counts, shape[1:], dtype)


def _misfit(master: str, parts: Parts) -> InputError | None:
    """Why the parts make no series, if they don't."""
    kinds = set()
    for number, name in enumerate(sorted(parts), 1):
        if isinstance(part := parts[name], Variable):
            shape, dtype, is_text = part.spec
            kinds.add((shape[1:], dtype))
            if len(shape) != 3 or is_text or len(kinds) > 1:
                return InputError(
                    master, f"{name} holds {dtype} {shape}, which doesn't fit a series"
                )
        if name != f"data_{number:06}":
            return InputError(master, f"it has {name} but no data_{number:06}, so no one series")
    return None


def exposure_in(top: Group, frames: ArraySpec, frame: int) -> Exposure | None:
    """None where the file lacks the wavelength, distance, beam centre or size of a pixel."""
    exposure, angles = top.cache.get(
        (top.identity, "exposure"),
        partial(_read_exposure, top, prod(frames.shape[1:])),
        lambda found: 2000 + found[1].nbytes + (2 * found[0].bad_pixels.nbytes if found[0] else 0),
        pinned=True,
    )
    if exposure and frame < len(angles):
        return exposure._replace(start_angle=angles.item(frame))
    if exposure and len(angles) and exposure.angle_increment is not None:
        return exposure._replace(start_angle=angles.item(0) + frame * exposure.angle_increment)
    return exposure


def _read_exposure(top: Group, pixels: int) -> tuple[Exposure | None, NDArray[Any]]:
    """What all frames share, and the angle of each."""

    def detector(*names: str) -> float | None:
        return _number(top, *(f"{_DETECTOR}/{name}" for name in names))

    def text(name: str) -> str:
        values = _values(top, f"{_DETECTOR}/{name}", kinds="S")
        return values.item(0).decode(errors="replace").strip() if len(values) else ""

    beams = (f"entry/{place}/beam/incident_wavelength" for place in ("instrument", "sample"))
    wavelength, distance = _number(top, *beams), detector("detector_distance", "distance")
    width, height = detector("x_pixel_size"), detector("y_pixel_size")
    x, y = detector("beam_center_x"), detector("beam_center_y")
    if not (wavelength and distance and width and height) or x is None or y is None:
        return None, np.zeros(0)
    if _units(top, f"{_DETECTOR}/beam_center_x") not in ("", "pixel"):
        x, y = x / width, y / height
    stages = ("entry/sample/goniometer", "entry/sample/transformations")
    angles = _values(top, *(f"{stage}/omega" for stage in stages))
    increment = _number(top, *(f"{stage}/omega_range_average" for stage in stages))
    if increment is None and len(angles) > 1:
        increment = angles.item(1) - angles.item(0)
    mask = _values(top, f"{_DETECTOR}/pixel_mask", f"{_DETECTOR}/detectorSpecific/pixel_mask")
    mask = mask.astype(np.int64) if len(mask) == pixels else np.zeros(0, np.int64)
    exposure = Exposure(
        ", S/N ".join(filter(None, [text("description") or "unknown", text("detector_number")])),
        text("detectorSpecific/data_collection_date")[:23],
        (width, height),
        wavelength,
        distance,
        (x, y),
        text("sensor_material") or "Si",
        detector("sensor_thickness"),
        detector("count_time"),
        detector("frame_time", "count_time"),
        detector("saturation_value", "detectorSpecific/countrate_correction_count_cutoff"),
        None,
        increment,
        np.flatnonzero(mask & _GAP_BIT),
        np.flatnonzero(mask),
    )
    return exposure, angles


def _find(top: Group, path: str) -> Variable | None:
    here: object = top
    for name in path.split("/"):
        here = here.members().get(name) if isinstance(here, Group) else None
    return here if isinstance(here, Variable) else None


def _units(top: Group, path: str) -> str:
    found = _find(top, path)
    describe: Callable[[], Any] | None = found.describe if found else None
    units = describe()["attributes"].get("units", "") if describe else ""
    units = str(units[0] if isinstance(units, list) and units else units).strip().lower()
    return units if units in _UNITS else units.removesuffix("s")


def _values(top: Group, *paths: str, kinds: str = "iuf") -> NDArray[Any]:
    """Flat, from the first of the paths that has some, and in our units where it names its own."""
    for path in paths:
        found = _find(top, path)
        if found and found.spec.dtype.kind in kinds and 0 < found.array().size <= _MAX_VALUES:
            values, units = found.array().read_all().reshape(-1), _units(top, path)
            if kinds == "S" or not units:
                return values
            if units not in _UNITS:
                raise InputError(top.origin.files[0].path, f"/{path} is in unknown units, {units}")
            return values if _UNITS[units] == 1 else values.astype(float) * _UNITS[units]
    return np.zeros(0)


def _number(top: Group, *paths: str) -> float | None:
    values = _values(top, *paths)
    return float(values[0]) if len(values) and np.isfinite(values[0]) else None
