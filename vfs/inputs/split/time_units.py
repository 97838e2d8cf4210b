"""CF's units of time, such as "days since 2000-01-01", and the conversion between two of them."""

import posixpath
import re
from collections.abc import Sequence
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from vfs.hdf5.inventory import Item
from vfs.inputs.split.parts import Part, odd_one_out

_SINCE = re.compile(r"\s*(?P<unit>[A-Za-z_]+)\s+since\s+(?P<origin>.+)", re.I)
# The seconds in each unit, from the longest to the shortest.
_SECONDS = {
    "days": Fraction(86400),
    "hours": Fraction(3600),
    "minutes": Fraction(60),
    "seconds": Fraction(1),
    "milliseconds": Fraction(1, 10**3),
    "microseconds": Fraction(1, 10**6),
    "nanoseconds": Fraction(1, 10**9),
}
_CALENDAR_NAMES = {
    "": "standard",
    "gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


class Shift(NamedTuple):
    """A part's time `t` is `t * factor + offset` in the merged `units`."""

    units: str
    calendar: str  # as the first part spells it
    factor: Fraction
    offset: Fraction

    @property
    def changes_nothing(self) -> bool:
        return self.factor == 1 and self.offset == 0

    @property
    def keeps_integers(self) -> bool:
        return self.factor.denominator == self.offset.denominator == 1 and abs(self.offset) < 2**62


def is_cf_time(item: Item) -> bool:
    return _SINCE.fullmatch(item.text("units")) is not None


def bounded_times(part: Part) -> dict[str, str]:
    """Return the path of each time by the path of its bounds, which have that time's units."""
    found = {}
    for path, item in part.items.items():
        name = item.text("bounds") or item.text("climatology")
        bounds = posixpath.join(posixpath.dirname(path), name)
        if name and bounds in part.items and is_cf_time(item):
            own = part.items[bounds]
            if not is_cf_time(own) or own.text("units") == item.text("units"):
                found[bounds] = path
    return found


def time_shifts(path: str, parts: Sequence[Part]) -> dict[int, Shift]:
    """Return, by its number, how each part's times are brought to the first part's origin.

    The result is empty unless the dataset is a time whose units or calendar are spelt differently.
    """
    items = [part.items[path] for part in parts]
    if not is_cf_time(items[0]):
        return {}
    spellings = [(item.text("units"), item.text("calendar")) for item in items]
    if len(set(spellings)) == 1 or not all(map(is_cf_time, items)):
        return {}
    calendars = [_CALENDAR_NAMES.get(name.lower(), name.lower()) for _, name in spellings]
    odd, usual = odd_one_out(calendars)
    if odd is not None:
        raise parts[odd].fault(
            f"{path} has the calendar {calendars[odd]}, but {calendars[usual]} in "
            f"{parts[usual].name}"
        )
    meanings = []
    for part, (units, _) in zip(parts, spellings, strict=True):
        try:
            meanings.append(_parse(units, calendars[0]))
        except (ValueError, TypeError, OverflowError) as error:
            raise part.fault(
                f"{path} has the units {units!r}, which can't be converted: {error}"
            ) from None
    (units, calendar), (step, origin) = spellings[0], meanings[0]
    in_seconds = [(own_step, _seconds(own - origin)) for own_step, own in meanings]
    if all(item.spec and item.spec.dtype.kind in "iu" for item in items):
        units, step = _unit_for_integers(units, step, in_seconds)
    return {
        part.number: Shift(units, calendar, own_step / step, offset / step)
        for part, (own_step, offset) in zip(parts, in_seconds, strict=True)
    }


def _unit_for_integers(
    units: str, step: Fraction, in_seconds: Sequence[tuple[Fraction, Fraction]]
) -> tuple[str, Fraction]:
    """Return the first part's unit or, if need be, a shorter one in which all times are whole."""
    choices = {units: step}
    origin = re.split(r"\s+since\s+", units, maxsplit=1, flags=re.I)[1]
    choices |= {f"{name} since {origin}": each for name, each in _SECONDS.items() if each < step}
    for text, seconds in choices.items():
        if all(own % seconds == 0 and offset % seconds == 0 for own, offset in in_seconds):
            return text, seconds
    return units, step


@lru_cache(maxsize=64)
def _parse(units: str, calendar: str) -> tuple[Fraction, Any]:
    """Return the seconds in a unit, and the date that is counted from."""
    import cftime  # imported late, because few merges need it

    match = _SINCE.fullmatch(units)
    assert match
    if match["unit"].lower() in _SECONDS:  # cftime doesn't know nanoseconds
        origin = cftime.num2date(0, f"seconds since {match['origin']}", calendar)
        return _SECONDS[match["unit"].lower()], origin
    origin, later = cftime.num2date([0, 1], units, calendar)
    return _seconds(later - origin), origin


def _seconds(span: timedelta) -> Fraction:
    return Fraction(span // timedelta(microseconds=1), 10**6)
