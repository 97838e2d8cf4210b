"""A series is the files that a job, and the jobs that resumed it, wrote one after another."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.generated import InMemory
from vfs.hdf5.inventory import DATASET, Item
from vfs.inputs.split.custom import columns_beside, why_unused
from vfs.inputs.split.dimensions import add_bare_dimension, axes_along, is_scale, make_scale
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts, odd_one_out
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import FIRST, PROVENANCE, Rule, action_for, parse_splits
from vfs.inputs.split.time_units import bounded_times
from vfs.inputs.split.times import (
    Time,
    Times,
    converted,
    find_time,
    in_one_unit,
    is_text,
    parse_time,
    read_times,
    splice,
    warn_of_jumps,
)

Axes = dict[str, int]  # the datasets that follow the time, and along which axis

# For the attributes that say where a file starts, or that hold only for that one file.
_RULES = PROVENANCE + parse_splits(
    [
        *(f"@{name}:first" for name in ("START_DATE", "JULYR", "JULDAY", "GMT", "*_start", "date")),
        *(f"@{name}:drop" for name in ("*_file", "associated_files", "*_end", "*_duration")),
        *(f"*@{name}:drop" for name in ("actual_range", "checksum", "_ChunkSizes")),
        *("@id:drop", "*@history:first"),
        *("@tiling:first", "ntimes:first", "@build_*:first"),  # of one job of ROMS or MITgcm
        "@*_file_[0-9]*:drop",  # ROMS's forcing
        *("@start_time:drop", "@nsteps_total:drop", "@tavg_sum*:drop"),  # POP's
        "@comment*:drop",  # where CICE notes the date, and the length of the year
        *("@file_id:drop", "@parent_id:drop"),  # MPAS's, like the next
        *("@config_do_restart:first", "@config_start_time:first", "@config_stop_time:drop"),
    ]
)


def series_family(pattern: re.Pattern[str], time: str) -> Family:
    """Return the family for one --series. `time` is its --time, or empty."""

    def plan(found: Parts) -> MergePlan:
        return plan_series(found, time)

    return Family("series", pattern, (), plan, _RULES, lists_parts=True, is_series=True)


def plan_series(
    found: Parts, time_name: str, joins: Sequence[Rule] = (), missing: Sequence[int] = ()
) -> MergePlan:
    """Plan a series. `joins` are a family's own rules for what follows the time.

    `missing` has the numbers of files whose absence has been reported.
    """
    members = [found[number] for number in sorted(found.found)]
    datasets: dict[str, Item] = {}
    for member in reversed(members):
        datasets |= {path: item for path, item in member.items.items() if item.kind == DATASET}
    # Where the members are merges, --split has joined their ranks and says nothing of time.
    are_merges = any(member.merged is not None for member in members)
    rules = joins if are_merges else [*joins, *found.rules.splits]
    actions = {path: action_for(path, item, rules) for path, item in datasets.items()}
    named = {path: axis for path, axis in actions.items() if isinstance(axis, int)}
    time = parse_time(time_name, members[0]) if time_name else find_time(members[0])
    if time is None:
        plan = _join_whole_files(found, members, datasets, named)
    else:
        plan = _join_along_time(found, members, datasets, named, time, missing)
    if not (are_merges or found.context.options.parts):
        _warn_of_unused_rules(plan, datasets)
    plan.files = {member.number: member.name for member in members}
    if members[0].value("/", "openPMD"):
        plan.edit("/", {"iterationEncoding": "groupBased", "iterationFormat": "/data/%T/"})
    return plan


def _warn_of_unused_rules(plan: MergePlan, datasets: Mapping[str, Item]) -> None:
    for rule in plan.found.rules.splits:
        if rule.combines and not any(rule.fits(*dataset) for dataset in datasets.items()):
            cause = why_unused(plan, rule)
            plan.found.warn(plan.parts[0].file.path, cause, "it has no effect on {}")


def _join_along_time(
    found: Parts,
    members: list[Part],
    datasets: Mapping[str, Item],
    named: Axes,
    time: Time,
    missing: Sequence[int],
) -> MergePlan:
    stored = read_times(found, members, time)
    axes = _axes_in_time(found, members, datasets, named, time)
    is_netcdf = members[0].is_netcdf
    # In netCDF a variable that stops early is missing from there on. Elsewhere its job was killed.
    unwritten = [] if is_netcdf else [p for p in axes if _is_unwritten(members, p, axes[p], time)]
    written = {path: axis for path, axis in axes.items() if path not in unwritten}
    lengths = {member.number: _lengths(member, written) for member in members}
    times = in_one_unit(members, stored, time)
    complete = times if is_netcdf else {n: _complete(own, lengths[n]) for n, own in times.items()}
    rows = splice(found, members, complete, time)
    ordered = [found[number] for number in rows]
    kept = [member for member in ordered if rows[member.number]] or ordered[-1:]
    for member in kept if axes else ():
        is_cut = rows[member.number] < len(complete[member.number])
        _check_lengths(found, member, lengths[member.number], time, is_netcdf, is_cut)

    plan = MergePlan(found, kept, needed=[time.path])
    for path in plan.entries.keys() & unwritten:
        found.warn(
            plan.owner(path).file.path, f"{path}: no file has a row of it", "it is left out of {}"
        )
    plan.drop(unwritten)
    for path, item in plan.datasets():
        if path in axes and not item.is_bare_dimension:
            _join(plan, path, axes[path], rows)
    plan.facts = {"time": time.path, "rows": _describe_rows(ordered, stored, rows)}
    if is_text(members[0], time):
        return plan  # with no calendar, the length of a step is unknown
    bounds = bounded_times(kept[0])
    has_no_fields = all(
        path == time.path or bounds.get(path) == time.path or item.is_bare_dimension
        for path, item in datasets.items()
        if path in axes
    )
    is_stack = has_no_fields and all(len(own) <= 1 for own in stored.values())
    path = _hold_times(plan, time, {m.number: stored[m.number][: rows[m.number]] for m in kept})
    if is_stack:
        _stack_what_changes(plan, path)
    elif all(member.merged is None for member in members):
        plan.options_of[path] = [("--split", "0")]
    warn_of_jumps(found, kept, [times[m.number][: rows[m.number]] for m in kept], time, missing)
    plan.facts["time"] = path
    return plan


def _axes_in_time(
    found: Parts, members: list[Part], datasets: Mapping[str, Item], named: Axes, time: Time
) -> Axes:
    if time.attribute or not datasets[time.path].shape:
        if named:
            raise members[0].fault(
                f"{time} is one number in each file, so it can't tell the time of each row of "
                f"{next(iter(named))}; leave out --time, or the --split that joins it"
            )
        return {}
    scales = [scale for axis in datasets[time.path].scales[:1] for scale in axis]
    axes = axes_along(datasets.items(), scales)
    if axes.keys() - {time.path}:
        if found.context.options.parts:  # then --split is meant for ranks
            return axes
    elif not named and any(member.merged is not None for member in members):
        axes = {path: 0 for path in datasets if _is_as_long_as(members, path, time.path)}
    return named | axes | {time.path: 0}


def _is_as_long_as(members: list[Part], path: str, time: str) -> bool:
    """Return whether a dataset has a row for each time. A constant grid may, by chance."""
    pairs = [(m.items[path], m.items[time]) for m in members if path in m.items]
    digests = {item.value.digest for item, _ in pairs}
    is_constant = len(pairs) > 1 and len(digests) == 1 and None not in digests
    return not is_constant and all(item.shape[:1] == other.shape for item, other in pairs)


def _is_unwritten(members: list[Part], path: str, axis: int, time: Time) -> bool:
    has_times = any(_lengths(member, {time.path: 0}).get(time.path) for member in members)
    return has_times and not any(_lengths(member, {path: axis}).get(path) for member in members)


def _lengths(member: Part, axes: Axes) -> dict[str, int]:
    """Return the rows that a file has of each of these datasets."""
    lengths = {}
    for path, axis in axes.items():
        item = member.items.get(path)
        if item and axis < len(item.shape) and not item.is_bare_dimension:
            lengths[path] = item.shape[axis]
    return lengths


def _complete(times: NDArray[Any], lengths: Mapping[str, int]) -> NDArray[Any]:
    """Return the times without a last one that some dataset lacks."""
    return times[: max(min(lengths.values(), default=len(times)), len(times) - 1)]


def _check_lengths(
    found: Parts,
    member: Part,
    lengths: Mapping[str, int],
    time: Time,
    is_netcdf: bool,
    is_cut: bool,
) -> None:
    """Report a dataset that has other rows than the time. `is_cut`: a later file has its end."""
    if time.path not in lengths:
        raise member.fault(f"{time} is a list in other files, but not in this one")
    expected = lengths[time.path]
    if is_netcdf:
        odd = max(lengths, key=lengths.__getitem__)
    else:
        odd = max(lengths, key=lambda path: abs(lengths[path] - expected))
    cause = f"{odd} has {lengths[odd]} rows but {time} has {expected}"
    if abs(lengths[odd] - expected) > 1 and not is_netcdf:
        raise member.fault(cause)
    if lengths[odd] != expected and not is_cut:
        taken = expected if is_netcdf else min(lengths.values())
        found.warn(member.file.path, f"{cause}, as when a job is killed", f"{{}} takes {taken}")


def _join(plan: MergePlan, path: str, axis: int, rows: Mapping[int, int]) -> None:
    holders = plan.holders(path)
    odd, usual = odd_one_out([member.items[path].scales for member in holders])
    if odd is not None:
        raise holders[odd].fault(f"{path} lies on another grid than in {holders[usual].name}")
    plan.join(path, axis, rows=rows)


def _hold_times(plan: MergePlan, time: Time, stored: Times) -> str:
    """Keep the merged times in memory, since every reader wants them. Return their path."""
    if time.attribute:
        plan.edit(time.path, {time.attribute: None})
        values = InMemory(np.concatenate(list(stored.values())))
        return plan.add(posixpath.join(*time), values, f"the attribute {time} of each file")
    if not plan.entries[time.path].rule:
        plan.stack(time.path)
    entry = plan.entries[time.path]
    assert entry.item.spec
    times = converted(plan.conversion(time.path, plan.parts), plan.parts, stored)
    merged = np.concatenate(list(times.values())).astype(entry.item.spec.dtype)
    plan.compute(time.path, InMemory(merged), entry.rule)
    return time.path


def _stack_what_changes(plan: MergePlan, time: str | None) -> None:
    """Give a new first axis to each dataset that isn't the same in all files."""
    paths = [path for path, item in plan.datasets() if _changes(plan, path, item, bool(time))]
    if time and not plan.entries[time].item.scales:
        make_scale(plan, time, posixpath.basename(time))
    scales: tuple[str, ...] = ()
    if time:
        scales = plan.entries[time].item.scales[0]
    elif plan.is_netcdf and paths:
        scales = (add_bare_dimension(plan, "/record", len(plan.parts)),)
    for path in paths:
        plan.stack(path)
        entry = plan.entries[path]
        own = entry.item.scales or ((),) * (len(entry.shape) - 1)
        if scales or any(own):
            entry.item = entry.item._replace(scales=(scales, *own))


