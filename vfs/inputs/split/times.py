"""The time in a series: finding it, reading it, and choosing between files where they overlap."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import cast
from vfs.arrays.generated import InMemory
from vfs.base.spelling import did_you_mean
from vfs.hdf5.conventions import NETCDF_FLOAT_FILL
from vfs.inputs.split.conversion import Conversion, conversion_of, is_number
from vfs.inputs.split.dimensions import is_scale
from vfs.inputs.split.parts import Part, Parts
from vfs.inputs.split.time_units import is_cf_time, time_shifts

MAX_TIMES = 10**7
_USUAL_NAMES = ("/time", "/Time", "/t", "/XTIME")  # of a time with no units; the last is WRF's
_NAMES_OF_DATES = ("/Times", "/xtime")  # WRF and MPAS write their times as text
_DATE = re.compile(rb"([0-9]{4})-([0-9]{2})-([0-9]{2})[_T ]([0-9]{2}):([0-9]{2}):([0-9]{2})")
_NO_DATE = 2 - 2**63  # netCDF's value for an int64 that was never written
_JUMP = 1.5  # times the longest step nearby
_NEARBY = 4
# Two times are one if they differ by no more than these parts of their value and of a step.
_ROUNDING, _OF_A_STEP = 1e-12, 1e-3
# Files that were modified closer together than this, as by a copy, don't tell which ran last.
_SAME_MOMENT_NS = 2 * 10**9

Times = dict[int, NDArray[Any]]  # each file's, by its number


class Time(NamedTuple):
    """The place of the time in the files of a series: a dataset, or an object's attribute."""

    path: str
    attribute: str = ""

    def __str__(self) -> str:
        return f"{self.path}@{self.attribute}" if self.attribute else self.path


def parse_time(text: str, member: Part) -> Time:
    """Return what --time names. A name that only a root attribute has is that attribute."""
    path = "/" + text.strip("/")
    holder, at, attribute = text.rpartition("@")
    if path not in member.items and (at or member.value("/", text)):
        return Time("/" + holder.strip("/"), attribute)
    return Time(path)


def find_time(member: Part) -> Time | None:
    """Return a netCDF file's own time, if it has one."""
    numbers = {
        path: item
        for path, item in member.items.items()
        if is_number(item) and len(item.shape) <= 1 and not item.is_bare_dimension
    }
    # The names that say the most come first, and then the file's order decides.
    dated = sorted(
        (path for path, item in numbers.items() if is_cf_time(item)),
        key=lambda path: (
            not is_scale(path, numbers[path]),
            numbers[path].text("standard_name") != "time" and numbers[path].text("axis") != "T",
            "time" not in posixpath.basename(path).lower(),
        ),
    )
    variables = [item for item in member.items.values() if not item.is_bare_dimension]
    in_use = {scale for item in variables for axis in item.scales for scale in axis}
    records = [path for path, item in member.items.items() if item.is_unlimited and path in in_use]
    if records:
        on_records = {p for p in numbers if any((each,) in numbers[p].scales for each in records)}
        choices = [
            *(path for path in dated if path in on_records),
            *(path for path in records[:1] if path in numbers),
            *(path for path in _USUAL_NAMES if path in on_records),
        ]
    else:
        choices = [p for p in dated if is_scale(p, numbers[p]) or prod(numbers[p].shape) == 1]
        # A tool that cuts a file down may fix the length of its time, such as WRF's.
        choices += [p for p in dated for name in _USUAL_NAMES if (name,) in numbers[p].scales]
    choices += [path for path in _NAMES_OF_DATES if is_text(member, Time(path))]
    return Time(choices[0]) if choices and member.is_netcdf else None


def is_text(member: Part, time: Time) -> bool:
    """Return whether a time is rows of netCDF's characters."""
    item = None if time.attribute else member.items.get(time.path)
    return bool(item and item.spec and item.spec.dtype == "S1" and len(item.shape) == 2)


