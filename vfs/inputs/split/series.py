"""A series is the files that a job, and the jobs that resumed it, wrote one after another."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import some_of
from vfs.base.spelling import did_you_mean
from vfs.hdf5.inventory import DATASET, Item, Value
from vfs.inputs.split.custom import Rule, rule_for, why_unused
from vfs.inputs.split.dimensions import axes_along, fit_netcdf_dimensions
from vfs.inputs.split.entry import InMemory
from vfs.inputs.split.parts import Part, Parts, label, odd_one_out
from vfs.inputs.split.plan import MergePlan

MAX_TIMES = 10**7
MAX_GRID_BYTES = 64 * 2**20  # of large datasets that are read to compare them, in all files
# With other values of these, the same numbers mean something else.
_MEANING = ("units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value")
_JUMP = 1.5  # times the longest step nearby
_NEARBY = 4
# Two times are one if they differ by no more than these parts of their value and of a step.
_ROUNDING, _OF_A_STEP = 1e-12, 1e-3
_NETCDF_FILL = 9.969209968386869e36  # of floats that were never written

Axes = dict[str, int]  # the datasets that are joined, and along what


def plan_series(
    time: str | None, splits: Sequence[Rule], found: Parts, missing: Sequence[int] = ()
) -> MergePlan:
    """Where times overlap, the later file wins. Without `time`, the files are joined whole.

    `missing` has the numbers of files whose absence has been reported.
    """
    members = [found[number] for number in sorted(found.found)]
    datasets: dict[str, Item] = {}
    for member in reversed(members):
        datasets |= {path: item for path, item in member.items.items() if item.kind == DATASET}
    rows, unwritten = None, []
    if time is None:
        unlimited = [path for path, item in datasets.items() if item.is_unlimited]
        axes = _named(datasets, splits if not _is_split_by_hand(members) else ())
        scales = [
            s for path, a in axes.items() for each in datasets[path].scales[a:][:1] for s in each
        ]
        axes = axes_along(datasets.items(), scales if axes else unlimited[:1]) | axes
        kept = members
    else:
        times = _read_times(found, members, time)
        axes = _axes_in_time(members, datasets, time, splits)
        unwritten = [path for path in axes if _is_unwritten(members, path, axes[path], time)]
        written = {p: a for p, a in axes.items() if p not in unwritten}
        rows = _rows_that_survive(found, members, times, written, time)
        kept = [member for member in members if rows[member.number]] or members[-1:]
    kept = _with_digests(found, kept, [path for path in datasets if path not in axes])
    plan = MergePlan(found, kept)
    for path, item in plan.datasets():
        holders = plan.holders(path)
        if path not in axes or item.is_bare_dimension:
            continue
        if path in unwritten:
            plan.leave_out(path, "no file has a row of it")
        elif time and len(holders) < len(kept):
            absent = next(member for member in kept if path not in member.items)
            plan.leave_out(path, f"{absent.file.name} lacks it")
        else:
            _require_same_meaning(path, holders)
            plan.join(path, axes[path], holders, rows)
    _compare_the_rest(found, plan, axes)
    fit_netcdf_dimensions(plan)
    plan.files = {member.number: member.file for member in members}
    if time and rows:
        plan.facts = {"time": time, "rows": _describe_rows(members, times, rows)}
        _warn_if_all_is_replaced(found, members, times, rows, time)
        spliced = [times[member.number][: rows[member.number]] for member in kept]
        _warn_of_jumps(found, kept, spliced, time, missing)
        # Every reader wants these, and would otherwise open each file for them.
        values = np.concatenate(spliced).astype(spliced[0].dtype)
        plan.compute(time, InMemory(values), plan.entries[time].rule)
    else:
        _finish_whole_files(found, plan, members, axes, splits)
    return plan


def _read_times(found: Parts, members: list[Part], path: str) -> dict[int, NDArray[Any]]:
    times, count = {}, 0
    for member in members:
        if (item := member.items.get(path)) is None:
            hint = did_you_mean(path, member.items).removesuffix("?")
            raise member.fault(f"it has no dataset {path} to tell the time{hint}")
        if not item.spec or len(item.spec.shape) != 1 or item.spec.dtype.kind not in "iuf":
            raise member.fault(f"{path} is no list of numbers, so it can't tell the time")
        if item.is_bare_dimension:
            raise member.fault(f"{path} is a dimension with no values, so it can't tell the time")
        if (count := count + item.shape[0]) > MAX_TIMES:
            raise member.fault(f"with it, {path} is past the limit of {MAX_TIMES} rows")
        if item.value.numbers is None:
            values = member.entry(path).array(found.context).read_all()
        else:
            values = np.array(item.value.numbers, item.spec.dtype)
        values = _written(found, member, path, values)
        if not np.isfinite(values).all():
            raise member.fault(f"{path} is no number in row {np.argmin(np.isfinite(values))}")
        if (back := np.flatnonzero(values[1:] < values[:-1])).size:
            before, after = values[back[0] :][:2]
            raise member.fault(f"{path} steps back from {before} to {after} in row {back[0] + 1}")
        times[member.number] = values
    _require_same_meaning(path, members)
    return times


def _written(found: Parts, member: Part, path: str, times: NDArray[Any]) -> NDArray[Any]:
    """Without the rows at the end that a job made room for and didn't fill."""
    given = member.value(path, "_FillValue")
    fill = given.numbers[0] if given and given.numbers else _NETCDF_FILL
    is_fill = np.isnan(times) if np.isnan(fill) else times.astype(float) == fill
    count = len((~is_fill).tobytes().rstrip(b"\0"))
    if count < len(times):
        cause = f"{path} has its fill value from row {count} on, as when a job is killed"
        found.warn(member.file.path, cause, "{} goes without those rows")
    return times[:count]


