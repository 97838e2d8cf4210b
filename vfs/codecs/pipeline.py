"""A dataset's pipeline of filters, undone outside h5py and its global lock."""

import struct
from collections.abc import Sequence

import numpy as np

from vfs.base.errors import BadData
from vfs.codecs.decoders import CODECS, Allocate, FilterCall, NeedsPlugin, join_blocks

Filters = tuple[tuple[int, tuple[int, ...]], ...]  # each one's ID and parameters

_FILTERS_THAT_DO_NOT_PACK = 2, 3  # shuffle and Fletcher-32
# What the libraries raise, and what a header's numbers cause when they make no sense.
_CORRUPT = (RuntimeError, ValueError, IndexError, ArithmeticError, struct.error)


def most_stored_bytes(nbytes: int) -> int:
    """Return a size that no filter pipeline makes a chunk of `nbytes` exceed."""
    return 2 * nbytes + 1024


def fresh_memory(nbytes: int) -> memoryview:
    return np.empty(nbytes, np.uint8).data


def decode(
    data: memoryview,
    filters: Filters,
    skipped: int,
    out: memoryview,
    allocate: Allocate = fresh_memory,
) -> None:
    """Fill `out` with one chunk's values, or raise `BadData` or `NeedsPlugin`.

    Bit i of `skipped` says that filter i wasn't applied.
    """
    if out.readonly:
        raise TypeError("cannot modify read-only memory")  # which the C libraries wouldn't notice
    steps = [each for i, each in enumerate(filters) if not skipped >> i & 1] if skipped else filters
    is_in_place = False
    for position in reversed(range(len(steps))):
        code, values = steps[position]
        room = allocate(most_stored_bytes(len(out))) if position else out
        try:
            result = CODECS[code].undo(FilterCall(data, values, room, allocate))
        except _CORRUPT:
            raise BadData(f"its {CODECS[code].what} is corrupt") from None
        except NeedsPlugin as need:
            # HDF5 doesn't check the length that a plugin gives, and would serve stray memory.
            is_unpacked = all(code in _FILTERS_THAT_DO_NOT_PACK for code, _ in steps[:position])
            if is_unpacked and need.nbytes < len(out):
                raise BadData(f"it holds {need.nbytes} bytes instead of {len(out)}") from None
            raise
        data, is_in_place = result, result.obj is not data.obj
    if len(data) != len(out):
        raise BadData(f"it holds {len(data)} bytes instead of {len(out)}")
    if not is_in_place:
        out[:] = data


def are_joinable(filters: Filters) -> bool:
    return len(filters) == 1 and CODECS[filters[0][0]].has_blocks(filters[0][1])


def decode_joined(chunks: Sequence[memoryview], filters: Filters, nbytes: int) -> memoryview | None:
    """Decode small chunks of `nbytes` each together, or return None if that fails.

    A call for each chunk would take longer than its work, and pass the GIL to and fro.
    """
    try:
        decode(join_blocks(chunks, nbytes), filters, 0, out := fresh_memory(len(chunks) * nbytes))
    except (BadData, *_CORRUPT):
        return None
    return out
