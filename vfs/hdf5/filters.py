"""Reading a dataset's list of filters, and checking the chunks that h5py will read."""

import contextlib
import ctypes
from itertools import product
from math import prod

from vfs.base.errors import BadData
from vfs.codecs.decoders import CODECS, NeedsPlugin
from vfs.codecs.pipeline import Filters, decode, fresh_memory, most_stored_bytes
from vfs.storage.h5jobs import H5, h5py, reraise_unless_damage


def known_filters(creation: H5) -> Filters | None:
    """Return the filters in a dataset's creation property list, or None if runfs lacks one."""
    described = map(creation.get_filter, range(creation.get_nfilters()))
    filters = tuple((code, values) for code, _, values, _ in described)
    return filters if all(code in CODECS for code, _ in filters) else None


def may_skip_edge_filters(creation: H5) -> bool:
    """Return whether HDF5 may have stored edge chunks unfiltered, with no mark in their mask.

    h5py has no call for this option, so the C library is asked.
    """
    options = ctypes.c_uint()
    try:
        get_options = ctypes.PyDLL(h5py.h5p.__file__).H5Pget_chunk_opts
    except (OSError, AttributeError):
        return True
    return bool(get_options(ctypes.c_int64(creation.id), ctypes.byref(options)) or options.value)


def check_chunk_sizes(dataset: H5, start: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Raise BadData if a chunk in a box that h5py is about to read is corrupt.

    HDF5 2.0 doesn't check a chunk's decoded size, and fills up a short one with stray memory.
    """
    creation = dataset.get_create_plist()
    if creation.get_layout() != h5py.h5d.CHUNKED or dataset.dtype.hasobject:
        return
    filters = known_filters(creation)
    if not filters:
        return  # with no filter, HDF5 reports the full size whatever was stored
    chunk, may_be_plain = creation.get_chunk(), may_skip_edge_filters(creation)
    out = fresh_memory(prod(chunk) * dataset.get_type().get_size())
    # Where no chunk is stored, HDF5 leaves the size unset, and h5py would allocate that much.
    room = fresh_memory(most_stored_bytes(len(out)))
    along = (range(s - s % c, s + n, c) for s, n, c in zip(start, shape, chunk, strict=True))
    for corner in product(*along):
        try:
            skipped, stored = dataset.read_direct_chunk(corner, out=room)
        except ValueError:
            if size := dataset.get_chunk_info_by_coord(corner).size:
                raise BadData(f"{size} stored bytes can't hold {len(out)}") from None
            continue
        except (OSError, RuntimeError) as error:
            reraise_unless_damage(error)
            continue  # not stored, or HDF5 is about to meet the same damage
        if not (may_be_plain and len(stored) == len(out)):
            with contextlib.suppress(NeedsPlugin):
                decode(memoryview(stored), filters, skipped, out)