def read_times(found: Parts, members: Sequence[Part], time: Time) -> Times:
    """Return each file's times as it stores them, without those that were never written."""
    times, count = {}, 0
    for member in members:
        if is_text(member, time) != is_text(members[0], time) and member.value(*time):
            raise member.fault(f"{time} is text here or in {members[0].name}, but not in both")
        read = _dates if is_text(member, time) else _stored_times
        values = read(found, member, time)
        count += len(values)
        if count > MAX_TIMES:
            raise member.fault(f"with it, {time} is past the limit of {MAX_TIMES} rows")
        values = _written(found, member, time, values)
        if not np.isfinite(values).all():
            raise member.fault(f"{time} is no number in row {np.argmin(np.isfinite(values))}")
        back = np.flatnonzero(values[1:] < values[:-1])
        if back.size:
            before, after = values[back[0] :][:2]
            raise member.fault(f"{time} steps back from {before} to {after} in row {back[0] + 1}")
        times[member.number] = values
    return times


def _stored_times(found: Parts, member: Part, time: Time) -> NDArray[Any]:
    value = member.value(*time)
    if value is None and time.attribute:
        raise member.fault(f"it has no attribute {time} to tell the time")
    if value is None:
        hint = did_you_mean(time.path, member.items).removesuffix("?")
        raise member.fault(f"it has no dataset {time} to tell the time{hint}")
    item = member.items[time.path]
    if time.attribute:
        if len(value.numbers or ()) != 1:
            raise member.fault(f"{time} is not one number, so it can't tell the time")
    elif not is_number(item) or len(item.shape) > 1:
        raise member.fault(f"{time} is no list of numbers, so it can't tell the time")
    elif item.is_bare_dimension:
        raise member.fault(f"{time} is a dimension with no values, so it can't tell the time")
    elif prod(item.shape) > MAX_TIMES:
        raise member.fault(f"{time} is past the limit of {MAX_TIMES} rows")
    if value.numbers is not None:
        return np.array(value.numbers, value.number_type)
    return member.entry(time.path).array(found.context).read_all().ravel()


def _dates(found: Parts, member: Part, time: Time) -> NDArray[np.int64]:
    """Return dates as numbers such as 20000124120000, which have their order in any calendar."""
    if prod(member.items[time.path].shape) > MAX_TIMES * len("2000-01-24_12:00:00"):
        raise member.fault(f"{time} is past the limit of {MAX_TIMES} rows")
    numbers = []
    for row, characters in enumerate(member.entry(time.path).array(found.context).read_all()):
        text = characters.tobytes().strip(b"\0 ")
        date = _DATE.fullmatch(text)
        if text and not date:
            raise member.fault(f"{time} has no date such as 2000-01-24_12:00:00 in row {row}")
        numbers.append(int(b"".join(date.groups())) if date else _NO_DATE)
    return np.array(numbers, np.int64)


def _written(found: Parts, member: Part, time: Time, times: NDArray[Any]) -> NDArray[Any]:
    """Return the times without the rows at the end that a job made room for and didn't fill."""
    given = member.value(time.path, "_FillValue")
    if given and given.numbers:
        fill = given.numbers[0]
    elif times.dtype.kind == "i" and times.itemsize > 1:
        fill = np.iinfo(times.dtype).min + (2 if times.itemsize == 8 else 1)
    else:
        fill = NETCDF_FLOAT_FILL
    is_fill = np.isnan(times) if np.isnan(fill) else times.astype(float) == fill
    count = len((~is_fill).tobytes().rstrip(b"\0"))
    if count < len(times):
        cause = f"{time} has its fill value from row {count} on, as when a job is killed"
        found.warn(member.file.path, cause, "{} goes without those rows")
    return times[:count]


def in_one_unit(members: Sequence[Part], times: Times, time: Time) -> Times:
    """Return the times in the units of the first file that has any, so that they compare."""
    timed = [member for member in members if len(times[member.number])]
    if time.attribute or not timed or is_text(timed[0], time):
        return times
    conversion = conversion_of(
        time.path, timed, time_shifts(time.path, timed), may_change_type=True
    )
    return times | converted(conversion, timed, times)


def converted(conversion: Conversion, members: Sequence[Part], times: Times) -> Times:
    """Return these files' times after a conversion that was made for the same files."""
    if not conversion.converters or conversion.dtype is None:
        return {member.number: times[member.number] for member in members}
    return {
        member.number: cast(convert(InMemory(times[member.number])), conversion.dtype).read_all()
        for member, convert in zip(members, conversion.converters, strict=True)
    }


