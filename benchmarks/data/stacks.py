"""Generated stacks of images, with the filters, chunks, types and layouts that people store."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Literal

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

from benchmarks.data.restarts import FIELD, MERGED
from benchmarks.data.runs import IMAGE_KEY, image_dataset, module_name, write_module_file

Layout = Literal["lone", "run", "merged", "virtual"]

FILTERS: dict[str, Any] = {
    "no filter": {},
    "gzip": {"compression": 1},
    "shuffle + gzip + Fletcher-32": {"compression": 1, "shuffle": True, "fletcher32": True},
    "LZF": {"compression": "lzf"},
    "LZ4": hdf5plugin.LZ4(),
    "Zstandard": hdf5plugin.Zstd(),
    "bitshuffle + LZ4": hdf5plugin.Bitshuffle(),
    "bitshuffle + Zstandard": hdf5plugin.Bitshuffle(cname="zstd"),
    "Blosc with Zstandard": hdf5plugin.Blosc("zstd", 3),
    "Blosc2 with LZ4": hdf5plugin.Blosc2("lz4"),
    "szip": {"compression": "szip"},  # which only h5py decodes
}
_NOISE = 4_000_037  # prime, so that all entries differ
_STEP = 104_729
_PARTS = 2  # of a merged or virtual dataset
_SLICE_BYTES = 2**21
_SLICE_CHUNKS = 2048


@dataclass(frozen=True)
class Stack:
    """A stack of photon counts of mean 2. `chunks` may be True, for those that h5py picks."""

    filter: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...] | bool | None
    dtype: str = "u2"
    layout: Layout = "lone"

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def name(self) -> str:
        """Return the stack's path in a mount, without an extension."""
        if self.layout == "run":
            return f"{module_name(0)}/{IMAGE_KEY}"
        return f"{MERGED}.d/{FIELD}" if self.layout == "merged" else "stack.h5.d/data"

    def expected(self, start: int, stop: int) -> NDArray[Any]:
        size, noise = prod(self.shape[1:]), _noise(prod(self.shape[1:]))
        firsts = np.arange(start, stop) * _STEP % _NOISE
        windows = np.lib.stride_tricks.sliding_window_view(noise, size)
        return windows[firsts].astype(self.dtype).reshape(-1, *self.shape[1:])

    def through_h5py(self, directory: Path) -> Iterator[NDArray[Any]]:
        """Yield the values in slices of whole chunks, so that none is decoded twice."""
        for file_name, path, _ in self._parts():
            with h5py.File(directory / file_name) as file:
                dataset = file[path]
                yield from (dataset[each] for each in _slices(dataset))

    def write(self, directory: Path) -> None:
        parts = self._parts()
        for file_name, path, entries in parts:
            if self.layout == "run":
                write_module_file(directory / file_name, len(entries))
            with h5py.File(directory / file_name, "a") as file:
                shape, chunks = (len(entries), *self.shape[1:]), self.chunks
                chunks = tuple(map(min, chunks, shape)) if isinstance(chunks, tuple) else chunks
                options = FILTERS[self.filter]
                dataset = file.create_dataset(path, shape, self.dtype, chunks=chunks, **options)
                for each in _slices(dataset):
                    dataset[each] = self.expected(entries[each].start, entries[each].stop)
                if self.layout == "merged":
                    sizes = {f"N{axis}": length for axis, length in enumerate(self.shape)}
                    place = {"startN0": entries.start, "localN0": len(entries), "MCMC_STEP": 1}
                    for scalar, value in (sizes | place).items():
                        file[f"scalars/{scalar}"] = np.array([value], "i8")
        if self.layout == "virtual":
            whole = h5py.VirtualLayout(self.shape, self.dtype)
            for file_name, path, entries in parts:
                source = h5py.VirtualSource(file_name, path, (len(entries), *self.shape[1:]))
                whole[entries.start : entries.stop] = source
            with h5py.File(directory / "stack.h5", "w") as file:
                file.create_virtual_dataset("data", whole)

    def _parts(self) -> list[tuple[str, str, range]]:
        """Return each file that holds values, the dataset in it, and its entries of the whole."""
        entries = range(self.shape[0])
        if self.layout == "lone":
            return [("stack.h5", "data", entries)]
        if self.layout == "run":
            return [("RAW-R0001-DET00-S00000.h5", image_dataset(0), entries)]
        name = f"{MERGED}_{{}}" if self.layout == "merged" else "source-{}-of-stack.h5"
        step = len(entries) // _PARTS
        return [(name.format(n), FIELD, entries[n * step :][:step]) for n in range(_PARTS)]


@dataclass(frozen=True)
class Stacks:
    """Several stacks, each in a directory that is named by its number."""

    stacks: tuple[Stack, ...]

    def __str__(self) -> str:
        return f"{len(self.stacks)} stacks"

    def write(self, directory: Path) -> None:
        for number, stack in enumerate(self.stacks):
            (directory / str(number)).mkdir()
            stack.write(directory / str(number))


def _slices(dataset: h5py.Dataset) -> list[slice]:
    chunk = dataset.chunks or (1, *dataset.shape[1:])
    per_band = prod(dataset.shape[1:]) // prod(chunk[1:])
    band_bytes = chunk[0] * prod(dataset.shape[1:]) * dataset.dtype.itemsize
    step = chunk[0] * max(1, min(_SLICE_BYTES // band_bytes, _SLICE_CHUNKS // per_band))
    return [slice(start, start + step) for start in range(0, len(dataset), step)]


@functools.cache
def _noise(entry_size: int) -> NDArray[np.uint8]:
    return np.random.default_rng(0).poisson(2, _NOISE + entry_size).astype("u1")
