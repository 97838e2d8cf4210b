"""The text in a CBF that says how its image was taken.

Every image gets the short header that PILATUS detectors introduced. Its readers assume a detector
that faces the beam squarely, and a crystal that turns about the horizontal. Where that isn't so,
imgCIF's tables follow, which give each axis as a vector.
"""

import math
import re
from datetime import datetime

from vfs.base.errors import BadData
from vfs.detectors.exposure import Detector, Exposure, Panel, Rotation, Vector

_SENSORS = {"si": "Silicon", "silicon": "Silicon", "cdte": "CdTe", "gaas": "GaAs"}
_NAMED_AXES = ("omega", "kappa", "chi", "phi")
_LARGEST_COUNT = 2**31 - 1
# What readers of the short header assume, in NeXus's frame.
_USUAL_FAST = _USUAL_SPINDLE = (-1.0, 0.0, 0.0)
_USUAL_SLOW = (0.0, -1.0, 0.0)
_SAME_DIRECTION = 1e-6
_NO_TIME = datetime(1970, 1, 1)  # CBFlib refuses a frame with no date


def count_cutoff(detector: Detector) -> int:
    """Return the highest count that can be trusted. A larger one must still fit 32 bits."""
    return min(detector.highest_count or 2**detector.bit_depth - 2, _LARGEST_COUNT - 1)


def header_lines(exposure: Exposure, height: int, width: int) -> list[str]:
    """Return the lines before the image's own. Raises `BadData` if none can tell the truth."""
    rotations = exposure.rotations or (Rotation("omega", None, 0, 0),)
    turning = [each for each in rotations if each.width]
    if len(turning) > 1:
        names = " and ".join(each.name for each in turning)
        raise BadData(f"{names} turn at once, and a CBF header has one axis of rotation")
    scan = turning[0] if turning else rotations[0]
    short = [
        "_array_data.header_contents",
        ";",
        *(f"# {line}" for line in _short_header(exposure, scan)),
        ";",
        "",
    ]
    if _is_usual(exposure, scan):
        return ['_array_data.header_convention "PILATUS_1.2"', *short]
    return [
        *_tables(exposure, rotations, scan, height, width),
        "_array_data.array_id IMAGE",
        "_array_data.binary_id 1",
        # With both on one line, DIALS would insist on the modules of a PILATUS.
        "_array_data.header_convention",
        '"PILATUS_1.2"',
        *short,
    ]


def _is_usual(exposure: Exposure, scan: Rotation) -> bool:
    """Return whether the assumptions of the short header's readers hold."""
    pairs = [
        (exposure.panel.fast, _USUAL_FAST),
        (exposure.panel.slow, _USUAL_SLOW),
        (scan.vector or _USUAL_SPINDLE, _USUAL_SPINDLE),
    ]
    others = [each for each in exposure.rotations if each is not scan and each.vector]
    return (
        all(math.dist(*pair) < _SAME_DIRECTION for pair in pairs)
        and all(abs(math.remainder(each.start, 360)) < 1e-3 for each in others)
        and scan.width >= 0
        and exposure.detector.lowest_count == 0
    )


def _one_line(text: str) -> str:
    return re.sub(r"[^ -~]", "?", text[:200])


def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _normal(panel: Panel) -> Vector:
    """Return the detector's normal that points away from the sample."""
    (a, b, c), (x, y, z) = panel.fast, panel.slow
    normal = b * z - c * y, c * x - a * z, a * y - b * x
    return normal if _dot(normal, panel.corner) > 0 else (-normal[0], -normal[1], -normal[2])


def _short_header(exposure: Exposure, scan: Rotation) -> list[str]:
    """Return the PILATUS header. Its distance and `Beam_xy` are of the point nearest the sample."""
    detector, panel = exposure.detector, exposure.panel
    x_size, y_size = detector.pixel_size
    x, y = -_dot(panel.corner, panel.fast) / x_size, -_dot(panel.corner, panel.slow) / y_size
    normal = _normal(panel)
    two_theta = exposure.two_theta or math.degrees(math.atan2(math.hypot(*normal[:2]), normal[2]))
    lines = [f"Detector: {_one_line(detector.name)}"]
    if exposure.time:
        lines.append(exposure.time.isoformat(timespec="milliseconds"))
    lines.append(f"Pixel_size {x_size * 1e6:.6g}e-6 m x {y_size * 1e6:.6g}e-6 m")
    if detector.sensor_thickness:
        sensor = _SENSORS.get(detector.sensor.lower(), re.sub(r"\W", "_", detector.sensor[:40]))
        lines.append(f"{_one_line(sensor)} sensor, thickness {detector.sensor_thickness:.6f} m")
    if detector.exposure_time:
        lines.append(f"Exposure_time {detector.exposure_time:.7f} s")
    lines += [
        f"Exposure_period {detector.period or 0:.7f} s",
        f"Count_cutoff {count_cutoff(detector)} counts",
        f"Wavelength {exposure.wavelength * 1e10:.6f} A",
        f"Detector_distance {_dot(panel.corner, normal):.6f} m",
        f"Beam_xy ({x:z.3f}, {y:z.3f}) pixels",
        f"Start_angle {scan.start:z.6f} deg.",
        f"Angle_increment {scan.width:z.6f} deg.",
        f"Detector_2theta {two_theta:z.6f} deg.",
    ]
    for name, _, start, width in exposure.rotations:
        if name.lower() in _NAMED_AXES:
            lines.append(f"{name.capitalize()} {start:z.6f} deg.")
            lines.append(f"{name.capitalize()}_increment {width:z.6f} deg.")
    lines.append(f"Oscillation_axis {_axis_id(scan)}")
    return lines


