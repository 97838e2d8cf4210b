"""One dataset of one HDF5 file, as an array."""

from collections.abc import Sequence
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType, Ragged, Shape, boxes_of_range
from vfs.arrays.blocks import BlockArray
from vfs.arrays.chunks import LibraryChunks, StoredChunks
from vfs.arrays.joined import Joined
from vfs.arrays.sequential import SequentialReader
from vfs.arrays.virtual import Gapped, mapped_array
from vfs.base.errors import InputChanged
from vfs.base.spec import ArraySpec
from vfs.hdf5.links import LinkedDataset, LinkPolicy, Segment
from vfs.hdf5.placement import TABLE_BYTES_PER_CHUNK, ChunkTable, Contiguous, ThroughLibrary, locate
from vfs.hdf5.values import TextSize, leading_block, measure_text, read_block, read_ragged
from vfs.storage.input_file import InputFile, SwmrCheckpoint
from vfs.storage.storage import Storage

# A longer table takes more time to build than a few reads through h5py, so one frame of a huge
# dataset is read that way, and the table is built once the reads go on.
_TABLE_AT_FIRST_USE = 4096
_BLOCKS_BEFORE_TABLE = 8
_MAX_TABLE = 2_000_000
_WIDEST_PADDED_TEXT = 1024
_READER_BYTES = 1500
_MOST_BLOCK_BYTES = 16 * 2**20
_LINK_BYTES = 600  # for each file, source, mapping or block


class Stored(Array):
    """An array whose values lie in one piece in a file."""

    def __init__(self, storage: Storage, file: InputFile, start: int, spec: ArraySpec) -> None:
        super().__init__(spec)
        self._storage = storage
        self._file = file
        self._start = start

    def read_into(self, offset: int, out: memoryview) -> None:
        self._storage.read_into(self._file, self._start + offset, out)


class _Route(NamedTuple):
    """The way that a dataset's values are read."""

    array: Array  # of the same bytes, though its elements may be opaque or whole array types
    nbytes: int = _READER_BYTES
    interim: LibraryChunks | None = None  # set while it stands in for a long table
    linked: tuple[InputFile, ...] = ()


_SIZE_OF = attrgetter("nbytes")


