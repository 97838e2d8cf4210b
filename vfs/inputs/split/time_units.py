"""CF's units of time, such as "days since 2000-01-01", and the conversion between two of them."""

import posixpath
import re
from collections.abc import Sequence
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from vfs.hdf5.inventory import Item
from vfs.inputs.split.parts import Part, odd_one_out

_SINCE = re.compile(r"\s*(?P<unit>[A-Za-z_]+)\s+since\s+(?P<origin>.+)", re.I)
_PART_OF_A_SECOND = re.compile(r"(?<=:[0-9]{2})\.[0-9]+")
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


def _is_duration(item: Item) -> bool:
    return item.text("units") in _SECONDS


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

    The result is empty unless the dataset is a time, or a duration, whose units or calendar differ.
    """
    items = [part.items[path] for part in parts]
    _refuse_other_kinds(path, parts)
    is_alike = is_cf_time if is_cf_time(items[0]) else _is_duration
    if not is_alike(items[0]):
        return {}
    spellings = [(item.text("units"), item.text("calendar")) for item in items]
    if len(set(spellings)) == 1 or not all(map(is_alike, items)):
        return {}
    calendars = [_CALENDAR_NAMES.get(name.lower(), name.lower()) for _, name in spellings]
    if all(_is_after_the_reform(units) for units, _ in spellings):
        calendars = ["standard" if name == "proleptic_gregorian" else name for name in calendars]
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
    in_seconds = [(own_step, own - origin) for own_step, own in meanings]
    if all(item.spec and item.spec.dtype.kind in "iu" for item in items):
        units, step = _unit_for_integers(units, step, in_seconds)
    return {
        part.number: Shift(units, calendar, own_step / step, offset / step)
        for part, (own_step, offset) in zip(parts, in_seconds, strict=True)
    }


def _refuse_other_kinds(path: str, parts: Sequence[Part]) -> None:
    """Refuse a time that counts from an origin in one part, and has other units in another."""
    with_units = [part for part in parts if part.items[path].text("units")]
    by_kind = {is_cf_time(part.items[path]): part for part in reversed(with_units)}
    if len(by_kind) > 1:
        theirs, ours = (by_kind[kind].items[path].text("units") for kind in (False, True))
        raise by_kind[False].fault(
            f"{path} has the units {theirs!r}, which can't be converted to {ours!r} of "
            f"{by_kind[True].name}"
        )


def _is_after_the_reform(units: str) -> bool:
    """Return whether the origin is one that the standard and the proleptic calendar agree on."""
    year = re.search(r"since\s+([0-9]{4})-", units, re.I)
    return year is not None and int(year[1]) > 1582


def _unit_for_integers(
    units: str, step: Fraction, in_seconds: Sequence[tuple[Fraction, Fraction]]
) -> tuple[str, Fraction]:
    """Return the first part's unit or, if need be, a shorter one in which all times are whole."""
    choices = {units: step}
    match = _SINCE.fullmatch(units)
    since = f" since {match['origin']}" if match else ""
    choices |= {name + since: each for name, each in _SECONDS.items() if each < step}
    for text, seconds in choices.items():
        if all(own % seconds == 0 and offset % seconds == 0 for own, offset in in_seconds):
            return text, seconds
    return units, step


@lru_cache(maxsize=64)
def _parse(units: str, calendar: str) -> tuple[Fraction, Fraction]:
    """Return the seconds in a unit, and those from the start of the year 1 to the origin."""
    import cftime  # imported late, because few merges need it

    match = _SINCE.fullmatch(units)
    if match is None:
        return _SECONDS[units], Fraction(0)
    # cftime knows nothing shorter than a microsecond, as a unit or in an origin.
    digits = _PART_OF_A_SECOND.search(match["origin"])
    unit, whole_seconds = match["unit"].lower(), _PART_OF_A_SECOND.sub("", match["origin"])
    known_unit = "seconds" if unit in _SECONDS else unit
    origin, later = cftime.num2date([0, 1], f"{known_unit} since {whole_seconds}", calendar)
    year_1 = origin.replace(year=1, month=1, day=1, hour=0, minute=0, second=0)
    step = _SECONDS.get(unit) or _seconds(later - origin)
    return step, _seconds(origin - year_1) + Fraction(digits[0] if digits else 0)


def _seconds(span: timedelta) -> Fraction:
    return Fraction(span // timedelta(microseconds=1), 10**6)
