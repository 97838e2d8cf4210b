"""Targets for the files that viewers open, against the bare values of the same dataset."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np

from benchmarks.bench import Bench, Row, at_least, size_text, verify
from benchmarks.data.stacks import Stack
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from vfs.bench.pages import read_through

_VTK_TRAILER = b"\n</AppendedData>\n</VTKFile>\n"


@target("vti")
def vti(bench: Bench) -> Iterator[Row]:
    """Stream a cube as `.vti` and as `.nc`, against its `.raw`."""
    shape = (2 * bench.scaled(128), 512, 512)
    cubes = {
        "a merged float64 cube": Stack("no filter", shape, None, "f8", "merged"),
        "a uint16 cube with gzip": Stack("gzip", shape, (1, 512, 512)),
    }
    for work, cube in cubes.items():
        directory = bench.data(cube)
        with runfs_mount(directory) as mount:
            _verify_last_plane(mount.path / cube.name, cube)
        rates = bench.alternate(
            {
                ending: partial(_values_a_second, bench, directory, cube, ending)
                for ending in (".vti", ".nc", ".raw")
            }
        )
        work, bare = f"{work}, {size_text(cube.nbytes)}", rates[".raw"]
        yield Row(f"{work}, as .vti", ".raw", "MB/s", rates[".vti"], bare, at_least(0.9))
        yield Row(f"{work}, as .nc", ".raw", "MB/s", rates[".nc"], bare, None)


def _values_a_second(bench: Bench, directory: Path, cube: Stack, ending: str) -> float:
    """Return the rate in MB/s of the stored values, since a `.nc` may have wider ones."""
    with runfs_mount(directory) as mount:
        path = mount.path / f"{cube.name}{ending}"
        return cube.nbytes / 1e6 / bench.seconds(partial(read_through, path))


def _verify_last_plane(stem: Path, cube: Stack) -> None:
    expected = cube.expected(cube.shape[0] - 1, cube.shape[0])[0]
    with open(f"{stem}.vti", "rb") as file:
        file.seek(-expected.nbytes - len(_VTK_TRAILER), os.SEEK_END)
        verify(".vti", np.frombuffer(file.read(expected.nbytes), cube.dtype), expected.ravel())
    with netCDF4.Dataset(f"{stem}.nc") as dataset:
        verify(".nc", dataset[stem.name][-1], expected)
