"""The shape that netCDF-4 gives a variable that has fewer records than others on its dimension."""

from vfs.hdf5.conventions import is_bare_dimension
from vfs.storage.h5jobs import H5, h5py, reraise_unless_damage


class UnlimitedDimensions:
    """The lengths of a file's unlimited dimensions. Each is that of its longest variable."""

    def __init__(self) -> None:
        self._lengths: dict[H5, int] = {}

    def shape_of(self, variable: H5) -> tuple[int, ...]:
        """Return the shape of a low-level dataset, as netCDF's readers see it."""
        dataset = h5py.Dataset(variable)
        shape = list(dataset.shape or ())
        try:
            for axis, limit in enumerate(dataset.maxshape or ()):
                if limit is None:
                    is_own = dataset.is_scale and axis == 0
                    for scale in [dataset] if is_own else dataset.dims[axis].values()[:1]:
                        shape[axis] = max(shape[axis], self._length_of(scale))
        except (KeyError, RuntimeError, TypeError, ValueError, IndexError) as error:
            reraise_unless_damage(error)  # a copy made object by object has dangling references
        return tuple(shape)

    def _length_of(self, scale: H5) -> int:
        if scale.id not in self._lengths:
            file, users = scale.file, scale.attrs.get("REFERENCE_LIST", ())
            lengths = [file[reference].shape[axis] for reference, axis in users]
            own = 0 if is_bare_dimension(scale.id) else scale.shape[0]
            self._lengths[scale.id] = max([own, *lengths])
        return self._lengths[scale.id]
