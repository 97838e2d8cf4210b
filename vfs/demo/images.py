"""The images that the demo's detectors and camera record. Lengths are in pixels."""

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]

# The first reflections of a face-centred cubic powder: h² + k² + l², and relative strength.
_RINGS = ((3, 1.0), (4, 0.5), (8, 0.35), (11, 0.4), (12, 0.12), (16, 0.08), (19, 0.2), (20, 0.18))


class Diffraction:
    """A diffraction pattern with a powder's rings, one crystal's Bragg spots, and a beam stop."""

    def __init__(self, shape: tuple[int, int], centre: tuple[float, float], spacing: float) -> None:
        rows, columns = np.indices(shape, dtype="f4")
        self._y, self._x = rows - centre[0], columns - centre[1]
        self._spacing = spacing
        radius = np.hypot(self._y, self._x)
        self._envelope = np.exp(-radius / (3 * spacing))
        self._lit = radius > 0.3 * spacing
        self._rings = 0.6 * self._envelope**2
        for order, strength in _RINGS:
            self._rings += 18 * strength * np.exp(-(((radius - spacing * order**0.5) / 2.0) ** 2))

    def photons(self, degrees: float) -> Image:
        """Return the mean photon counts with the crystal turned about the beam by `degrees`."""
        cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
        u = (cos * self._x + sin * self._y) / self._spacing
        v = (cos * self._y - sin * self._x) / self._spacing
        squared_distance = ((u - np.rint(u)) ** 2 + (v - np.rint(v)) ** 2) * self._spacing**2
        spots = 60 * self._envelope * np.exp(-np.minimum(squared_distance / 5, 30))
        return np.asarray((self._rings + spots) * self._lit, "f4")


def microscope_view(shape: tuple[int, int], offset: float) -> Image:
    """Return a backlit sample on its pin, `offset` right of the centre, in values from 0 to 1."""
    rows, columns = np.indices(shape, dtype="f4")
    y, x = rows - shape[0] / 2, columns - shape[1] / 2
    light = np.exp(-(x**2 + y**2) / (0.5 * shape[1] ** 2))
    sample = abs(x - offset) + abs(y) < 14
    pin = (abs(x - offset) < 3) & (y > 0)
    return np.asarray(light * np.where(sample, 0.35, np.where(pin, 0.1, 1)), "f4")
