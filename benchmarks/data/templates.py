"""Many or huge HDF5 files, written quickly: as patched copies, and with holes for their data."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from benchmarks.pages import stored_blocks


class Template:
    """An HDF5 file in memory, of which patched copies are written.

    The file at `path` is deleted. Each of the `variable` datasets, which a copy can replace, must
    be contiguous or a single chunk.
    """

    def __init__(self, path: Path, variable: Iterable[str]) -> None:
        with h5py.File(path) as file:
            self._offsets = {name: _offset(file[name]) for name in variable}
        self._size = path.stat().st_size
        self._blocks = list(stored_blocks(path))
        if sum(len(block) for _, block in self._blocks) == self._size:
            self._blocks = [(0, path.read_bytes())]  # in one piece, so that no name is cut
        path.unlink()

    def copy(
        self,
        path: Path,
        values: Mapping[str, NDArray[Any]],
        rename: tuple[bytes, bytes] | None = None,
    ) -> None:
        """Write a copy with other values.

        `rename` swaps a name for one as long, which works since HDF5's default format has no
        checksums.
        """
        with open(path, "xb") as file:
            file.truncate(self._size)
            for offset, block in self._blocks:
                file.seek(offset)
                file.write(block.replace(*rename) if rename else block)
            for name, array in values.items():
                file.seek(self._offsets[name])
                file.write(array.tobytes())


def create_sparse(
    group: h5py.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    chunks: tuple[int, ...] | None = None,
) -> h5py.Dataset:
    """Create a dataset that is allocated in full, with a real chunk index, but never written."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    settings.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    if chunks:
        settings.set_chunk(chunks)
    space = h5py.h5s.create_simple(shape)
    type = h5py.h5t.py_create(dtype)
    return h5py.Dataset(h5py.h5d.create(group.id, name.encode(), type, space, settings))


def _offset(dataset: h5py.Dataset) -> int:
    return int(
        dataset.id.get_chunk_info(0).byte_offset if dataset.chunks else dataset.id.get_offset()
    )
