"""The demo's restart set: a random density field, saved by four ranks as ARES does it."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

NAME = "restart.h5"
RANKS = 4
GRID = 30  # which four ranks don't share evenly
STEP = 120


def density_field() -> NDArray[np.float64]:
    """Return the whole field. It is smooth and periodic, so that a misplaced slab would show."""
    axis = np.fft.fftfreq(GRID)
    k_squared = axis[:, None, None] ** 2 + axis[:, None] ** 2 + np.fft.rfftfreq(GRID) ** 2
    noise = np.fft.rfftn(np.random.default_rng(STEP).normal(size=(GRID,) * 3))
    field = np.fft.irfftn(noise * np.exp(-60 * k_squared), (GRID,) * 3, (0, 1, 2))
    return np.asarray(field / field.std())


def write_restart(directory: Path) -> None:
    """Write a restart file for each rank."""
    field = density_field()
    modes = np.fft.rfftn(field)
    planes = -(-GRID // RANKS)
    for rank in range(RANKS):
        slab = slice(rank * planes, (rank + 1) * planes)
        numbers = {"N0": GRID, "N1": GRID, "N2": GRID, "MCMC_STEP": STEP}
        numbers |= {"startN0": slab.start, "localN0": len(field[slab])}
        name = directory / f"{NAME}_{rank}"
        # Built in memory, since HDF5 doesn't recover from a failed write.
        with h5py.File(name, "w", driver="core", backing_store=False) as file:
            scalars = file.create_group("scalars")
            for key, number in numbers.items():
                scalars[key] = np.array([number], "i8")
            scalars["ARES_version"] = np.array(["runfs demo"], h5py.string_dtype("ascii"))
            scalars["s_field"] = field[slab]
            scalars["s_hat_field"] = modes[slab]
            file.create_group("BORG_model")
            file.flush()
            name.write_bytes(file.id.get_file_image())
