"""The HDF5 filters that runfs undoes by itself, as a table.

A codec takes a `FilterCall` and gives its result, in the call's `out` or `data`. The C libraries
trust some of the lengths in a chunk, and a crash here would end the mount, so those are checked.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.codecs.shuffle import unshuffle

Allocate = Callable[[int], memoryview]

_BLOCK_LENGTH = struct.Struct(">I")
_BLOSC2_RUN_OF_ZEROS, _BLOSC2_RUN_OF_NAN, _BLOSC2_UNSET = 1, 2, 4
_MOST_BLOSC2_CHUNKS = 2**20
_FEW_BLOCKS = 8  # which are quicker to unpack one by one
_BLOSC2_BITSHUFFLE, _BLOSC2_DELTA = 2, 3
# Two versions, flags, item size; the sizes of the values, a block and the chunk; the last filter.
_BLOSC2_HEADER = struct.Struct("<4B3I5xB10x")
_BLOSC2_WHOLE_BLOCKS = 0x15  # the flags for a long header, and blocks that are one stream each
# By bitshuffle's number for a compressor: its function, and Blosc's number for its format.
_BITSHUFFLE_PACKERS = {2: ("lz4_decode", 1), 3: ("zstd_decode", 4)}


class FilterCall(NamedTuple):
    """The arguments for undoing one filter on one chunk."""

    data: memoryview
    values: tuple[int, ...]  # the filter's parameters
    out: memoryview  # a longer result is damage
    allocate: Allocate  # memory for use on the way


class Codec(NamedTuple):
    """A filter that runfs can undo."""

    what: str  # as in "its ... is corrupt"
    undo: Callable[[FilterCall], memoryview]
    # Given its parameters: whether `join_blocks` can make one chunk of several.
    has_blocks: Callable[[tuple[int, ...]], bool] = lambda values: False


class NeedsPlugin(Exception):
    """The chunk's headers are valid, but only the filter's own plugin reads its kind."""

    def __init__(self, nbytes: int) -> None:
        super().__init__()
        self.nbytes = nbytes  # what its headers say that it holds


def untile(tiles: NDArray[Any], wanted: tuple[slice, ...], out: NDArray[Any]) -> None:
    """Copy a box out of an array of tiles, whose axes are first the grid's and then a tile's."""
    axes, grid = out.ndim, tiles.shape[: out.ndim]
    # Where there is one tile, cutting first spares copying the rest.
    early = [cut if n == 1 else slice(None) for n, cut in zip(grid, wanted, strict=True)]
    tiles = tiles[(slice(None),) * axes + tuple(early)]
    shape = tuple(map(mul, grid, tiles.shape[axes:]))
    tiles = tiles.transpose([axis + side for axis in range(axes) for side in (0, axes)])
    if shape == out.shape:
        out.reshape(tiles.shape)[...] = tiles
    else:
        rest = (slice(None) if n == 1 else cut for n, cut in zip(grid, wanted, strict=True))
        out[...] = tiles.reshape(shape)[*rest]


@functools.cache
def _function(name: str) -> Any:
    import imagecodecs  # here, so that a mount of plain data starts without it

    return getattr(imagecodecs, name)


def _unpack(name: str, data: bytes | memoryview, out: memoryview, **options: int) -> memoryview:
    if not data:
        raise ValueError
    result: memoryview = _function(name)(data, out=out, **options)
    return result


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError


def _stream(name: str) -> Callable[[FilterCall], memoryview]:
    return lambda step: _unpack(name, step.data, step.out)


def _shuffle(step: FilterCall) -> memoryview:
    _require(step.values[0] > 0 and len(step.data) <= len(step.out))
    return unshuffle(step.data, step.values[0], step.out[: len(step.data)])


def _fletcher32(step: FilterCall) -> memoryview:
    body, checksum = step.data[:-4], bytes(step.data[-4:])
    _require(len(body) > 0)
    high, low = divmod(_function("h5checksum_fletcher32")(body), 2**16)
    # Before 1.6.3 HDF5 swapped each sum's bytes; it still accepts both.
    if checksum not in (struct.pack("<HH", low, high), struct.pack(">HH", low, high)):
        raise BadData("its Fletcher-32 checksum doesn't match")
    return body


def join_blocks(chunks: Sequence[memoryview], nbytes: int) -> memoryview:
    """Return one chunk with the blocks of all these chunks, which each unpack to `nbytes`."""
    head = bytes(chunks[0][:12])
    size, block = struct.unpack(">QI", head)
    count, rest = divmod(size, block := min(block, size))
    _require(size == nbytes and not rest)
    parts: list[bytes | memoryview] = [struct.pack(">QI", size * len(chunks), block)]
    for chunk in chunks:
        at = 12
        for _ in range(count):
            at += 4 + _BLOCK_LENGTH.unpack_from(chunk, at)[0]
        _require(at == len(chunk) and chunk[:12] == head)
        parts.append(chunk[12:])
    return memoryview(b"".join(parts))


def _lz4(step: FilterCall) -> memoryview:
    (size,) = struct.unpack_from(">Q", step.data)
    return _unpack("lz4h5_decode", step.data, step.out[:size])


def _bitshuffle(step: FilterCall) -> memoryview:
    data, values, out, _ = step
    itemsize, block, packer = (*values, 0, 0)[2:5]
    if packer not in _BITSHUFFLE_PACKERS:
        return _unshuffle_bits(data, out, itemsize, block)
    size, block_bytes = struct.unpack_from(">QI", data)
    _require(size <= len(out))
    # A block size of 0 stands for the library's default.
    block = block_bytes // itemsize or max(8192 // itemsize // 8 * 8, 128)
    _require(block % 8 == 0)
    # There are full blocks, then a last one of whole groups of 8 values, then the rest as it is.
    packed = size - size % (8 * itemsize)
    bounds = _block_bounds(data, -(-packed // (block * itemsize)))
    out[packed:size] = data[bounds[-1] : bounds[-1] + size - packed]
    if packed:
        _unpack_blocks(step._replace(out=out[:packed]), bounds, packer, itemsize, block * itemsize)
    return out[:size]


def _unshuffle_bits(data: memoryview, out: memoryview, itemsize: int, block: int) -> memoryview:
    block = min(block, -(-len(data) // (8 * itemsize)) * 8)
    return _unpack("bitshuffle_decode", data, out[: len(data)], itemsize=itemsize, blocksize=block)


def _block_bounds(data: memoryview, count: int) -> list[int]:
    """Return where each block starts, with its length in front, and then where the last ends."""
    bounds, at, length_at = [12], 12, _BLOCK_LENGTH.unpack_from
    for _ in range(count):
        at += 4 + length_at(data, at)[0]
        bounds.append(at)
    _require(at <= len(data))
    return bounds


def _unpack_blocks(
    step: FilterCall, bounds: list[int], packer: int, itemsize: int, block_bytes: int
) -> None:
    """Fill `step.out` from bitshuffle's compressed blocks."""
    data, _, out, allocate = step
    name, blosc_format = _BITSHUFFLE_PACKERS[packer]
    lengths = np.diff(bounds) - 4
    last_bytes = len(out) - (len(lengths) - 1) * block_bytes
    # Blosc would take a block that neither shrank nor grew for a copy, and an empty one for zeros.
    is_mistaken = lengths[-1] == last_bytes or block_bytes in lengths or 0 in lengths
    if len(lengths) > _FEW_BLOCKS and itemsize < 256 and not is_mistaken:
        chunk = _as_blosc2_chunk(step, bounds, blosc_format, itemsize, block_bytes)
        _unpack_blosc2(chunk, out)
        return
    shuffled = allocate(len(out))
    for index, (start, stop) in enumerate(pairwise(bounds)):
        room = shuffled[index * block_bytes : (index + 1) * block_bytes]
        _require(len(_unpack(name, data[start + 4 : stop], room)) == len(room))
    _unshuffle_bits(shuffled, out, itemsize, block_bytes // itemsize)


def _as_blosc2_chunk(
    step: FilterCall, bounds: list[int], blosc_format: int, itemsize: int, block_bytes: int
) -> memoryview:
    """Give bitshuffle's blocks the header, index and byte order of a Blosc2 chunk.

    Blosc2 then undoes both steps in one call, with wider instructions, while each block is in the
    CPU's cache.
    """
    count = len(bounds) - 1
    first = _BLOSC2_HEADER.size + 4 * count
    chunk = step.allocate(first + bounds[-1] - bounds[0])
    flags = _BLOSC2_WHOLE_BLOCKS | blosc_format << 5
    sizes = len(step.out), block_bytes, len(chunk)
    _BLOSC2_HEADER.pack_into(chunk, 0, 5, 1, flags, itemsize, *sizes, _BLOSC2_BITSHUFFLE)
    chunk[first:] = step.data[bounds[0] : bounds[-1]]
    starts = np.ndarray(count, "<u4", chunk, _BLOSC2_HEADER.size)
    starts[...] = np.array(bounds[:-1]) + (first - bounds[0])
    word_at_each_byte = np.ndarray(len(chunk) - 3, "<u4", chunk, 0, (1,))
    word_at_each_byte[starts] = word_at_each_byte[starts].byteswap()
    return chunk


def _blosc(step: FilterCall) -> memoryview:
    size, _, packed = struct.unpack_from("<4xIII", step.data)
    _require(size <= len(step.out) and packed <= len(step.data))
    return _unpack("blosc_decode", step.data[:packed], step.out[:size], numthreads=1)


class _Blosc2Layout(NamedTuple):
    """How a Blosc2 frame cuts its array into chunks, and each of those into tiles."""

    shape: tuple[int, ...]
    chunks: int
    tiles: tuple[int, ...]  # along each axis of a chunk
    tile: tuple[int, ...]


def _blosc2(step: FilterCall) -> memoryview:
    """Undo Blosc2. The frame usually has one chunk, whose blocks are tiles of the array."""
    data, _, out, allocate = step
    magic, start, size, packed, chunk_size = struct.unpack_from(">2x8sxI15xQxQ11xI", data)
    _require(magic == b"b2frame\0")
    layout = _blosc2_layout(bytes(data[:start])) or _Blosc2Layout((size,), 1, (1,), (size,))
    shape, chunks, grid, tile = layout
    itemsize, rest = divmod(chunk_size, prod(grid) * prod(tile))
    nbytes = prod(shape) * itemsize
    _require(not rest and size == chunks * chunk_size and 0 < nbytes <= len(out))
    is_usual = chunks == 1 and size <= nbytes * 2 ** len(shape)
    if packed and is_usual and _is_built_in(data[start : start + packed], size):
        stored = data[start : start + packed]
    else:
        marks = _check_blosc2_chunks(data[start:], packed, layout, itemsize)
        if not is_usual or marks != [_BLOSC2_RUN_OF_ZEROS]:
            raise NeedsPlugin(nbytes)
        np.frombuffer(out[:nbytes], np.uint8)[...] = 0
        return out[:nbytes]
    out = out[:nbytes]
    is_in_order = size == nbytes and prod(grid[1:]) == 1
    tiles = out if is_in_order else allocate(size)
    _unpack_blosc2(stored, tiles)
    if not is_in_order:
        element = np.dtype(f"V{itemsize}")
        values = np.ndarray(shape, element, out)
        untile(np.ndarray(grid + tile, element, tiles), tuple(map(slice, shape)), values)
    return out


def _blosc2_layout(header: bytes) -> _Blosc2Layout | None:
    """Return the layout that a frame's header gives, if the frame holds an N-D array."""
    for name in (b"\xa4b2nd\xd2", b"\xa7caterva\xd2"):
        if (at := header.find(name)) >= 0:
            (offset,) = _BLOCK_LENGTH.unpack_from(header, at + len(name))
            return _parse_b2nd(header[offset:])
    return None


@functools.lru_cache(16)
def _parse_b2nd(layer: bytes) -> _Blosc2Layout:
    """Parse a `b2nd` layer, which is MessagePack of fixed widths."""
    axes = layer[7]
    lengths = struct.unpack_from(">8x" + "x" + "xQ" * axes + ("x" + "xI" * axes) * 2, layer)
    shape, chunk, tile = lengths[:axes], lengths[axes : 2 * axes], lengths[2 * axes :]
    chunks = prod(-(-n // step) for n, step in zip(shape, chunk, strict=True))
    tiles = tuple(-(-n // step) for n, step in zip(chunk, tile, strict=True))
    return _Blosc2Layout(shape, chunks, tiles, tile)


def _check_blosc2_chunks(
    body: memoryview, packed: int, layout: _Blosc2Layout, itemsize: int
) -> list[int | None]:
    """Check a frame's chunks against its layout, since the plugin would leave memory unwritten.

    Return the mark of each chunk that is a run of one value, and None for each stored chunk.
    """
    tile_bytes = prod(layout.tile) * itemsize
    _require(layout.chunks <= _MOST_BLOSC2_CHUNKS)
    index = memoryview(bytearray(8 * layout.chunks))
    _require(_is_built_in(body[packed:], len(index)))
    _unpack_blosc2(body[packed:], index)
    marks: list[int | None] = []
    for (offset,) in struct.iter_unpack("<q", index):
        if offset < 0:
            mark = offset >> 56 & 7
            _require(mark in (_BLOSC2_RUN_OF_ZEROS, _BLOSC2_RUN_OF_NAN))
            marks.append(mark)
            continue
        chunk = body[offset:packed]
        _is_built_in(chunk, prod(layout.tiles) * tile_bytes)
        (block_bytes,) = struct.unpack_from("<8xI", chunk)
        _require(len(layout.shape) == 1 or block_bytes == tile_bytes)
        marks.append(None)
    return marks


def _is_built_in(chunk: memoryview, nbytes: int) -> bool:
    """Check a Blosc2 chunk's header, and return whether the library has its codec and filters.

    For any other, the library would start a program to look for it.
    """
    flags, size, packed = struct.unpack_from("<2xBxI4xI", chunk)
    _require(size == nbytes and packed <= len(chunk))
    if flags & 5 != 5:  # the short header of Blosc 1
        return bool(flags >> 5 <= 4)
    filters, more_flags = struct.unpack_from("16x6s9xB", chunk)
    is_lazy_or_timed = more_flags & 0x88
    _require(not is_lazy_or_timed and more_flags >> 4 != _BLOSC2_UNSET)
    # It undoes a delta in the result's memory, so only as the last step, or that memory shows.
    _require(_BLOSC2_DELTA not in filters.lstrip(b"\0\4")[1:])
    return bool(flags >> 5 <= 4 and max(filters) <= 4)


def _unpack_blosc2(chunk: memoryview, out: memoryview) -> None:
    (packed,) = struct.unpack_from("<12xI", chunk)
    _require(len(_unpack("blosc2_decode", chunk[:packed], out, numthreads=1)) == len(out))


CODECS = {
    1: Codec("gzip stream", _stream("deflate_decode")),
    2: Codec("shuffled data", _shuffle),
    3: Codec("Fletcher-32 checksum", _fletcher32),
    32000: Codec("LZF stream", _stream("lzf_decode")),
    32001: Codec("Blosc frame", _blosc),
    32004: Codec("LZ4 frame", _lz4, lambda values: True),
    32008: Codec("bitshuffled data", _bitshuffle, lambda values: values[4:5] in ((2,), (3,))),
    32015: Codec("Zstandard frame", _stream("zstd_decode")),
    32026: Codec("Blosc2 frame", _blosc2),
}
