"""Virtual HDF5 files: metadata that h5py has written, with lazy arrays as their data."""

from collections.abc import Callable, Mapping

from vfs.arrays.array import Array
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.hdf5.skeleton import NewDataset, NewObject, Skeleton, declare
from vfs.storage.storage import Storage

_PIECE_BYTES = 1000


class FilledSkeleton(Concatenation):
    """The bytes of an HDF5 file, made of its metadata and an array for each data region.

    `weight` is the memory that it takes in a cache. `label` names the file in errors.
    """

    def __init__(self, label: str, skeleton: Skeleton, array_at: Callable[[str], Array]) -> None:
        pieces: list[Content] = [Literal(skeleton.texts[0])]
        for (path, size), text in zip(skeleton.holes, skeleton.texts[1:], strict=True):
            values = array_at(path)
            if values.nbytes != size:
                raise InputError(label, f"{path} takes {size} bytes, not {values.nbytes}")
            pieces += [values, Literal(text)]
        super().__init__(pieces)
        self.weight = sum(map(len, skeleton.texts)) + _PIECE_BYTES * len(pieces)


def hdf5_file(storage: Storage, label: str, objects: Mapping[str, NewObject]) -> FilledSkeleton:
    """Return the file that holds these objects, under their paths and in this order.

    Groups on the way to a path need not be declared. This runs an h5py job. It reads no array,
    except to measure variable-length text.
    """
    declared = {_absolute(path): new for path, new in objects.items()}
    arrays = {}
    for path, new in declared.items():
        if isinstance(new, NewDataset):
            data, scales = new.data, [scale and _absolute(scale) for scale in new.scales]
            if isinstance(data, Array):
                arrays[path], data = data, ArraySpec(data.shape, data.dtype)
            declared[path] = new._replace(data=data, scales=scales)
    skeleton = storage.run_without_file(label, declare, declared)
    return FilledSkeleton(label, skeleton, arrays.__getitem__)


def _absolute(path: str) -> str:
    return "/" + path.strip("/")
