"""Which way an axis runs in space or time, as far as its name and its coordinate tell."""

import re

from vfs.model.variable import ENTRY, Axes, Variable

X, Y, Z, TIME = "x", "y", "z", "t"
SPACE = X, Y, Z
# The attribute by which a coordinate says that its values are the centres of a simulation's cells.
POSITION, CELL_CENTRE = "position", "cell centre"
# A time that counts from a date comes with a coordinate for each of these, such as `time.month`.
PARTS_OF_A_DATE = "year", "season", "month", "day", "dayofyear", "hour"

_WORDS = {
    **dict.fromkeys(("x", "lon", "longitude"), X),
    **dict.fromkeys(("y", "lat", "latitude"), Y),
    **dict.fromkeys(("z", "depth", "height", "altitude", "lev", "level"), Z),
    **dict.fromkeys(("t", "time", "xtime"), TIME),
}
_UNITS = {X: r"degrees?_?E(ast)?", Y: r"degrees?_?N(orth)?", TIME: r"\w+ since .*"}


def direction_of(name: str, coordinate: Variable | None) -> str | None:
    """Return `X`, `Y`, `Z` or `TIME`, by CF's attributes or else by a word of the name."""
    units, attrs, _ = coordinate.metadata() if coordinate else (None, {}, None)
    for attribute in ("axis", "cartesian_axis"):
        if (letter := str(attrs.get(attribute)).lower()) in (*SPACE, TIME):
            return letter
    for direction, pattern in _UNITS.items():
        if re.fullmatch(pattern, units or "", re.IGNORECASE):
            return direction
    if attrs.get("positive") in ("up", "down"):
        return Z
    return _by_words(name) or _by_words(str(attrs.get("standard_name", "")))


def _by_words(name: str) -> str | None:
    if "flight" in name.lower():
        return None  # a neutron's time of flight is an axis of one measurement
    found = {_WORDS[word] for word in re.split(r"[\W_]+", name.lower()) if word in _WORDS}
    return found.pop() if len(found) == 1 else None


def part_of_date(name: str) -> str | None:
    """Return "month" for the coordinate `time.month`, and None for one that the input has."""
    time, _, part = name.rpartition(".")
    return part if time and part in PARTS_OF_A_DATE else None


def index_name(dim: str) -> str:
    """Return the name of the coordinate that has a slice's indexes in the whole, along an axis."""
    return f"{dim}.index"


def bounds_name(name: str) -> str:
    """Return the name under which a coordinate has the bounds of its cells, a record for each."""
    return f"{name}.bounds"


def recorded_coordinates(axes: Axes) -> dict[str, Variable]:
    """Return the coordinates that the input has, and not those that runfs numbers or works out."""
    indexes = {ENTRY, *map(index_name, axes.dims)}
    return {
        name: each
        for name, each in axes.coords.items()
        if name not in indexes and not part_of_date(name) and not name.endswith(bounds_name(""))
    }


def indexes_along(axes: Axes, dim: str) -> Variable | None:
    """Return the indexes that an axis's positions had before any selection, if those are known."""
    found = (axes.coords.get(name) for name in (ENTRY, index_name(dim)))
    return next((each for each in found if each and each.dims == (dim,)), None)


def labels_along(axes: Axes, dim: str) -> dict[str, Variable]:
    """Return the input's numeric coordinates along one axis, that of its own name first."""
    found = {
        name: each
        for name, each in recorded_coordinates(axes).items()
        if each.dims == (dim,) and each.spec.dtype.kind in "iuf"
    }
    return dict(sorted(found.items(), key=lambda item: item[0] != dim))


def time_of(axes: Axes, dim: str) -> Variable | None:
    """Return the coordinate that gives the time along an axis."""
    labels = labels_along(axes, dim).items()
    return next((each for name, each in labels if direction_of(name, each) == TIME), None)


def is_time(axes: Axes, dim: str) -> bool:
    return direction_of(dim, axes.coords.get(dim)) == TIME


def direction_along(axes: Axes, dim: str) -> str | None:
    """Return an axis's direction. Failing its own name, its labels may tell one in space."""
    if own := direction_of(dim, axes.coords.get(dim)):
        return own
    told = {direction_of(*label) for label in labels_along(axes, dim).items()} & {*SPACE}
    return told.pop() if len(told) == 1 and dim not in axes.coords else None


def places_in_time(axes: Axes) -> list[str]:
    """Name the coordinates that place the points anew at each time, as WRF's `XLAT` does."""
    return [
        name
        for name, each in recorded_coordinates(axes).items()
        if len(each.dims) > 1
        and each.dims[0] == axes.dims[0]
        and each.spec.dtype.kind in "iuf"
        and is_time(axes, axes.dims[0])
        and direction_of(name, each) in SPACE
    ]
