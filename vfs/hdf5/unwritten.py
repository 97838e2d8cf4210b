"""The job that finds the entries of a dataset for which nothing was ever stored."""

from collections import Counter
from math import prod

from vfs.hdf5.links import LinkPolicy, files_behind, open_dataset
from vfs.hdf5.placement import chunk_grid, reports_chunks_right
from vfs.storage.library import H5, h5py


def unwritten_entries(file: H5, path: str, policy: LinkPolicy) -> list[tuple[int, int]]:
    """Ascending (start, stop) along the first axis, where fill values stand in for any part.

    Empty where HDF5 can't tell, as for a virtual dataset.
    """
    files_behind(file, path, policy)  # refuses a link that may not be followed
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
