"""The jobs that ask HDF5 where a dataset's values lie, and which were never stored."""

from array import array
from bisect import bisect_left
from collections import Counter
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from vfs.base.errors import BadData
from vfs.base.limits import MAX_CHUNK_BYTES
from vfs.base.spec import ArraySpec
from vfs.codecs.pipeline import Filters
from vfs.hdf5.filters import known_filters, may_skip_edge_filters
from vfs.hdf5.links import Linked, LinkPolicy, look_behind, open_dataset
from vfs.hdf5.types import is_stored_as_numpy, plain_dtype, spec_of
from vfs.hdf5.values import Shape, leading_block, load_filters, read_box
from vfs.hdf5.walk import DAMAGE
from vfs.storage.h5jobs import H5, h5py, reraise_unless_damage

TABLE_BYTES_PER_CHUNK = 24
_LIBRARY_BLOCK_BYTES = 2**20
_TINY_CHUNK_BYTES = 4096
_LIBRARY_BLOCK_CHUNKS = 1024  # HDF5 takes several kilobytes for each chunk in a read


class Contiguous(NamedTuple):
    """Values that lie in one piece in their file."""

    offset: int


class ChunkTable(NamedTuple):
    """The stored chunks of a dataset, sorted by their C-order number in the grid of chunks."""

    extent: Shape
    chunk: Shape
    itemsize: int
    filters: Filters
    fill: bytes  # one element of a chunk that isn't stored
    numbers: "array[int]"
    offsets: "array[int]"
    sizes: "array[int]"
    masks: "array[int]"

    def find(self, number: int) -> int | None:
        """Return the row of the chunk with this number, or None if it isn't stored."""
        numbers = self.numbers
        if number < len(numbers) and numbers[number] == number:
            return number
        row = bisect_left(numbers, number)
        return row if row < len(numbers) and numbers[row] == number else None


class ThroughLibrary(NamedTuple):
    """A dataset that only h5py can read, in blocks of the shape `chunk`."""

    extent: Shape
    chunk: Shape
    itemsize: int
    raw: bool
    linked: Linked
    table_was_too_long: bool
    spec_now: ArraySpec | None  # where a linked file may have changed it since it was indexed
    blocks_at_once: int  # that one job may read


Placement = Contiguous | ChunkTable | ThroughLibrary


def locate(
    file: H5,
    path: str,
    policy: LinkPolicy,
    as_stored: bool,
    text_width: int,
    max_table: int,
    shown: Shape | None = None,
) -> Placement:
    """Return where a dataset's values lie, or that only h5py can read them.

    `shown` is the shape to keep to in a file that may have grown. Only h5py reads such files.
    """
    try:
        return _locate(file, path, policy, as_stored, text_width, max_table, shown)
    except BadData as refusal:
        raise BadData(f"{path}: {refusal}") from None


