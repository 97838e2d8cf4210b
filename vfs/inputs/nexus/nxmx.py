"""The h5py jobs that read how a master file's frames were taken, by the rules of NXmx.

Where NXmx leaves room, or beamlines depart from it, they read a file as DIALS does.
"""

import contextlib
import re
from datetime import datetime

import numpy as np

from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Detector, Experiment, Floats
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.nexus.fields import Node, detector_of, first_field, first_number, first_remark
from vfs.inputs.nexus.pixels import MASTERS_FRAMES, bit_depth, channel_names, written_type
from vfs.inputs.nexus.transformations import (
    MAX_DISTANCE,
    angles,
    chain_from,
    chain_of_group,
    combined,
    direction_of,
    goniometer_axes,
    lengths,
    offset_of,
)
from vfs.storage.h5jobs import H5

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?")
_PLANCK_EV_METRES = 1.239841984e-6
_MAX_PIXEL_SIZE, _MAX_THICKNESS = 2e-3, 5e-3
_MAX_PERIOD = 1e6
# Seen from the sample, rows run to the right and follow each other downwards.
_USUAL_FAST, _USUAL_SLOW = (-1.0, 0.0, 0.0), (0.0, -1.0, 0.0)


def read_planned_frames(file: H5, policy: LinkPolicy) -> int:
    """Return how many frames the scan was to have, or 0 if the file doesn't say."""
    settings = detector_of(Node(file, policy, "/entry")) / "detectorSpecific"
    with contextlib.suppress(BadData):
        return int(
            (first_number(settings / "nimages") or 0) * (first_number(settings / "ntrigger") or 1)
        )
    return 0


def read_experiment(file: H5, policy: LinkPolicy, frames: ArraySpec) -> Experiment | None:
    """Return how the frames were taken, or None if the wavelength or the geometry is absent."""
    entry = Node(file, policy, "/entry")
    detector = detector_of(entry)
    sample = entry.group("sample", "NXsample")
    wavelengths = _wavelengths([detector / "..", sample], frames.shape[0])
    if wavelengths is None:
        return None
    modules = detector.groups("NXdetector_module")
    if len(modules) > 1:
        raise detector.fault(f"it has {len(modules)} modules, and a CBF header describes only one")
    module = modules[0] if modules else detector / "module"
    pixel_size = _pixel_size(detector, module)
    panels = _panels(detector, module, pixel_size) if pixel_size else None
    if pixel_size is None or panels is None:
        return None
    if len(frames.shape) == 4 and frames.shape[1] > 1 and not channel_names(entry, frames):
        raise BadData("a frame has several images, and /entry/data/channel doesn't name them")
    arm = first_field(detector / "transformations/two_theta", detector / "goniometer/two_theta")
    return Experiment(
        _describe(detector, pixel_size, frames),
        _start_time(detector / "detectorSpecific/data_collection_date", entry / "start_time"),
        wavelengths,
        panels,
        angles(arm) if arm else None,
        goniometer_axes(sample),
    )


def _length(most: float, *candidates: Node) -> float | None:
    field = first_field(*candidates)
    value = lengths(field, most).item(0) if field else np.nan
    return value if value > 0 else None


def _seconds(*candidates: Node) -> float | None:
    for field in candidates:
        value = first_number(field)
        if value and 0 < (seconds := value * (field.scale("time") or 1)) < _MAX_PERIOD:
            return seconds
    return None


def _start_time(*candidates: Node) -> datetime | None:
    """Return the time on the writer's clock, since a CBF header has no time zone."""
    for field in candidates:
        with contextlib.suppress(ValueError):
            if match := _TIME.match(first_remark(field)):
                return datetime.fromisoformat(match[0])
    return None


def _describe(detector: Node, pixel_size: tuple[float, float], frames: ArraySpec) -> Detector:
    name = first_remark(detector / "description") or "unknown"
    serial = first_remark(detector / "detector_number", detector / "serial_number")
    cutoff = "countrate_correction_count_cutoff"
    highest = first_number(
        detector / "saturation_value",
        detector / "detectorSpecific" / cutoff,
        detector / "detectorSpecific/detectorModule_000" / cutoff,
    )
    lowest = int(first_number(detector / "underload_value") or 0)
    if lowest < -2:  # -1 and -2 are marks, and some beamlines give one of them here
        cause = "it trusts negative counts, which in a CBF mark the pixels to leave out"
        raise (detector / "underload_value").fault(cause)
    return Detector(
        f"{name}, S/N {serial}" if serial else name,
        pixel_size,
        first_remark(detector / "sensor_material") or "Si",
        _length(_MAX_THICKNESS, detector / "sensor_thickness"),
        _seconds(detector / "count_time"),
        _seconds(detector / "frame_time", detector / "count_time"),
        max(lowest, 0),
        int(highest) if highest else None,
        bit_depth(detector, written_type(detector / MASTERS_FRAMES, frames)),
    )


