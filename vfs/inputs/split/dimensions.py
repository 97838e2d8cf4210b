"""Dimension scales in a merge. netCDF takes each variable's shape from them, so they must grow."""

from collections.abc import Collection, Iterable

import numpy as np

from vfs.arrays.generated import Constant
from vfs.base.spec import ArraySpec
from vfs.hdf5.inventory import DATASET, Item
from vfs.hdf5.skeleton import SCALE_LISTS, bare_dimension_name
from vfs.inputs.split.plan import MergePlan

_NUMBER, _NUMBERS = "_Netcdf4Dimid", "_Netcdf4Coordinates"  # of a dimension; of a variable's
_BARE_RULE = "a dimension with no values, as long as its variables"
_BARE_TYPE = np.dtype(">f4")


def is_bookkeeping(item: Item, attribute: str) -> bool:
    """Return whether HDF5 or netCDF wrote an attribute for its own use."""
    if attribute in ("CLASS", "NAME"):
        return item.text("CLASS") == "DIMENSION_SCALE"
    return attribute in (*SCALE_LISTS, _NUMBER, _NUMBERS, "_NCProperties", "_nc3_strict")


def is_scale(path: str, item: Item) -> bool:
    return item.scales[:1] == ((path,),)


def axes_along(datasets: Iterable[tuple[str, Item]], scales: Collection[str]) -> dict[str, int]:
    """Return the axis of each dataset that has one of these scales, or one on the same axis."""
    axes = [(path, *each) for path, item in datasets for each in enumerate(item.scales)]
    wanted = set(scales)
    wanted.update(*(each for _, _, each in axes if not wanted.isdisjoint(each)))
    return {path: axis for path, axis, each in reversed(axes) if not wanted.isdisjoint(each)}


def resize_bare_dimension(plan: MergePlan, path: str, length: int) -> None:
    plan.compute(path, Constant(ArraySpec((length,), _BARE_TYPE)), _BARE_RULE)
    plan.edit(path, {"NAME": bare_dimension_name(length)})


def add_bare_dimension(plan: MergePlan, path: str, length: int) -> str:
    """Add a netCDF dimension with no coordinate, and return its path."""
    path = plan.add(path, Constant(ArraySpec((length,), _BARE_TYPE)), _BARE_RULE)
    make_scale(plan, path, bare_dimension_name(length))
    plan.entries[path].item = plan.entries[path].item._replace(is_bare_dimension=True)
    return path


def make_scale(plan: MergePlan, path: str, name: str) -> None:
    """Turn a dataset with one axis into a dimension scale."""
    plan.set_attribute(path, "CLASS", "DIMENSION_SCALE")
    plan.set_attribute(path, "NAME", name)
    plan.entries[path].item = plan.entries[path].item._replace(scales=((path,),))


def fit_netcdf_dimensions(plan: MergePlan) -> None:
    """Once all is placed, give each dimension the length of its variables, and its own number."""
    if not plan.is_netcdf:
        return
    items = {path: entry.item for path, entry in plan.entries.items() if entry.item.kind == DATASET}
    users: dict[str, list[tuple[str, int]]] = {p: [] for p in items if is_scale(p, items[p])}
    for path, item in items.items():
        for axis, scales in enumerate(() if item.is_bare_dimension else item.scales):
            for scale in users.keys() & scales:
                users[scale].append((path, axis))
    for scale, on_it in users.items():
        _fit_dimension(plan, scale, on_it)
    _number_dimensions(plan, items, list(users))


def _fit_dimension(plan: MergePlan, scale: str, users: list[tuple[str, int]]) -> None:
    dimension = plan.entries[scale].item
    lengths = [plan.entries[path].shape[axis] for path, axis in users]
    length = max(lengths, default=dimension.shape[0])
    if dimension.is_bare_dimension:
        resize_bare_dimension(plan, scale, length)
    for (path, axis), own in zip(users, lengths, strict=True):
        if own == length:
            continue
        if not dimension.is_unlimited:
            cause = f"{path} would be {own} long on the dimension {scale}, and others {length}"
            raise plan.owner(path).fault(cause)
        shape = plan.entries[path].shape
        plan.pad(path, (*shape[:axis], length, *shape[axis + 1 :]))


def _number_dimensions(plan: MergePlan, items: dict[str, Item], scales: list[str]) -> None:
    """Number the dimensions afresh, since those that come from different parts may clash."""

    def old_number(scale: str) -> float:
        value = items[scale].attribute(_NUMBER)
        return value.numbers[0] if value and value.numbers else np.inf

    numbers = {scale: number for number, scale in enumerate(sorted(scales, key=old_number))}
    for path, item in items.items():
        plan.set_attribute(
            path, _NUMBER, np.array(numbers[path], "i4") if path in numbers else None
        )
        own = [numbers[axis[0]] for axis in item.scales if axis and axis[0] in numbers]
        # Only a coordinate with several axes needs the list: as a scale, it can have no scales.
        is_needed = path in numbers and len(own) == len(item.shape) > 1
        plan.set_attribute(path, _NUMBERS, np.array(own, "i4") if is_needed else None)
