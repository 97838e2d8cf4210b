"""Values that depend on their position and compress as measured ones do."""

import functools
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["adu", "photons", "sparse", "energies", "density"]

SHAPES: dict[Kind, tuple[int, int]] = {
    "adu": (512, 256),
    "photons": (512, 128),
    "sparse": (512, 128),
    "energies": (512, 128),
    "density": (1024, 1024),
}
PHOTONS_PER_PIXEL: dict[Kind, float] = {"photons": 2, "sparse": 0.05}  # stored compressed
_WINDOWS = 1_000_003  # prime, so that this many images all differ
_STEP = 104_729


def image(kind: Kind, number: int) -> NDArray[Any]:
    """Return a window on one stretch of noise, which is far quicker than drawing each image."""
    rows, columns = SHAPES[kind]
    start = number * _STEP % _WINDOWS
    return _noise(kind)[start : start + rows * columns].reshape(rows, columns)


def images(kind: Kind, first: int, count: int) -> NDArray[Any]:
    return np.stack([image(kind, number) for number in range(first, first + count)])


def readings(series: int, train_ids: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return one value a train, which needs all of a float64's digits."""
    return np.asarray(series + np.sqrt(train_ids % 1_000_003 + 0.5))


@functools.cache
def _noise(kind: Kind) -> NDArray[Any]:
    random = np.random.default_rng(0)
    size = _WINDOWS + SHAPES[kind][0] * SHAPES[kind][1]
    if kind == "adu":
        return random.normal(5000, 40, size).astype("u2")
    if kind in PHOTONS_PER_PIXEL:
        return random.poisson(PHOTONS_PER_PIXEL[kind], size).astype("f4")
    return random.normal(0, 1, size).astype("f4" if kind == "energies" else "f8")