class Dataset(Array):
    """A dataset of an HDF5 file. It is cheap to make, since its index lives in the cache.

    With `as_stored`, the bytes are those of the file's own type, unconverted, and the spec's dtype
    only has to be of that size. That can't be done for variable-length types.
    """

    def __init__(
        self,
        storage: Storage,
        policy: LinkPolicy,
        file: InputFile,
        path: str,
        spec: ArraySpec,
        *,
        as_stored: bool = False,
    ) -> None:
        super().__init__(spec)
        self.file = file
        self.path = path
        self._storage = storage
        self._policy = policy
        self._as_stored = as_stored
        self._shown = None if file.checkpoints is None else spec.shape
        self._key = (file.path, (file, path, as_stored, policy, self._shown))
        self._is_being_read = False
        self._linked: tuple[InputFile, ...] | None = None
        self._text: TextSize | None = None

    def _measure_dtype(self) -> DType:
        return self._measured_text().dtype

    @property
    def is_being_read(self) -> bool:
        return self._is_being_read

    def prepare(self) -> None:
        if self._storage.workers.size > 1:
            self._storage.decoders.request(self._key, self._reader)

    def read_into(self, offset: int, out: memoryview) -> None:
        self._reader().read_into(offset, out)
        self._is_being_read = True

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        view = self._reader().read_view(offset, buffer)
        self._is_being_read = True
        return view

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        reader = self._reader()
        if reader.shape == self.shape:
            reader.read_box(corner, out.view(reader.dtype))
        else:
            super().read_box(corner, out)

    def chunk_at(self, place: Shape) -> Shape | None:
        reader = self._reader()
        return reader.chunk_at(place) if reader.shape == self.shape else None

    def ragged(self) -> Ragged | None:
        text = self._measured_text() if self.spec.has_variable_text else None
        if text is None or text.usual is None or text.longest <= _WIDEST_PADDED_TEXT:
            return None

        def read(start: int, stop: int) -> NDArray[Any]:
            boxes = list(boxes_of_range(self.shape or (1,), start, stop))
            return self._storage.run(self.file, read_ragged, self.path, boxes)

        return Ragged(read, text.usual)

    def _reader(self) -> Array:
        cache = self._storage.cache
        route: _Route = cache.get(self._key, self._first_route, _SIZE_OF, pinned=True)
        if route.interim and route.interim.loads >= _BLOCKS_BEFORE_TABLE:
            building = (self.file.path, ("table", self._key))
            route = cache.get(building, self._final_route, _SIZE_OF, pinned=True)
            cache.discard(building)
            cache.put(self._key, route, route.nbytes, pinned=True)
        if route.linked and route.linked is not self._linked:
            self._keep_to(route.linked)  # a later snapshot may have made this route
        return route.array

    def _measured_text(self) -> TextSize:
        if self._text is None:
            self._text = self._storage.cache.get(
                (self.file.path, ("text", self._key)),
                lambda: self._storage.run(self.file, measure_text, self.path, self._policy),
                lambda _: _READER_BYTES,
                pinned=True,
            )
        return self._text

    def _first_route(self) -> _Route:
        return self._route(_TABLE_AT_FIRST_USE)

    def _final_route(self) -> _Route:
        affordable = self._storage.cache.budget // (4 * TABLE_BYTES_PER_CHUNK)
        return self._route(min(_MAX_TABLE, affordable))._replace(interim=None)

    def _route(self, max_table: int) -> _Route:
        storage, file, path = self._storage, self.file, self.path
        width = self._measured_text()[0] if self.spec.has_variable_text else 1
        how = (self._policy, self._as_stored, width, max_table, self._shown)
        found = storage.run(file, locate, path, *how)
        if isinstance(found, Contiguous):
            return _Route(Stored(storage, file, found.offset, self.spec))
        if isinstance(found, ChunkTable):
            nbytes = _READER_BYTES + len(found.numbers) * TABLE_BYTES_PER_CHUNK
            return _Route(SequentialReader(StoredChunks(storage, file, path, found)), nbytes)
        self._check_links(found)
        if file.checkpoints is not None and not found.linked and self.shape:
            file = file._replace(
                checkpoints=(*file.checkpoints, SwmrCheckpoint(path, found.extent))
            )
        linked, nbytes = found.linked, _READER_BYTES
        nbytes += _LINK_BYTES * (len(linked.files) + len(linked.sources) + len(linked.mappings))
        interim, gaps = None, linked.gaps
        array: Array | None
        if found.raw and linked.segments:
            array = self._over_segments(linked.segments)
        elif array := self._over_sources(found):
            nbytes += _LINK_BYTES * len(array.tiling.blocks)
            gaps = {n: each.fault for n, each in enumerate(linked.sources) if each.fault}
        else:
            array = SequentialReader(
                blocks := LibraryChunks(storage, file, path, _widened(found), width)
            )
            interim = blocks if found.table_was_too_long else None
        if gaps:
            causes = {number: f"{path}: {cause}" for number, cause in gaps.items()}
            array = Gapped(array, linked, file.path, causes)
        return _Route(array, nbytes, interim, linked.files)

    def _over_segments(self, segments: Sequence[Segment]) -> Array:
        byte, (files, offsets, lengths) = np.dtype(np.uint8), zip(*segments, strict=True)
        parts = [Stored(self._storage, file, 0, ArraySpec((file.size,), byte)) for file in files]
        ranges = np.arange(len(parts)), np.array(offsets), np.array(lengths)
        return Joined(parts.__getitem__, *ranges, (), byte)

    def _over_sources(self, found: ThroughLibrary) -> BlockArray | None:
        storage, policy, file, path = self._storage, self._policy, self.file, self.path
        element, one = np.dtype(f"V{found.itemsize}"), (1,) * len(found.extent)
        widened = (each.widened_to for each in found.linked.sources if each.widened_to is not None)
        element = next(widened, element)

        def open_source(source: LinkedDataset) -> Dataset:
            """Return a source as it is stored. The blocks widen narrower integers to `element`."""
            dtype = element if source.widened_to is None else source.dtype
            spec = ArraySpec(source.shape or (1,), np.dtype(dtype))
            return Dataset(storage, policy, source.file or file, source.path, spec, as_stored=True)

        def read_element(at: Shape) -> bytes:
            linked = found.linked.within(at, one)
            return storage.run(file, read_block, path, at, one, True, 1, linked).tobytes()

        return mapped_array(
            found.linked, ArraySpec(found.extent, element), open_source, read_element
        )

    def _check_links(self, found: ThroughLibrary) -> None:
        """Raise if a file that this one links to has changed, even before its first read."""
        if found.linked:
            fits = prod(found.extent) * found.itemsize == self.nbytes
            self._keep_to(found.linked.files, fits and found.spec_now in (None, self.spec))

    def _keep_to(self, linked: tuple[InputFile, ...], fits: bool = True) -> None:
        if not fits or self._linked not in (None, linked):
            cause = f"{self.path}: a file that it links to has changed; refresh or open it anew"
            raise InputChanged(self.file.path, cause)
        self._linked = linked


def _widened(found: ThroughLibrary) -> ThroughLibrary:
    """Make the blocks as large as the sources' chunks, which HDF5 decodes for each block."""
    size = max((source.chunk_size for source in found.linked.sources), default=0)
    size = min(size, _MOST_BLOCK_BYTES // found.itemsize)
    if size <= prod(found.chunk):
        return found
    return found._replace(chunk=leading_block(found.extent, size))
