"""Generated restart sets, as ARES writes them: each rank has a slab of whole planes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.data.templates import create_sparse
from benchmarks.data.values import SHAPES, image

MERGED = "restart.h5"
FIELD = "scalars/s_field"


def plane(number: int) -> NDArray[Any]:
    return image("density", number)


@dataclass(frozen=True)
class RestartSet:
    """A set of restart files. A sparse one holds values only in its middle plane."""

    parts: int
    planes: int  # in each part
    is_sparse: bool = False

    @property
    def nbytes(self) -> int:
        return self.parts * self.planes * plane(0).nbytes

    @property
    def middle(self) -> int:
        return self.parts * self.planes // 2

    def part_names(self) -> list[str]:
        return [f"{MERGED}_{rank}" for rank in range(self.parts)]

    def write(self, directory: Path) -> None:
        rows, columns = SHAPES["density"]
        shared = {"N0": self.parts * self.planes, "N1": rows, "N2": columns, "MCMC_STEP": 100}
        for rank, name in enumerate(self.part_names()):
            start = rank * self.planes
            with h5py.File(directory / name, "w") as file:
                for scalar, value in (shared | {"startN0": start, "localN0": self.planes}).items():
                    file[f"scalars/{scalar}"] = np.array([value], "i8")
                field = create_sparse(file, FIELD, (self.planes, rows, columns), "f8")
                for number in range(start, start + self.planes):
                    if number == self.middle or not self.is_sparse:
                        field[number - start] = plane(number)
