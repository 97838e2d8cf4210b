"""The record of how a detector took an image."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Exposure(NamedTuple):
    """How a detector took one image, in metres, seconds and degrees."""

    detector: str
    time: str
    pixel_size: tuple[float, float]  # along the fast axis, and the slow one
    wavelength: float
    distance: float
    beam_centre: tuple[float, float]  # in pixels
    sensor: str
    sensor_thickness: float | None
    exposure_time: float | None
    period: float | None
    count_cutoff: float | None
    start_angle: float | None
    angle_increment: float | None
    gaps: NDArray[np.intp]  # flat indexes of pixels
    bad_pixels: NDArray[np.intp]