def _axis_id(rotation: Rotation) -> str:
    return re.sub(r"[^A-Z0-9]", "_", rotation.name[:60].upper()).strip("_") or "AXIS"


def _in_imgcif(vector: Vector, scale: float = 1) -> str:
    """Format a vector in imgCIF's frame, whose z points at the source and whose y points up."""
    x, y, z = (scale * each for each in vector)
    return f"{-x:z.9f} {y:z.9f} {-z:z.9f}"


def _table(category: str, columns: str, *rows: str) -> list[str]:
    return ["loop_", *(f"_{category}.{column}" for column in columns.split()), *rows, ""]


def _tables(
    exposure: Exposure, rotations: tuple[Rotation, ...], scan: Rotation, height: int, width: int
) -> list[str]:
    """Return imgCIF's description of the experiment, in millimetres."""
    detector, panel = exposure.detector, exposure.panel
    x_size, y_size = (1e3 * size for size in detector.pixel_size)
    placed = [each for each in rotations if each.vector or each is scan]
    ids = [f"GONIOMETER_{_axis_id(each)}" for each in placed]
    axes = [
        f"{name} rotation goniometer {below} {_in_imgcif(each.vector or _USUAL_SPINDLE)} . . ."
        for name, below, each in zip(ids, [".", *ids], placed, strict=False)
    ]
    settings = [
        f"{name} {each.start:z.6f} {each.width:z.6f} 0 0"
        for name, each in zip(ids, placed, strict=True)
    ]
    settings.append(f"Z 0 0 {1e3 * panel.corner[2]:z.6f} 0")
    offset = _in_imgcif((*panel.corner[:2], 0), 1e3)
    time = (exposure.time or _NO_TIME).isoformat(timespec="milliseconds")
    period = f"{detector.period or 0:.7f}"
    return [
        "_diffrn.id RUN",
        "",
        *_table("diffrn_source", "diffrn_id source", "RUN ?"),
        *_table("diffrn_radiation", "diffrn_id wavelength_id", "RUN BEAM"),
        *_table(
            "diffrn_radiation_wavelength",
            "id wavelength wt",
            f"BEAM {exposure.wavelength * 1e10:.6f} 1",
        ),
        *_table("diffrn_detector", "diffrn_id id number_of_axes", "RUN DETECTOR 1"),
        *_table("diffrn_detector_axis", "detector_id axis_id", "DETECTOR Z"),
        *_table("diffrn_detector_element", "id detector_id", "PANEL DETECTOR"),
        *_table(
            "diffrn_data_frame", "id detector_element_id array_id binary_id", "FRAME PANEL IMAGE 1"
        ),
        *_table("diffrn_measurement", "diffrn_id id number_of_axes", f"RUN GONIOMETER {len(ids)}"),
        *_table(
            "diffrn_measurement_axis",
            "measurement_id axis_id",
            # DIALS pairs a still's angle, which CBFlib takes from the first, with the innermost.
            *(f"GONIOMETER {name}" for name in reversed(ids)),
        ),
        *_table("diffrn_scan", "id frame_id_start frame_id_end frames", "SCAN FRAME FRAME 1"),
        *_table(
            "diffrn_scan_axis",
            "scan_id axis_id angle_start angle_increment displacement_start displacement_increment",
            *(f"SCAN {setting}" for setting in settings),
        ),
        *_table(
            "diffrn_scan_frame",
            "frame_id frame_number integration_time scan_id date",
            f"FRAME 1 {period} SCAN {time}",
        ),
        *_table(
            "diffrn_scan_frame_axis",
            "frame_id axis_id angle angle_increment displacement displacement_increment",
            *(f"FRAME {setting}" for setting in settings),
        ),
        *_table(
            "axis",
            "id type equipment depends_on vector[1] vector[2] vector[3] "
            "offset[1] offset[2] offset[3]",
            *axes,
            "SOURCE general source . 0 0 1 . . .",
            "Z translation detector . 0 0 -1 0 0 0",
            f"FAST translation detector Z {_in_imgcif(panel.fast)} {offset}",
            f"SLOW translation detector FAST {_in_imgcif(panel.slow)} 0 0 0",
        ),
        *_table(
            "array_structure_list",
            "array_id index dimension precedence direction axis_set_id",
            f"IMAGE 1 {width} 1 increasing FAST",
            f"IMAGE 2 {height} 2 increasing SLOW",
        ),
        *_table(
            "array_structure_list_axis",
            "axis_set_id axis_id displacement displacement_increment",
            f"FAST FAST 0 {x_size:.9g}",
            f"SLOW SLOW 0 {y_size:.9g}",
        ),
        *_table(
            "array_intensities",
            "array_id binary_id linearity gain underload overload undefined_value",
            f"IMAGE 1 linear 1 {detector.lowest_count} {count_cutoff(detector) + 1} -1",
        ),
    ]