def _locate(
    file: H5,
    path: str,
    policy: LinkPolicy,
    as_stored: bool,
    text_width: int,
    max_table: int,
    shown: Shape | None,
) -> Placement:
    linked = look_behind(file, path, policy)
    dataset = open_dataset(file, path)
    creation = dataset.get_create_plist()
    extent = dataset.shape or (1,)  # a scalar is read as a vector of one value
    if shown and dataset.shape:
        extent = shown[: len(dataset.shape)]
    raw = as_stored or is_stored_as_numpy(dataset)
    stored_size = dataset.get_type().get_size()
    itemsize = stored_size if raw else plain_dtype(dataset.dtype, text_width).itemsize
    # Older versions of HDF5 leave the user block out of some of the addresses that they report.
    sure_addresses = not file.userblock_size or h5py.version.hdf5_version_tuple >= (2,)
    is_direct = raw and not linked and sure_addresses and shown is None

    layout = creation.get_layout()
    is_whole = layout == h5py.h5d.CONTIGUOUS and not creation.get_external_count()
    if is_direct and is_whole and dataset.get_storage_size() == prod(extent) * itemsize > 0:
        return Contiguous(dataset.get_offset())

    block = leading_block(extent, _LIBRARY_BLOCK_BYTES // itemsize)
    too_long, at_once = False, 1
    if layout == h5py.h5d.CHUNKED:
        chunk = creation.get_chunk()
        chunk_bytes = prod(chunk) * stored_size
        if chunk_bytes > MAX_CHUNK_BYTES:
            raise BadData(f"chunks of {chunk_bytes} bytes are past the limit of {MAX_CHUNK_BYTES}")
        filters = known_filters(creation)
        is_direct = is_direct and not (filters and may_skip_edge_filters(creation))
        if is_direct and filters is not None and reports_chunks_right(dataset):
            too_long = prod(chunk_grid(extent, chunk)) > max_table
            if not too_long and (table := _chunk_table(dataset, extent, chunk, filters)):
                return table
        # Whole chunks where they suit, so that none is decoded twice.
        block_bytes = prod(chunk) * itemsize
        if block_bytes <= max(chunk_bytes, _LIBRARY_BLOCK_BYTES):
            enough = min(_TINY_CHUNK_BYTES // block_bytes, _LIBRARY_BLOCK_CHUNKS)
            counts = leading_block(chunk_grid(extent, chunk), enough)
            most = min(_LIBRARY_BLOCK_BYTES // block_bytes, _LIBRARY_BLOCK_CHUNKS)
            block = tuple(map(mul, counts, chunk))
            at_once = max(1, most // prod(counts))
    spec = spec_of(dataset) if linked and not as_stored else None
    return ThroughLibrary(extent, block, itemsize, raw, linked, too_long, spec, at_once)


def chunk_grid(extent: Shape, chunk: Shape) -> Shape:
    """Return the number of chunks along each axis."""
    return tuple(-(-length // step) for length, step in zip(extent, chunk, strict=True))


def reports_chunks_right(dataset: H5) -> bool:
    # HDF5 reports wrong chunk coordinates when the one unlimited axis is not the first.
    unlimited = [n == h5py.h5s.UNLIMITED for n in dataset.get_space().get_simple_extent_dims(True)]
    return hasattr(dataset, "chunk_iter") and (sum(unlimited) != 1 or unlimited[0])


def _chunk_table(dataset: H5, extent: Shape, chunk: Shape, filters: Filters) -> ChunkTable | None:
    """Read a dataset's chunk index, or return None if it is inconsistent."""
    grid = chunk_grid(extent, chunk)
    most = prod(grid) * (len(grid) + 3)
    flat = array("Q")

    def note(info: H5) -> bool | None:
        flat.extend((*info.chunk_offset, info.byte_offset, info.size, info.filter_mask))
        return True if len(flat) > most else None

    try:
        dataset.chunk_iter(note)
    except DAMAGE as error:
        reraise_unless_damage(error)
        return None  # h5py can still find the chunks in the valid part of the index
    rows = np.frombuffer(flat, np.uint64).reshape(-1, len(grid) + 3)
    places, misfit = np.divmod(rows[:, :-3], np.array(chunk, np.uint64))
    if misfit.any() or (places >= np.array(grid, np.uint64)).any() or (rows[:, -2] >> 32).any():
        return None
    numbers = np.ravel_multi_index(tuple(places.astype(np.int64).T), grid)
    # HDF5 finds chunks by search; where a damaged index is out of order, it misses some.
    if (np.diff(numbers) <= 0).any():
        return None
    fill = b""
    if len(numbers) < prod(grid):
        absent = np.flatnonzero(np.append(numbers, -1) != np.arange(len(numbers) + 1))[0]
        start = tuple(
            int(i) * c for i, c in zip(np.unravel_index(absent, grid), chunk, strict=True)
        )
        load_filters(dataset)
        fill = read_box(dataset, start, (1,) * len(grid), raw=True).tobytes()
    return ChunkTable(
        extent,
        chunk,
        dataset.get_type().get_size(),
        filters,
        fill,
        numbers=array("q", numbers.astype(np.int64).tobytes()),
        offsets=array("Q", rows[:, -3].tobytes()),
        sizes=array("I", rows[:, -2].astype(np.uint32).tobytes()),
        masks=array("I", rows[:, -1].astype(np.uint32).tobytes()),
    )


def unwritten_entries(file: H5, path: str, policy: LinkPolicy) -> list[tuple[int, int]]:
    """Return the ascending (start, stop) ranges of the first axis that aren't stored in full.

    The list is empty where HDF5 can't tell, as for a virtual dataset.
    """
    look_behind(file, path, policy)  # refuses a link that may not be followed
    dataset = open_dataset(file, path)
    creation, extent = dataset.get_create_plist(), dataset.shape
    if not extent or not prod(extent):
        return []
    layout = creation.get_layout()
    if layout == h5py.h5d.CONTIGUOUS and not creation.get_external_count():
        return [] if dataset.get_storage_size() else [(0, extent[0])]
    if layout != h5py.h5d.CHUNKED or not reports_chunks_right(dataset):
        return []
    chunk = creation.get_chunk()
    stored: Counter[int] = Counter()
    dataset.chunk_iter(lambda info: stored.update(info.chunk_offset[:1]))
    needed = prod(chunk_grid(extent, chunk)[1:])
    whole = sorted(start for start, count in stored.items() if count >= needed)
    gaps = zip([0, *(start + chunk[0] for start in whole)], [*whole, extent[0]], strict=True)
    return [(start, stop) for start, stop in gaps if start < stop]