def _axes_in_time(
    members: list[Part], datasets: Mapping[str, Item], time: str, splits: Sequence[Rule]
) -> Axes:
    axes = axes_along(datasets.items(), sum(datasets[time].scales, ()))
    if axes.keys() <= {time} and _is_split_by_hand(members):
        axes = {path: 0 for path in datasets if _is_as_long_as(members, path, time)}
    elif axes.keys() <= {time}:
        axes = _named(datasets, splits)
    if axes.keys() <= {time} and len(datasets) > 1:
        cause = f"no dataset has {time} as a dimension scale, and no --split names one"
        raise members[0].fault(cause)
    return axes | {time: 0}


def _named(datasets: Mapping[str, Item], splits: Sequence[Rule]) -> Axes:
    rules = ((path, item, rule_for(path, item, splits)) for path, item in datasets.items())
    return {path: rule[1] % len(item.shape) for path, item, rule in rules if rule}


def _is_split_by_hand(members: list[Part]) -> bool:
    """Whether --split has served to join the members' ranks, and so says nothing of time."""
    return any(member.is_split_by_hand for member in members)


def _is_as_long_as(members: list[Part], path: str, time: str) -> bool:
    """A grid may be that by chance, but it is the same in every file."""
    pairs = [(m.items[path], m.items[time]) for m in members if path in m.items]
    digests = {item.value.digest for item, _ in pairs}
    is_constant = len(pairs) > 1 and len(digests) == 1 and None not in digests
    return not is_constant and all(item.shape[:1] == other.shape for item, other in pairs)


def _is_unwritten(members: list[Part], path: str, axis: int, time: str) -> bool:
    items = (member.items[path] for member in members if path in member.items)
    has_times = any(member.items[time].shape[0] for member in members)
    return has_times and not any(sum(item.shape[axis:][:1]) for item in items)


def _rows_that_survive(
    found: Parts, members: list[Part], times: Mapping[int, NDArray[Any]], axes: Axes, time: str
) -> dict[int, int]:
    """Of each file, those before the first time of every later one."""
    rows, limit, step = {}, None, _usual_step([times[member.number] for member in members])
    for member in reversed(members):
        own, stored = times[member.number], member.items[time].shape[0]
        count = len(own) if limit is None else int(np.searchsorted(own, _earliest(limit, step)))
        lengths = {
            path: item.shape[axis]
            for path, axis in axes.items()
            if (item := member.items.get(path)) and len(item.shape) > axis
            if not item.is_bare_dimension
        }
        odd = max(lengths, key=lambda path: abs(lengths[path] - stored))
        cause = f"{odd} has {lengths[odd]} rows but {time} has {stored}"
        if count and abs(lengths[odd] - stored) > 1:
            raise member.fault(cause)
        if lengths[odd] != stored and count == stored:
            count = min(lengths.values())
            found.warn(member.file.path, f"{cause}, as when a job is killed", f"{{}} takes {count}")
        rows[member.number] = count
        limit = own[0] if count else limit
    return rows


def _usual_step(times: list[NDArray[Any]]) -> float:
    steps = np.diff(np.concatenate(times).astype(float))
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0


def _earliest(time: Any, step: float) -> Any:
    """The least value that another job may have got for this time, by rounding."""
    if time.dtype.kind != "f":
        return time
    rounding = max(_ROUNDING, 4 * float(np.finfo(time.dtype).eps)) * abs(time)
    return time - min(rounding, _OF_A_STEP * step)


def _warn_if_all_is_replaced(
    found: Parts,
    members: list[Part],
    times: Mapping[int, NDArray[Any]],
    rows: Mapping[int, int],
    path: str,
) -> None:
    """As where each job counts its time from 0. A first row is often written twice."""
    earlier = list(takewhile(lambda member: not rows[member.number], members))
    if len(earlier) < len(members) and sum(len(times[each.number]) for each in earlier) > 1:
        first = members[len(earlier)]
        cause = f"{path} starts over at {times[first.number][0]}"
        found.warn(first.file.path, cause, "{} has no row of any earlier file")


