"""The parts of the dates that a CF time stands for, as coordinates such as `time.month`."""

import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.generated import Generated
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.model.directions import PARTS_OF_A_DATE
from vfs.model.variable import Variable
from vfs.steps.decoding import decoded
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin

_SINCE = re.compile(r"\s*\w+\s+since\s.+", re.I)
_SEASONS = "DJF", "MAM", "JJA", "SON"


def has_dates(coordinate: Variable) -> bool:
    """Return whether a coordinate is a list of times that count from a date."""
    is_list = len(coordinate.spec.shape) == 1 and coordinate.spec.dtype.kind in "iuf"
    return is_list and _SINCE.fullmatch(coordinate.units or "") is not None


def parts_of_dates(
    variable: Variable, name: str, time: Variable, bounds: Variable | None
) -> dict[str, Variable]:
    """Return the coordinates that a variable gets from its coordinate `name`, which is `time`.

    A mean over an interval is dated by the middle of its `bounds`. CESM stamps it with the end,
    by which January's mean would count as February's.
    """
    methods = str(variable.attrs.get("cell_methods"))
    is_interval = re.search(rf"\b(time|{re.escape(time.dims[0])}): *(?!point)\w", methods)
    numbers = time
    if is_interval and bounds and bounds.spec.shape == (*time.spec.shape, 2):
        numbers = bounds if bounds.spec.dtype.kind in "iuf" else time
    holder = numbers._replace(origin=Origin.of_all([time.origin, numbers.origin]))

    def array(part: str, spec: ArraySpec) -> Array:
        return Generated(spec.shape, spec.dtype, partial(_read, time, numbers, part, spec))

    coords = {}
    for part in PARTS_OF_A_DATE:
        spec = ArraySpec(time.spec.shape, np.dtype("S3" if part == "season" else "i4"))
        full_name = f"{name}.{part}"
        coords[full_name] = holder.companion(full_name, spec, partial(array, part, spec), time.dims)
    return coords


def _read(
    time: Variable, numbers: Variable, part: str, spec: ArraySpec, start: int, stop: int
) -> NDArray[Any]:
    require_worker_thread()
    import cftime  # imported late, because few inputs need it

    width = len(numbers.spec.shape)  # a time has one number, and its bounds have two
    values = decoded(numbers).array().read_elements(start * width, stop * width)
    middles = values.reshape(-1, width).mean(axis=1, dtype="f8")
    units = (time.units or "").strip()
    if units.startswith("nanoseconds"):  # as xarray may write; cftime lacks that unit
        units, middles = units.replace("nano", "micro"), middles / 1000
    try:
        if not np.isfinite(middles).all():
            raise ValueError("a time is missing")
        dates = cftime.num2date(middles, units, str(time.attrs.get("calendar", "standard")))
    except (ValueError, TypeError, OverflowError) as error:
        cause = f"{time.name} can't be read as dates: {error}"
        raise InputError(time.origin.files[0].path, cause) from None
    if part == "season":
        return np.array([_SEASONS[date.month // 3 % 4] for date in dates], spec.dtype)
    field = "dayofyr" if part == "dayofyear" else part
    return np.array([getattr(date, field) for date in dates], spec.dtype)