def _changes(plan: MergePlan, path: str, item: Item, has_time: bool) -> bool:
    """Return whether a dataset is a field to stack, rather than a constant or a coordinate."""
    action = action_for(path, item, plan.found.rules.splits)
    if plan.entries[path].rule or is_scale(path, item) or action == FIRST:
        return False
    holders = plan.holders(path)
    if len(plan.parts) == 1:
        return has_time
    if len(holders) > 1:
        return len(holders) < len(plan.parts) or plan.found.differ(path, holders) is not False
    # A grid may be in the first file alone, and a file may have its step's own group or names.
    is_shared_group = len(plan.holders(posixpath.dirname(path))) > 1
    return has_time and is_shared_group and holders[0] is not plan.parts[0]


def _join_whole_files(
    found: Parts, members: list[Part], datasets: Mapping[str, Item], named: Axes
) -> MergePlan:
    """Plan a series with no time: join what --split names or what has records, or else stack."""
    scales = [s for path, axis in named.items() for s in _scales_on(datasets[path], axis)]
    if not named:
        scales = [path for path, item in datasets.items() if item.is_unlimited][:1]
    axes = axes_along(datasets.items(), scales) | named
    axes = {path: axis for path, axis in axes.items() if not datasets[path].is_bare_dimension}
    plan = MergePlan(found, members)
    if not axes:
        joins = [rule for rule in found.rules.splits if isinstance(rule.action, int)]
        if joins and all(member.merged is None for member in members):
            raise members[0].fault("; ".join(why_unused(plan, rule) for rule in joins))
        _stack_what_changes(plan, None)
        return plan
    lengths = {member.number: _lengths(member, axes) for member in members}
    rows_on: dict[tuple[str, ...], dict[int, int]] = {}
    for path in [path for path, _ in plan.datasets() if path in axes]:
        # A dataset gets the room of those that share its dimension, so its rows stay by theirs.
        dimension = _scales_on(datasets[path], axes[path])
        if dimension not in rows_on or not dimension:
            peers = _peers(plan, path, datasets, axes)
            rows_on[dimension] = {
                n: max(own.get(p, 0) for p in peers) for n, own in lengths.items()
            }
        _join(plan, path, axes[path], rows_on[dimension])
        if axes[path] == 0:
            plan.options_of[path] = [("--split", "0")]
        if not plan.facts:
            plan.facts = {
                "rows_of": path,
                "rows": _describe_rows(members, None, rows_on[dimension]),
            }
    return plan


def _scales_on(item: Item, axis: int) -> tuple[str, ...]:
    return item.scales[axis] if item.scales else ()


def _peers(plan: MergePlan, path: str, datasets: Mapping[str, Item], axes: Axes) -> list[str]:
    """Return the joined datasets whose rows go with those of this one, which is among them."""
    dimension = _scales_on(datasets[path], axes[path])
    if dimension:
        return [other for other in axes if _scales_on(datasets[other], axes[other]) == dimension]
    if len(plan.holders(path)) < len(plan.parts):
        return columns_beside(path, plan.holders(path), axes)
    return [path]


def _describe_rows(
    members: list[Part], times: Times | None, rows: Mapping[int, int]
) -> list[dict[str, Any]]:
    described, first = [], 0
    for member in members:
        count = rows[member.number]
        facts = {"file": member.name, "first_row": first, "kept": count, "dropped": 0}
        if times is not None:
            own = times[member.number]
            facts["dropped"] = len(own) - count
            for name, some in ("times_kept", own[:count]), ("times_dropped", own[count:]):
                if len(some):
                    facts[name] = some[[0, -1]].tolist()
        described.append(facts)
        first += count
    return described
