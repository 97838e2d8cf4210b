"""How a detector took its images: the beam, the detector's place, the goniometer and the mask.

Lengths are in metres, times in seconds and angles in degrees. Vectors are in NeXus's frame: z runs
along the beam and y points up.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = tuple[float, float, float]
Floats = NDArray[np.float64]


class PixelMask(NamedTuple):
    """The pixels of an image that hold no count, as ascending flat indexes."""

    gaps: NDArray[np.int32]  # between modules
    bad: NDArray[np.int32]  # all others


class Detector(NamedTuple):
    """The properties of a detector that stay the same throughout a series of images."""

    name: str
    pixel_size: tuple[float, float]  # along the fast axis, and the slow one
    sensor: str
    sensor_thickness: float | None
    exposure_time: float | None
    period: float | None
    lowest_count: int  # that can be trusted
    highest_count: int | None
    bit_depth: int  # of an image as the detector wrote it, whose highest value is a mark


class Panel(NamedTuple):
    """The position and orientation of a flat detector."""

    corner: Vector  # the outer corner of its first pixel
    fast: Vector  # of length 1
    slow: Vector


class Rotation(NamedTuple):
    """One axis of the goniometer during one image."""

    name: str
    vector: Vector | None  # None if the file doesn't give it
    start: float
    width: float


class Exposure(NamedTuple):
    """The settings with which one image was taken."""

    detector: Detector
    mask: PixelMask | None
    time: datetime | None
    wavelength: float
    panel: Panel
    two_theta: float | None  # None if the file has no such axis
    rotations: tuple[Rotation, ...]  # from the floor to the crystal


class Axis(NamedTuple):
    """One axis of the goniometer through a series of images."""

    name: str
    vector: Vector | None
    starts: Floats
    widths: Floats  # as many as `starts`

    def during(self, frame: int) -> Rotation:
        """Return the rotation during a frame. Past the last angle, it goes on at the same pace."""
        known = min(frame, len(self.starts) - 1)
        width = self.widths.item(known)
        start = self.starts.item(known) + (frame - known) * width
        return Rotation(self.name, self.vector, start, width)


class Experiment(NamedTuple):
    """The settings of a series of images. An array has a row for each frame, or one for all."""

    detector: Detector
    start_time: datetime | None
    wavelengths: Floats
    panels: Floats  # each row is a corner, a fast axis and a slow axis
    two_thetas: Floats | None
    axes: tuple[Axis, ...]

    def exposure(self, frame: int, mask: PixelMask | None) -> Exposure:
        time = self.start_time
        if time and self.detector.period:
            time += timedelta(seconds=frame * self.detector.period)
        return Exposure(
            self.detector,
            mask,
            time,
            _row(self.wavelengths, frame),
            Panel(*map(tuple, _row(self.panels, frame))),
            None if self.two_thetas is None else _row(self.two_thetas, frame),
            tuple(axis.during(frame) for axis in self.axes),
        )


def _row(values: Floats, frame: int) -> Any:
    return values[min(frame, len(values) - 1)].tolist()