def splice(found: Parts, members: list[Part], times: Times, time: Time) -> dict[int, int]:
    """Return how many rows each file gives, by its number, from the first job to the last.

    A file gives the rows before the first time of every file that ran later.
    """
    choice = found.context.options.overlaps
    if choice == "keep":
        return {member.number: len(times[member.number]) for member in members}
    if choice == "mtime":
        members = sorted(members, key=lambda member: member.file.mtime_ns)
    elif choice == "time":
        members = sorted(members, key=lambda member: times[member.number][:1].tolist())
    rows, step = {}, _usual_step([times[member.number] for member in members])
    winner: Part | None = None
    last_time = None  # of the rows that later files give
    for member in reversed(members):
        own = times[member.number]
        count = len(own)
        if winner:
            count = int(np.searchsorted(own, _earliest(times[winner.number][0], step)))
            if count < len(own) and choice is None:
                _require_agreed_order(member, winner, times, time, count, last_time)
        rows[member.number] = count
        if count:
            winner = member
            last_time = own[count - 1] if last_time is None else last_time
    if choice is None:
        _refuse_if_time_starts_over(members, times, rows, time)
    return dict(reversed(rows.items()))


def _require_agreed_order(
    loser: Part, winner: Part, times: Times, time: Time, kept: int, last_time: Any
) -> None:
    """Refuse to let the later name win if the times or the modification times speak against it."""
    own, theirs = times[loser.number], times[winner.number]
    if 0 < kept == len(own) - 1 and theirs[-1] > own[-1]:
        return  # a resumed job has written the time of its checkpoint again
    winner_is_newer_by = winner.file.mtime_ns - loser.file.mtime_ns
    if winner_is_newer_by < -_SAME_MOMENT_NS:
        against = "this file was modified later"
    elif own[0] > last_time and winner_is_newer_by < _SAME_MOMENT_NS:
        against = "this file has the later times"
    else:
        return
    raise loser.fault(
        f"by its name, {winner.name} ran later and replaces the rows from {time} = {own[kept]} on, "
        f"but {against}. Say what tells which job ran last: --overlaps name, --overlaps mtime or "
        "--overlaps time"
    )


def _refuse_if_time_starts_over(
    members: list[Part], times: Times, rows: Mapping[int, int], time: Time
) -> None:
    """Refuse to drop all earlier files, as where each job counts its time from 0."""
    first = next((member for member in members if rows[member.number]), None)
    if first is None:
        return
    earlier = members[: members.index(first)]
    dropped = sum(len(times[member.number]) for member in earlier)
    # The initial state is often written twice: alone, and as the first row of the next file.
    if dropped > 1 or (dropped == 1 and sum(rows.values()) == 1):
        raise first.fault(
            f"{time} starts over at {times[first.number][0]}, so no row of an earlier file would "
            "be left. Name another time with --time, keep all rows with --overlaps keep, or drop "
            "the earlier files with --overlaps name"
        )


def _usual_step(times: list[NDArray[Any]]) -> float:
    steps = np.diff(np.concatenate(times).astype(float))
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0


def _earliest(time: Any, step: float) -> Any:
    """Return the least value that another job may have got for this time, by rounding."""
    if time.dtype.kind != "f":
        return time
    rounding = max(_ROUNDING, 4 * float(np.finfo(time.dtype).eps)) * abs(time)
    return time - min(rounding, _OF_A_STEP * step)


def warn_of_jumps(
    found: Parts, members: list[Part], times: list[NDArray[Any]], time: Time, missing: Sequence[int]
) -> None:
    """Warn of gaps between the files' rows, unless a file that is `missing` has been reported."""
    spliced = np.concatenate(times)
    steps = np.diff(spliced).astype(float)
    boundaries = np.cumsum([len(each) for each in times])[:-1] - 1
    within = steps.copy()
    within[boundaries] = 0
    for (before, member), at in zip(pairwise(members), boundaries.tolist(), strict=True):
        beside = [steps[near] for near in (at - 1, at + 1) if 0 <= near < len(steps)]
        usual = within[max(at - _NEARBY, 0) : at + _NEARBY + 1].max() or max(beside, default=np.inf)
        is_explained = any(before.number < number < member.number for number in missing)
        if steps[at] > _JUMP * usual > 0 and not is_explained:
            cause = f"{time} jumps from {spliced[at]} to {spliced[at + 1]}, where it begins"
            found.warn(member.file.path, cause, "{} has a gap there")
