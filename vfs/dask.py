"""A key or a dataset as a Dask array."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.api.extras import needs_extra
from vfs.api.process import digest_of
from vfs.api.reading import find_variable, read_block
from vfs.api.request import KeyPath, StrPath, path_text
from vfs.api.tasks import Pinned, as_task, bounded_cuts, check_files, lengths, pin
from vfs.api.tree import Tree
from vfs.arrays.array import DType, Shape
from vfs.base.errors import UsageError
from vfs.storage.input_file import InputFile
from vfs.tree.snapshot import Snapshot

with needs_extra("dask"):
    import dask.array as da
    from dask.utils import parse_bytes

DEFAULT_CHUNK_BYTES = 32 * 2**20
# With more files behind a dataset, a task leaves it to its reads to notice a change.
_MAX_FILES_CHECKED = 16

Chunks = tuple[tuple[int, ...], ...]


def array(
    input: StrPath | Tree,
    path: KeyPath,
    *,
    chunk_size: int | str = DEFAULT_CHUNK_BYTES,
    **options: object,
) -> da.Array:
    """What `vfs.open(input, **options).array(path)` gives, as a lazy array.

    A chunk of a key is whole trains of one file: at most `chunk_size` bytes, or else one train.
    """
    try:
        limit = DEFAULT_CHUNK_BYTES if chunk_size == "auto" else parse_bytes(chunk_size)
    except (AttributeError, TypeError, ValueError):
        limit = 0
    if limit < 1:
        raise UsageError(f"chunk_size {chunk_size!r}: give a size such as '64MiB'")
    if mistaken := options.keys() & {"chunks", "chunksize"}:
        raise UsageError(f"unknown option {min(mistaken)}; give chunk_size, or rechunk the result")
    pinned, plan = pin(input, options, _ArrayPlan, path_text(path))
    shape, dtype = plan.array.shape, plan.array.dtype
    result: da.Array = da.from_array(  # type: ignore[no-untyped-call]
        _Source(pinned, shape, dtype),
        chunks=plan.chunks(limit),
        name=f"runfs-{digest_of((), plan.digest, repr((limit, pinned.request)).encode()).hex()}",
        asarray=False,
        fancy=False,
        meta=np.empty((0,) * len(shape), dtype),
        inline_array=True,
    )
    return result


class _ArrayPlan:
    """A variable as one process has found it, and how it is cut into chunks."""

    def __init__(self, snapshot: Snapshot, path: str) -> None:
        variable = find_variable(snapshot, path)
        files = variable.origin.files
        self.array = variable.array()
        self._boundaries = variable.boundaries
        self._trains = variable.train_index if variable.trains else None
        self.digest = digest_of(files, ascii((path, variable.spec, variable.recipe)).encode())
        self.weight = 2000 + 200 * len(files) + 48 * len(self._trains.ids if self._trains else ())

    def chunks(self, limit: int) -> Chunks:
        shape, itemsize = self.array.shape, self.array.dtype.itemsize
        if not shape or not self.array.nbytes:
            return tuple((length,) for length in shape)
        if self._trains is None:
            return _dataset_chunks(shape, self._boundaries.starts, limit // itemsize)
        before, entries = self._trains.starts, limit // (prod(shape[1:]) * itemsize)
        rows = [0]
        for start, stop in pairwise(before.searchsorted(self._boundaries.starts).tolist()):
            rows += bounded_cuts(before, start, stop, entries)[1:]
        return (lengths(before[rows].tolist()), *((length,) for length in shape[1:]))

    def files_behind(self, entries: range) -> list[InputFile]:
        files = self._boundaries.files_behind(*sorted([entries[0], entries[-1]]))
        return files if len(files) <= _MAX_FILES_CHECKED else []


def _dataset_chunks(shape: Shape, seams: list[int], elements: int) -> Chunks:
    """Each chunk is consecutive in the array, and ends where a part joined on axis 0 does."""
    chunks = []
    for axis, length in enumerate(shape):
        step = max(1, elements // prod(shape[axis + 1 :]))
        spans = pairwise(seams if axis == 0 else [0, length])
        edges = [edge for start, stop in spans for edge in range(start, stop, step)]
        chunks.append(lengths([*edges, length]))
    return tuple(chunks)


class _Source:
    """What Dask slices. Each task carries it, so it holds no index."""

    def __init__(self, pinned: Pinned[_ArrayPlan], shape: Shape, dtype: DType) -> None:
        self._pinned = pinned
        self.shape = shape
        self.dtype = dtype
        self.ndim = len(shape)

    def __dask_tokenize__(self) -> object:
        return self._pinned.digest, repr(self._pinned.request)

    def __getitem__(self, index: tuple[int | slice, ...]) -> NDArray[Any]:
        index = (*index, *[slice(None)] * (self.ndim - len(index)))
        picked = [range(length)[each] for length, each in zip(self.shape, index, strict=True)]
        shape = tuple(len(each) for each in picked if isinstance(each, range))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        spans = [each if isinstance(each, range) else range(each, each + 1) for each in picked]
        snapshot, plan = self._pinned.find()
        check_files(snapshot, plan.files_behind(spans[0] if spans else range(1)))
        with as_task(snapshot):
            return self._read(plan, spans).reshape(shape)

    def _read(self, plan: _ArrayPlan, spans: list[range]) -> NDArray[Any]:
        """Reads the least consecutive block that is whole in the later axes."""
        if not spans:
            return read_block(plan.array, 0, ())
        axis = next((a for a, span in enumerate(spans) if len(span) > 1), self.ndim - 1)
        corner = [min(span[0], span[-1]) for span in spans[: axis + 1]]
        start = sum(at * prod(self.shape[a + 1 :]) for a, at in enumerate(corner))
        along, inner = spans[axis], spans[axis + 1 :]
        extent = abs(along[-1] - along[0]) + 1
        block = read_block(plan.array, start, (extent, *self.shape[axis + 1 :]))
        slices = [slice(s.start, s.stop if s.stop >= 0 else None, s.step) for s in inner]
        wanted = block[(slice(None, None, along.step), *slices)]
        return wanted if wanted.size == block.size else wanted.copy()