def _with_digests(found: Parts, members: list[Part], paths: list[str]) -> list[Part]:
    """So that these datasets compare, also where they are large or merged from blocks."""
    items, left = [dict(member.items) for member in members], MAX_GRID_BYTES
    shared: dict[str, list[int]] = {path: [] for path in paths}
    for index, own in enumerate(items):
        for path in own.keys() & shared.keys():
            shared[path].append(index)
    for path, holders in shared.items():
        each = [items[index][path] for index in holders]
        nbytes = sum(prod(item.shape) * item.itemsize for item in each)
        if len(each) < 2 or all(item.value.digest for item in each):
            continue
        if nbytes > left or not all(item.spec and not item.is_elsewhere for item in each):
            for index, item in zip(holders, each, strict=True):
                items[index][path] = item._replace(value=Value())
            continue
        left -= nbytes
        for index, item in zip(holders, each, strict=True):
            data = members[index].entry(path).array(found.context).read_bytes()
            items[index][path] = item._replace(value=Value(hashlib.blake2b(data).digest()))
    return [member._replace(items=own) for member, own in zip(members, items, strict=True)]


def _require_same_meaning(path: str, members: list[Part]) -> None:
    for name in _MEANING:
        values = [member.value(path, name) for member in members]
        _require_same(members, [v and v.digest for v in values], f"{label(path, name)} is not as")
    scales = [member.items[path].scales for member in members]
    _require_same(members, scales, f"{path} lies on another grid than")


def _require_same(members: list[Part], values: Sequence[object], cause: str) -> None:
    odd, usual = odd_one_out(values)
    if odd is not None:
        raise members[odd].fault(f"{cause} in {members[usual].file.name}")


def _compare_the_rest(found: Parts, plan: MergePlan, axes: Axes) -> None:
    """What doesn't follow time comes from the first file. A grid must be the same in all."""
    sides = {
        length
        for path, item in plan.datasets()
        for axis, length in enumerate(item.shape if path in axes else ())
        if axis != axes[path]
    }
    differing, doubtful = [], []
    for path, item in plan.datasets():
        holders = plan.holders(path)
        if path in axes or len(holders) < 2:
            continue
        items = [member.items[path] for member in holders]
        digests = [each.value.digest for each in items]
        shapes = [each.shape for each in items]
        _require_same(holders, shapes, f"{path} isn't joined, but has another shape than")
        plan.require_one_type(path, holders)
        if item.is_bare_dimension:
            continue
        if None in digests:
            doubtful.append(path)
        elif any(item.scales) or (prod(item.shape) > 1 and sides.issuperset(item.shape)):
            _require_same(holders, digests, f"the grid {path} has other values than")
        elif len(set(digests)) > 1:
            differing.append(path)
    first = next(iter(plan.files.values())).path
    for paths, how in (differing, "differ between the files"), (doubtful, "were not compared"):
        if paths:
            cause = f"datasets that aren't joined {how} ({some_of(paths)})"
            found.warn(first, cause, "{} has the first file's")


def _warn_of_jumps(
    found: Parts, members: list[Part], times: list[NDArray[Any]], path: str, missing: Sequence[int]
) -> None:
    spliced = np.concatenate(times)
    steps = np.diff(spliced).astype(float)
    seams = np.cumsum([len(each) for each in times])[:-1] - 1
    within = steps.copy()
    within[seams] = 0
    for (before, member), seam in zip(pairwise(members), seams.tolist(), strict=True):
        start, stop = max(seam - _NEARBY, 0), seam + _NEARBY + 1
        beside = [steps[at] for at in (seam - 1, seam + 1) if 0 <= at < len(steps)]
        usual = within[start:stop].max() or max(beside, default=np.inf)
        # One fault is one warning.
        is_explained = any(before.number < number < member.number for number in missing)
        if steps[seam] > _JUMP * usual and not is_explained:
            cause = f"{path} jumps from {spliced[seam]} to {spliced[seam + 1]}, where it begins"
            found.warn(member.file.path, cause, "{} has a gap there")


def _describe_rows(
    members: list[Part], times: Mapping[int, NDArray[Any]], rows: Mapping[int, int]
) -> list[dict[str, Any]]:
    described, first = [], 0
    for member in members:
        own, count = times[member.number], rows[member.number]
        facts = {"file": member.file.name, "first_row": first, "kept": count}
        facts["dropped"] = len(own) - count
        for name, some in ("times_kept", own[:count]), ("times_dropped", own[count:]):
            facts |= {name: some[[0, -1]].tolist()} if len(some) else {}
        described.append(facts)
        first += count
    return described


def _finish_whole_files(
    found: Parts, plan: MergePlan, members: list[Part], axes: Axes, splits: Sequence[Rule]
) -> None:
    if len(members) > 1 and not axes and all(len(plan.holders(p)) > 1 for p in plan.entries):
        causes = "; ".join(why_unused(plan, *rule) for rule in splits)
        raise members[0].fault(causes or "no --time or --split says which datasets to join")
    joined = [path for path in axes if plan.entries[path].placement]
    if path := next(iter(joined), None):
        described, first = [], 0
        for member in plan.holders(path):
            count = member.items[path].shape[axes[path]]
            described.append(
                {"file": member.file.name, "first_row": first, "kept": count, "dropped": 0}
            )
            first += count
        plan.facts = {"rows_of": path, "rows": described}
    if members[0].value("/", "openPMD"):
        plan.edit("/", {"iterationEncoding": "groupBased", "iterationFormat": "/data/%T/"})
