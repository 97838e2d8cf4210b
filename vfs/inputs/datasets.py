"""What all hierarchies of groups and datasets have in common, whether one file's or a merge's."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from vfs.arrays.retyped import Retyped
from vfs.base.names import SECOND_NAME, safe_name
from vfs.base.spec import ArraySpec
from vfs.hdf5.conventions import Dimension
from vfs.model.directions import bounds_name
from vfs.model.group import Group, Link, Member, Section
from vfs.model.variable import Axes, Description, Metadata, Variable, entry_coordinates
from vfs.steps.dates import has_dates, parts_of_dates
from vfs.steps.decoding import decoded
from vfs.steps.derivation import derived
from vfs.steps.masked import check_mask
from vfs.storage.input_file import Origin

# What `safe_name` makes of a name that no directory can hold.
_STAND_IN = re.compile(r"%2E%2E|.{50,}~[0-9a-f]{16}", re.DOTALL)


def stored_section(names: Collection[str], make: Callable[[str], Member]) -> Section:
    """Return the section of a group's own members. `make` is given a name as it is stored."""

    def find(name: str) -> Member | None:
        if name in names:
            return make(name) if safe_name(name) == name else None
        if _STAND_IN.fullmatch(name):
            return next((make(each) for each in names if safe_name(each) == name), None)
        return None

    return Section(find, lambda: map(safe_name, names))


def link_to_group(origin: Origin, target: str, holder: str, group: Group) -> Link:
    """Return a link to the group at the path `target`, for the group at the path `holder`."""
    path = posixpath.relpath(_safe_path(target), _safe_path(holder))
    # A path such as `..` has no name that an ending could follow.
    return Link(origin, path, None if posixpath.basename(path) in (".", "..") else group)


def _safe_path(path: str) -> str:
    return "/" + "/".join(safe_name(step) for step in path.split("/") if step)


def variable_at(top: Group, path: str) -> Variable | None:
    """Return the dataset at a path below a group."""
    *parents, name = _safe_path(path)[1:].split("/")
    here: Member | None = top
    for parent in parents:
        here = here.find(parent) if isinstance(here, Group) else None
    return here.variable(name) if isinstance(here, Group) else None


def with_sibling_mask(variable: Variable, group: Callable[[], Group]) -> Variable:
    """Return the dataset with the `mask` of its group as its bad values."""

    def find() -> Variable | None:
        mask = group().variable("mask")
        if mask:
            check_mask(variable, mask)
        return mask

    return variable._replace(bad=find)


def dataset_metadata(facts: Description) -> Metadata:
    """Return the metadata in a dataset's description, which has its `attributes`."""
    attributes = facts["attributes"]
    units = _text(attributes.get("units", attributes.get("unit")))
    return Metadata(units, attributes, facts)


def _text(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, str) else None


def axes_by_scales(
    top: Callable[[], Group],
    dimensions_of: Callable[[str], Sequence[Dimension]],
    path: str,
    variable: Variable,
) -> Axes:
    """Return a dataset's axes. Its coordinates are its scales and what `coordinates` names."""

    def names_of(path: str) -> list[str | None]:
        return [dimension.name for dimension in dimensions_of(path)]

    def beside(path: str, name: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), name))

    def coordinate(path: str) -> Variable | None:
        # It gets no coordinates of its own, which could lead in a circle.
        found = variable_at(top(), path)
        return found and found.with_axes(Axes(dataset_axes(found, names_of(path), {}).dims, {}))

    paths = [dimension.scale for dimension in dimensions_of(path) if dimension.scale]
    named = variable.attrs.get("coordinates")
    for name in named.split() if isinstance(named, str) else ():
        paths.append(beside(path, name))
    candidates = {posixpath.basename(each): coordinate(each) for each in paths}
    for each in paths:
        name = posixpath.basename(each)
        if found := candidates[name]:
            stated = found.attrs.get("bounds")
            bounds = variable_at(top(), beside(each, stated)) if isinstance(stated, str) else None
            candidates[bounds_name(name)] = bounds and _as_records(bounds, found)
            if has_dates(found):
                candidates |= parts_of_dates(variable, name, found, bounds)
    return dataset_axes(variable, names_of(path), candidates)


def _as_records(bounds: Variable, coordinate: Variable) -> Variable | None:
    """Return one record of bounds for each cell, so that steps select them with the coordinate."""
    values = decoded(bounds)
    shape, dtype, _ = values.spec
    if not shape or shape[:-1] != coordinate.spec.shape or 0 in shape or dtype.kind not in "iuf":
        return None
    spec = ArraySpec(shape[:-1], np.dtype([("bounds", dtype, shape[-1:])]))
    records = derived(values, "records", spec, lambda: Retyped(values.array(), spec))
    return records.with_axes(Axes(coordinate.dims, {}))


def dataset_axes(
    variable: Variable, dims: Sequence[str | None], candidates: Mapping[str, Variable | None]
) -> Axes:
    """Return a dataset's axes, given the names that its file has for them.

    Those of the candidates that lie along these axes, with the same lengths, are its coordinates.
    """
    names: list[str] = []
    for axis in range(len(variable.spec.shape)):
        name = (dims[axis] if axis < len(dims) else None) or f"dim_{axis}"
        while name in names:
            name += SECOND_NAME
        names.append(name)
    lengths = dict(zip(names, variable.spec.shape, strict=True))
    coords = entry_coordinates(variable, names[0]) if names else {}
    for name, candidate in candidates.items():
        if candidate and candidate.spec.shape == tuple(map(lengths.get, candidate.dims)):
            coords[name] = candidate
    return Axes(tuple(names), coords)