def _wavelengths(holders: list[Node], frame_count: int) -> Floats | None:
    """Return one wavelength, or one for each frame. A spectrum counts by its mean energy."""
    beams = [holder.group("beam", "NXbeam") for holder in holders]
    field = first_field(*(beam / "incident_wavelength" for beam in beams))
    if field:
        values = field.numbers()
        values = values * (field.scale("length") or (1 if values.max() < 1e-6 else 1e-10))
    else:
        field = first_field(*(beam / "incident_energy" for beam in beams))
        if field is None:
            return None
        energies = field.numbers()
        scale = field.scale("energy") or (1e3 if energies.max() < 100 else 1)
        values = _PLANCK_EV_METRES / np.where(energies > 0, energies * scale, np.nan)
    if not (values > 0).any():
        return None
    if not (np.isfinite(values) & (values > 0)).all():
        raise field.fault("not all of its values are positive numbers")
    weights = first_field(*(field / f"../{field.name}_{end}" for end in ("weights", "weight")))
    if weights:
        shares = weights.numbers()
        if shares.shape[-1] != values.shape[-1] or not (shares.sum(-1) > 0).all():
            raise weights.fault("it doesn't fit the wavelengths")
        values = np.atleast_1d(shares.sum(-1) / (shares / values).sum(-1))
    if values.size > 1 and (values.ndim > 1 or values.size < frame_count):
        raise field.fault(f"it has {values.size} values for {frame_count} frames")
    return values.reshape(-1)


def _pixel_size(detector: Node, module: Node) -> tuple[float, float] | None:
    fast = _length(_MAX_PIXEL_SIZE, module / "fast_pixel_direction", detector / "x_pixel_size")
    slow = _length(_MAX_PIXEL_SIZE, module / "slow_pixel_direction", detector / "y_pixel_size")
    return (fast, slow) if fast and slow else None


def _panels(detector: Node, module: Node, pixel_size: tuple[float, float]) -> Floats | None:
    """Return the detector's corner and axes, for each frame or for all."""
    panels = _panels_of_module(detector, module)
    if panels is None:
        panels = _panels_of_geometry(detector / "geometry")
    if panels is None:
        panels = np.array([[(0, 0, 0), _USUAL_FAST, _USUAL_SLOW]], np.float64)
    corners, fast, slow = panels[:, 0], panels[:, 1], panels[:, 2]
    # Many masters leave the distance or the beam centre out of the transformations.
    if not corners.any():
        distance = _length(MAX_DISTANCE, detector / "detector_distance", detector / "distance")
        if distance is None:
            return None
        normals = np.cross(fast, slow)
        corners += distance * np.where(normals[:, 2:] < 0, -normals, normals)
    is_centred = np.abs(np.einsum("ni,nai->na", corners, panels[:, 1:])).max() < 1e-9
    if is_centred:
        x = _beam_centre(detector / "beam_center_x", pixel_size[0])
        y = _beam_centre(detector / "beam_center_y", pixel_size[1])
        if x is not None and y is not None:
            corners -= x * fast + y * slow
        elif not module:
            return None
    # A detector that faces the beam from upstream is a mistake of sign in the file.
    is_upstream = (np.abs(np.cross(fast, slow)[:, 2]) > 0.99) & (corners[:, 2] < 0)
    corners[is_upstream, 2] *= -1
    if not np.isfinite(panels).all() or np.abs((fast * slow).sum(1)).max() > 1e-3:
        raise detector.fault("its transformations give no position with rows across columns")
    return panels


def _beam_centre(field: Node, pixel_size: float) -> float | None:
    """Return one coordinate of the beam centre in metres. With no units, it is in pixels."""
    value = first_number(field)
    if value is None:
        return None
    if field.label("units").lower().startswith(("pix", "px")):
        return value * pixel_size
    return value * (field.scale("length") or pixel_size)


def _panels_of_module(detector: Node, module: Node) -> Floats | None:
    fast, slow = module / "fast_pixel_direction", module / "slow_pixel_direction"
    if not (fast.is_field and slow.is_field):
        return None
    chain = chain_from(fast, fast.label("depends_on"))
    placed = combined(chain)
    turns = placed[:, :3, :3]
    corners = placed[:, :3, 3] + turns @ offset_of(fast)
    if not chain:  # DECTRIS gives the axes as they lie in the lab, and the position elsewhere
        offset = module / "module_offset"
        if offset.is_field:
            chain = chain_from(offset, offset.label("depends_on"))
        elif not corners.any():
            chain = chain_of_group(detector)
        corners = corners + combined(chain)[:, :3, 3]
    axes = turns @ direction_of(fast), turns @ direction_of(slow)
    return np.stack(np.broadcast_arrays(corners, *axes), axis=1)


def _panels_of_geometry(geometry: Node) -> Floats | None:
    """Read the `NXgeometry` of an older Eiger master, whose z points at the source."""
    orientation, translation = geometry / "orientation/value", geometry / "translation/distances"
    if not (orientation.is_field and translation.is_field):
        return None
    values = np.append(lengths(translation, MAX_DISTANCE), orientation.numbers())
    if len(values) != 9 or not values[3:].any():
        return None
    panels: Floats = values.reshape(1, 3, 3) * (1, 1, -1)
    return panels
