"""Dimension scales in a merge. netCDF takes each variable's shape from them, so they must grow."""

from collections.abc import Collection, Iterable

import numpy as np

from vfs.arrays.generated import Constant
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.hdf5.inventory import Item
from vfs.hdf5.skeleton import BARE_DIMENSION
from vfs.inputs.split.plan import MergePlan

_NETCDF_FLOAT_FILL = 9.969209968386869e36


def axes_along(datasets: Iterable[tuple[str, Item]], scales: Collection[str]) -> dict[str, int]:
    """The axis of each dataset that has one of these scales, or one on the same axis."""
    axes = [(path, *each) for path, item in datasets for each in enumerate(item.scales)]
    wanted = set(scales)
    wanted.update(*(each for _, _, each in axes if not wanted.isdisjoint(each)))
    return {path: axis for path, axis, each in reversed(axes) if not wanted.isdisjoint(each)}


def fill_value(item: Item, *, is_default_zero: bool) -> bytes:
    """The bytes of a missing value, by the dataset's attributes, or else zero or netCDF's own."""
    if item.spec is None or item.spec.shape != item.shape:
        return b""
    dtype = item.spec.dtype
    if dtype.kind not in "iuf" or dtype.itemsize != item.itemsize:
        return b""
    values = (item.attribute(name) for name in ("_FillValue", "missing_value"))
    number = next((value.numbers[0] for value in values if value and value.numbers), None)
    if number is None and is_default_zero:
        return b""
    if number is None and dtype.kind == "f":
        number = _NETCDF_FLOAT_FILL
    elif number is None:
        limits, is_wide = np.iinfo(dtype), dtype.itemsize == 8
        number = limits.max - is_wide if dtype.kind == "u" else limits.min + 1 + is_wide
    with np.errstate(all="ignore"):
        return np.array([number]).astype(dtype).tobytes()


def resize_bare_dimension(plan: MergePlan, path: str, length: int) -> None:
    dtype = np.dtype(f"V{plan.entries[path].item.itemsize}")
    spec = plan.entries[path].item.spec
    values = Constant(ArraySpec((length,), spec.dtype if spec else dtype))
    plan.compute(path, values, "a dimension with no values, as long as its variables")
    plan.edit(path, {"NAME": f"{BARE_DIMENSION}{length:10}"})


def fit_netcdf_dimensions(plan: MergePlan) -> None:
    """Once all is placed, give each of netCDF's dimensions the length of its variables."""
    users: dict[str, list[tuple[str, int]]] = {}
    for path, item in plan.datasets():
        for axis, scales in enumerate(() if item.is_bare_dimension else item.scales):
            for scale in scales:
                users.setdefault(scale, []).append((path, axis))
    is_netcdf = plan.entries["/"].item.attribute("_NCProperties")
    for scale, item in plan.datasets():
        is_scale = item.scales[:1] == ((scale,),)
        if not (
            item.is_bare_dimension or (is_scale and (is_netcdf or item.attribute("_Netcdf4Dimid")))
        ):
            continue
        plan.entries[scale].is_unlimited = item.is_unlimited
        lengths = {each: plan.entries[each[0]].shape[each[1]] for each in users.get(scale, ())}
        length = max(lengths.values(), default=plan.entries[scale].shape[0])
        if item.is_bare_dimension and length != plan.entries[scale].shape[0]:
            resize_bare_dimension(plan, scale, length)
        for (path, axis), own in lengths.items():
            entry = plan.entries[path]
            if own == length:
                continue
            if not item.is_unlimited:
                cause = f"{path} would be {own} long on the dimension {scale}, and others {length}"
                raise InputError(entry.template.path, cause)
            shape = (*entry.shape[:axis], length, *entry.shape[axis + 1 :])
            plan.pad(path, shape, fill_value(entry.item, is_default_zero=False))
