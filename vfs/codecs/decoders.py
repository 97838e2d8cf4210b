"""The HDF5 filters that runfs undoes by itself, as a table.

A codec takes a `FilterCall` and gives its result, in the call's `out` or `data`. The C libraries
trust some of the lengths in a chunk, and a crash here would end the mount, so those are checked.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.codecs.shuffle import unshuffle

Allocate = Callable[[int], memoryview]

_BLOCK_LENGTH = struct.Struct(">I")
_BLOSC2_RUN_OF_ZEROS, _BLOSC2_UNSET = 1, 4
_BLOSC2_DELTA = 3


class FilterCall(NamedTuple):
    """One filter to undo on one chunk."""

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
    """The chunk may be sound, but is of a rare kind that only the filter's own plugin reads."""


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
    """One chunk with the blocks of all these, which each unpack to `nbytes`."""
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
    data, values, out, allocate = step
    itemsize, block, packer = (*values, 0, 0)[2:5]
    if packer in (2, 3):
        size, block_bytes = struct.unpack_from(">QI", data)
        _require(size <= len(out))
        # A block size of 0 stands for the library's default.
        block = block_bytes // itemsize or max(8192 // itemsize // 8 * 8, 128)
        name = "lz4_decode" if packer == 2 else "zstd_decode"
        data = _unpack_blocks(name, data, block * itemsize, 8 * itemsize, allocate(size))
    block = min(block, -(-len(data) // (8 * itemsize)) * 8)
    return _unpack("bitshuffle_decode", data, out[: len(data)], itemsize=itemsize, blocksize=block)


def _unpack_blocks(
    name: str, data: memoryview, block: int, unit: int, out: memoryview
) -> memoryview:
    """Bitshuffle's blocks: full ones, a last one of whole units, and the rest as it is."""
    packed = len(out) - len(out) % unit
    _require(block % unit == 0)
    spans, at = [], 12
    for _ in range(0, packed, block):
        start = at + 4
        at = start + _BLOCK_LENGTH.unpack_from(data, at)[0]
        spans.append((start, at))
    _require(at + len(out) - packed <= len(data))
    out[packed:] = data[at : at + len(out) - packed]
    # One call for the full blocks is quicker, and lets other threads run meanwhile.
    count = packed // block if len(spans) > 2 else 0
    if name == "zstd_decode" and count:
        frames = b"".join([data[start:stop] for start, stop in spans[:count]])
        _require(len(_unpack(name, frames, out[: count * block])) == count * block)
    # The LZ4 filter has the same frame, but takes a block that didn't shrink or grow for a copy.
    elif count and all(stop - start != block for start, stop in spans):
        frame = struct.pack(">QI", count * block, block) + data[12 : spans[count - 1][1]]
        _require(len(_unpack("lz4h5_decode", frame, out[: count * block])) == count * block)
    else:
        count = 0
    for index, (start, stop) in enumerate(spans[count:], count):
        room = out[index * block : min((index + 1) * block, packed)]
        _require(len(_unpack(name, data[start:stop], room)) == len(room))
    return out


def _blosc(step: FilterCall) -> memoryview:
    size, _, packed = struct.unpack_from("<4xIII", step.data)
    _require(size <= len(step.out) and packed <= len(step.data))
    return _unpack("blosc_decode", step.data[:packed], step.out[:size], numthreads=1)


def _blosc2(step: FilterCall) -> memoryview:
    """A frame of one chunk, whose blocks are tiles if it has more than one axis."""
    data, _, out, allocate = step
    magic, start, size, packed, chunk_size = struct.unpack_from(">2x8sxI15xQxQ11xI", data)
    _require(magic == b"b2frame\0" and size % chunk_size == 0)
    header = bytes(data[:start])
    if size != chunk_size or b"\xa7caterva" in header:
        raise NeedsPlugin
    shape, grid, tile = (size,), (1,), (size,)
    if (at := header.find(b"\xa4b2nd\xd2")) >= 0:
        shape, grid, tile = _blosc2_tiles(header[_BLOCK_LENGTH.unpack_from(header, at + 6)[0] :])
    (itemsize, rest), count = divmod(size, prod(grid) * prod(tile)), prod(shape)
    _require(not rest and count * itemsize <= len(out))
    out = out[: count * itemsize]
    is_in_order = size == len(out) and prod(grid[1:]) == 1
    tiles = out if is_in_order else allocate(size)
    if packed:
        _unpack_blosc2(data[start : start + packed], tiles)
    else:  # a run of one value is only a mark in the frame's index
        _unpack_blosc2(data[start:], index := allocate(8))
        _require(index[7] & 0x87 not in (0, 0x80 | _BLOSC2_UNSET))
        if index[7] != 0x80 | _BLOSC2_RUN_OF_ZEROS:
            raise NeedsPlugin
        np.frombuffer(tiles, np.uint8)[...] = 0
    if not is_in_order:
        element = np.dtype(f"V{itemsize}")
        values = np.ndarray(shape, element, out)
        untile(np.ndarray(grid + tile, element, tiles), tuple(map(slice, shape)), values)
    return out


@functools.lru_cache(16)
def _blosc2_tiles(layer: bytes) -> tuple[Any, Any, Any]:
    """The shape, grid and tile in a frame's `b2nd` layer, which is MessagePack of fixed widths."""
    axes = layer[7]
    lengths = struct.unpack_from(">8x" + "x" + "xQ" * axes + ("x" + "xI" * axes) * 2, layer)
    shape, chunk, tile = lengths[:axes], lengths[axes : 2 * axes], lengths[2 * axes :]
    if shape != chunk or any(step >= 2 * n for step, n in zip(tile, shape, strict=True)):
        raise NeedsPlugin
    return shape, tuple(-(-n // step) for n, step in zip(shape, tile, strict=True)), tile


def _unpack_blosc2(chunk: memoryview, out: memoryview) -> None:
    flags, size, packed, filters, more_flags = struct.unpack_from("<2xBxI4xI6s9xB", chunk)
    is_lazy_or_timed = more_flags & 0x88
    _require(size == len(out) and packed <= len(chunk))
    _require(not is_lazy_or_timed and more_flags >> 4 != _BLOSC2_UNSET)
    # For a codec or filter that isn't built in, the library would start a program to look for it.
    if flags & 5 != 5 or flags >> 5 > 4 or max(filters) > 4:
        raise NeedsPlugin
    # It undoes a delta in the result's memory, so only as the last step, or that memory shows.
    _require(_BLOSC2_DELTA not in filters.lstrip(b"\0\4")[1:])
    _require(len(_unpack("blosc2_decode", chunk[:packed], out, numthreads=1)) == size)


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
