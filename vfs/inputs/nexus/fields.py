"""The groups and fields of a NeXus file, as an h5py job reads them."""

import contextlib
import posixpath
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Floats
from vfs.hdf5.links import LinkPolicy, files_behind, open_object
from vfs.hdf5.types import spec_of
from vfs.hdf5.values import load_filters, read_attributes, to_json
from vfs.hdf5.walk import DAMAGE, has_link, member_names
from vfs.inputs.nexus.units import Dimension, scale_of
from vfs.storage.h5jobs import H5, damage_cause, h5py, reraise_unless_damage

_MAX_VALUES = 2**25  # of a mask, or of a scan's angles
_MAX_SHORT_FLOATS = 2**18


class Node:
    """A path in an open NeXus file. It is false if the file has no such name."""

    def __init__(self, file: H5, policy: LinkPolicy, path: str = "/") -> None:
        self.file = file
        self.policy = policy
        self.path = path
        self.name = posixpath.basename(path)
        self._attributes: dict[str, Any] | None = None

    def __truediv__(self, path: str) -> "Node":
        return Node(self.file, self.policy, posixpath.normpath(posixpath.join(self.path, path)))

    def __bool__(self) -> bool:
        try:
            return has_link(self.file, self.path)
        except DAMAGE as error:  # as where a field stands in place of a group on the way
            reraise_unless_damage(error)
            return False

    def fault(self, cause: str) -> BadData:
        return BadData(f"{self.path}: {cause}")

    def open(self) -> H5:
        """Return the low-level object, or raise `BadData` with the path in its message."""
        try:
            return open_object(self.file, self.path, self.policy)[0]
        except DAMAGE as error:
            reraise_unless_damage(error)
            raise self.fault(damage_cause(error)) from None

    def target(self) -> H5 | None:
        """Return the low-level object, which is equal by any path. A broken link leads to None."""
        with contextlib.suppress(BadData):
            return self.open() if self else None
        return None

    def is_same_as(self, other: "Node") -> bool:
        target = self.target()
        return target is not None and target == other.target()

    def children(self) -> list["Node"]:
        group = self.open() if self else None
        if not isinstance(group, h5py.h5g.GroupID):
            return []
        return [self / name for name in member_names(group)]

    def groups(self, nx_class: str) -> list["Node"]:
        """Return the members of a NeXus class. Those that can't be opened are passed over."""
        found = []
        for child in self.children():
            try:
                if child.label("NX_class") == nx_class:
                    found.append(child)
            except BadData:
                continue
        return found

    def group(self, usual_name: str, nx_class: str) -> "Node":
        """Return the member with the usual name, or else the only one of the class."""
        usual = self / usual_name
        others = [] if usual else self.groups(nx_class)
        return others[0] if len(others) == 1 else usual

    def attribute(self, name: str) -> Any:
        if self._attributes is None:
            self.open()
            self._attributes = read_attributes(self.file, self.path, self.policy)
        return self._attributes.get(name)

    def label(self, attribute: str) -> str:
        """Return the text of an attribute, which may be stored as a list of one."""
        value = self.attribute(attribute)
        if isinstance(value, list) and value:
            value = value[0]
        return value.strip() if isinstance(value, str) else ""

    @property
    def is_field(self) -> bool:
        """Whether it is a dataset that holds any value."""
        found = self.open() if self else None
        return isinstance(found, h5py.h5d.DatasetID) and prod(spec_of(found).shape) > 0

    @property
    def spec(self) -> ArraySpec:
        return spec_of(self.open())

    def values(self, *index: int) -> NDArray[Any]:
        """Read a field, or the part of it at an index of its first axes."""
        dataset = self.open()
        try:
            files_behind(self.file, self.path, self.policy)
            if prod(spec_of(dataset).shape[len(index) :]) > _MAX_VALUES:
                raise BadData(f"it has more than the limit of {_MAX_VALUES} values")
            load_filters(dataset)
            return np.atleast_1d(h5py.Dataset(dataset)[index])
        except DAMAGE as error:
            reraise_unless_damage(error)
            raise self.fault(damage_cause(error)) from None

    def text(self) -> str:
        return str(to_json(self.values().flat[0])).strip() if self.is_field else ""

    def numbers(self) -> Floats:
        values = self.values()
        if values.dtype.kind not in "biuf":
            raise self.fault("it doesn't hold numbers")
        if values.dtype == np.float32 and values.size <= _MAX_SHORT_FLOATS:
            values = values.astype(str)  # so that the float32 0.1 becomes 0.1, not 0.100000001
        return values.astype(np.float64)

    def scale(self, dimension: Dimension, attribute: str = "units") -> float | None:
        """Return the size of its units in ours, or None if it names none."""
        units = self.label(attribute)
        if not units:
            return None
        scale = scale_of(units, dimension)
        if scale is None:
            raise self.fault(f"{units!r} is no unit of {dimension} that runfs knows")
        return scale


def first_field(*candidates: Node) -> Node | None:
    return next((node for node in candidates if node.is_field), None)


def first_number(*candidates: Node) -> float | None:
    field = first_field(*candidates)
    value = field.numbers().item(0) if field else np.nan
    return value if np.isfinite(value) else None


def first_remark(*candidates: Node) -> str:
    """Return the first text that can be read, and pass over any that can't."""
    for field in candidates:
        with contextlib.suppress(BadData):
            if text := field.text():
                return text
    return ""


def detector_of(entry: Node) -> Node:
    return entry.group("instrument", "NXinstrument").group("detector", "NXdetector")
