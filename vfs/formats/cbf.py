"""The crystallographic binary format, as detectors write it: a text header and one packed image."""

import base64
import hashlib
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content
from vfs.detectors.exposure import Exposure
from vfs.formats.content import Rendered
from vfs.formats.format import Format, image_shape
from vfs.model import Variable

_MAX_PIXELS = 2**25  # twice the largest detector's; an image is packed in one piece
_PIXELS_AT_ONCE = 2**16  # so that the temporaries stay in the CPU's cache
_BOUNDARY = "--CIF-BINARY-FORMAT-SECTION--"
_START_OF_DATA = b"\x0c\x1a\x04\xd5"
_PADDING = 4095  # XDS reads past the end of the data
_GAP, _BAD_PIXEL = -1, -2
_SENSORS = {"si": "Silicon", "cdte": "CdTe", "gaas": "GaAs"}


def _packed(steps: NDArray[Any]) -> bytes:
    """Each step in 1, 2, 4 or 8 bytes, after the lowest number of each narrower width."""
    first_bytes = steps.astype(np.int8)
    wide = np.flatnonzero((steps < -127) | (steps > 127))
    first_bytes[wide] = -128
    values, sizes = steps[wide], np.abs(steps[wide]).view(np.uint64)
    rest = np.zeros(len(wide), "<i2,<i4,<i8")
    rest["f0"] = np.where(sizes < 2**15, values, -(2**15))
    rest["f1"] = np.where(sizes < 2**31, values, -(2**31))
    rest["f2"] = values
    lengths = 2 + 4 * (sizes >= 2**15) + 8 * (sizes >= 2**31)
    used = rest.view(np.int8).reshape(-1, 14)[np.arange(14) < lengths[:, None]]
    return np.insert(first_bytes, np.repeat(wide + 1, lengths), used).tobytes()


def _byte_offsets(pixels: NDArray[Any]) -> bytes:
    pieces = []
    for start in range(0, len(pixels), _PIXELS_AT_ONCE):
        before = pixels.item(start - 1) if start else 0
        steps = np.diff(pixels[start : start + _PIXELS_AT_ONCE].astype(np.int64), prepend=before)
        if pixels.dtype.kind == "i":  # readers of int32 let sums wrap, and few take wider steps
            steps = steps.astype(np.int32).astype(np.int64)
        pieces.append(_packed(steps))
    return b"".join(pieces)


def _as_detector_counts(pixels: NDArray[Any], exposure: Exposure) -> NDArray[np.int32]:
    """Programs that read a detector's header take negative counts for pixels to leave out."""
    counts = pixels.astype(np.int32)
    if pixels.dtype.kind == "u" and pixels.itemsize > 1:
        counts[pixels >= min(np.iinfo(pixels.dtype).max, 2**31)] = _GAP
    counts[exposure.bad_pixels] = _BAD_PIXEL
    counts[exposure.gaps] = _GAP
    return counts


def _one_line(text: str) -> str:
    return "".join(c if c.isascii() and c.isprintable() else "?" for c in text[:200])


def _detector_lines(exposure: Exposure) -> list[str]:
    """In the words of the PILATUS header, which the other detectors' follow."""
    x, y = exposure.pixel_size
    sensor = _SENSORS.get(exposure.sensor.lower(), _one_line(exposure.sensor))
    optional = [
        (f"{sensor} sensor, thickness", exposure.sensor_thickness, "{:.6f} m"),
        ("Exposure_time", exposure.exposure_time, "{:.7f} s"),
        ("Exposure_period", exposure.period, "{:.7f} s"),
        ("Count_cutoff", exposure.count_cutoff, "{:.0f} counts"),
        ("Start_angle", exposure.start_angle, "{:.6f} deg."),
        ("Angle_increment", exposure.angle_increment, "{:.6f} deg."),
    ]
    lines = [
        f"Detector: {_one_line(exposure.detector)}",
        *([_one_line(exposure.time)] if exposure.time else []),
        f"Pixel_size {x * 1e6:.6g}e-6 m x {y * 1e6:.6g}e-6 m",
        f"Wavelength {exposure.wavelength * 1e10:.6f} A",
        f"Detector_distance {exposure.distance:.6f} m",
        "Beam_xy ({:.3f}, {:.3f}) pixels".format(*exposure.beam_centre),
        *(f"{name} {form.format(value)}" for name, value, form in optional if value is not None),
    ]
    return [
        '_array_data.header_convention "PILATUS_1.2"',
        "_array_data.header_contents",
        ";",
        *(f"# {line}" for line in lines),
        ";",
        "",
    ]


def _render(variable: Variable, _block: int) -> bytes:
    height, width = image_shape(variable) or (0, 0)
    pixels = variable.array().read_all().reshape(-1)
    exposure = variable.exposure(0) if variable.exposure else None
    if exposure:
        pixels = _as_detector_counts(pixels, exposure)
    data = _byte_offsets(pixels)
    sign = "signed" if pixels.dtype.kind == "i" else "unsigned"
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    lines = [
        "###CBF: VERSION 1.5, written by runfs",
        "",
        "data_image",
        "",
        *(_detector_lines(exposure) if exposure else ()),
        "_array_data.data",
        ";",
        _BOUNDARY,
        "Content-Type: application/octet-stream;",
        '     conversions="x-CBF_BYTE_OFFSET"',
        "Content-Transfer-Encoding: BINARY",
        f"X-Binary-Size: {len(data)}",
        "X-Binary-ID: 1",
        f'X-Binary-Element-Type: "{sign} {8 * pixels.itemsize}-bit integer"',
        "X-Binary-Element-Byte-Order: LITTLE_ENDIAN",
        f"Content-MD5: {base64.b64encode(digest).decode()}",
        f"X-Binary-Number-of-Elements: {len(pixels)}",
        f"X-Binary-Size-Fastest-Dimension: {width}",
        f"X-Binary-Size-Second-Dimension: {height}",
        f"X-Binary-Size-Padding: {_PADDING}",
        "",
        "",
    ]
    end = f"\r\n{_BOUNDARY}--\r\n;\r\n\r\n".encode()
    return b"".join(["\r\n".join(lines).encode(), _START_OF_DATA, data, bytes(_PADDING), end])


def _accepts(variable: Variable) -> bool:
    shape, dtype, _ = variable.spec
    image = image_shape(variable)
    is_one_image = image is not None and prod(shape) == prod(image) <= _MAX_PIXELS
    return is_one_image and dtype.kind in "iu" and dtype.itemsize <= 4


def _build(variable: Variable) -> Content:
    return Rendered(variable.cache, 1, partial(_render, variable), key=(variable.identity, "cbf"))


CBF = Format(
    "cbf",
    _build,
    _accepts,
    is_arithmetic=lambda variable: False,
    holds="one image of integers of up to 32 bits, such as .frames/00000001.cbf",
    is_recent=True,
)
