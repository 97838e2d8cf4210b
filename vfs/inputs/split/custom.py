"""Sets of a code that runfs doesn't know, as `--parts` and `--split` describe them."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

from vfs.base.errors import UsageError, some_of
from vfs.base.spelling import did_you_mean
from vfs.hdf5.inventory import Item
from vfs.inputs.filenames import Naming
from vfs.inputs.split.dimensions import axes_along, fit_netcdf_dimensions
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts
from vfs.inputs.split.plan import MergePlan

CUSTOM = "custom"

Rule = tuple[str, int]  # of --split: a glob and an axis


def parse_split(text: str) -> Rule:
    glob, _, axis = text.rpartition(":")
    if not glob or not re.fullmatch(r"-?[0-9]{1,2}", axis):
        raise UsageError(f"--split {text!r}: give datasets and an axis, as in 'fields/*:0'")
    return glob, int(axis)


def custom_family(naming: Naming, splits: Sequence[Rule]) -> Family:
    return Family(CUSTOM, naming.pattern, (), partial(_plan, naming.first, splits))


def _plan(first: int, splits: Sequence[Rule], found: Parts) -> MergePlan:
    found[first]
    parts = found.all(first)
    if min(found.found) < first:
        raise found[0].fault("--parts says that the numbers start at 1; use {} for the number")
    plan = MergePlan(found, parts)
    rules = {path: rule for path, item in plan.datasets() if (rule := rule_for(path, item, splits))}
    if not rules:
        causes = "; ".join(why_unused(plan, *rule) for rule in splits)
        raise parts[0].fault(causes or "no --split says which datasets to join")
    axes = {path: axis % len(plan.entries[path].shape) for path, (_, axis) in rules.items()}
    axes = axes_along(plan.datasets(), _local_scales(found, plan, axes)) | axes
    _warn_of_absent_rows(found, plan, parts, axes)
    for path, item in plan.datasets():
        if path in axes and not item.is_bare_dimension:
            plan.join(path, axes[path], plan.holders(path))
        elif not item.is_bare_dimension:
            plan.warn_if_split(path, "no --split names it")
    fit_netcdf_dimensions(plan)
    for rule in splits:
        if rule not in rules.values():
            found.warn(parts[0].file.path, why_unused(plan, *rule), "it has no effect on {}")
    differing = [
        f"{name} of {path}" for path in plan.entries for name in plan.differing_attributes(path)
    ]
    if differing:
        cause = f"attributes differ by rank ({some_of(differing)}), as counters do"
        found.warn(parts[0].file.path, cause, "{} has one part's, which may mislead its readers")
    return plan


def rule_for(path: str, item: Item, splits: Sequence[Rule]) -> Rule | None:
    """The first that names the dataset and one of its axes."""
    rank = len(item.shape)
    return next((r for r in splits if _matches(path, r[0]) and -rank <= r[1] < rank), None)


def _local_scales(found: Parts, plan: MergePlan, axes: dict[str, int]) -> set[str]:
    """The dimension scales on these axes, of which each part has its own stretch."""
    scales = set()
    for path, axis in axes.items():
        holders = plan.holders(path)
        for scale in (plan.entries[path].item.scales or [()] * (axis + 1))[axis]:
            pairs = [
                (p.items[scale].shape[:1], p.items[path].shape[axis:][:1])
                for p in holders
                if scale in p.items
            ]
            item = plan.entries[scale].item
            if item.is_bare_dimension or all(own == other for own, other in pairs):
                scales.add(scale)
            elif item.shape[:1] != (sum(sum(other) for _, other in pairs),):
                cause = f"{scale}, a scale of {path}, fits neither this part's rows nor all parts'"
                found.warn(holders[0].file.path, cause, "{} has it unchanged")
    return scales


def _warn_of_absent_rows(
    found: Parts, plan: MergePlan, parts: list[Part], axes: dict[str, int]
) -> None:
    """A part may lack a dataset, unless it has rows in another that is as long in all the rest."""

    def rows(part: Part, path: str) -> int:
        return sum(part.items[path].shape[axes[path] :][:1]) if path in part.items else 0

    lacking: dict[str, None] = {}
    lackers: dict[int, Part] = {}
    for path in (path for path in axes if len(plan.holders(path)) < len(parts)):
        group, holders = posixpath.dirname(path), plan.holders(path)
        columns = [
            other
            for other in axes
            if posixpath.dirname(other) == group
            and all(rows(part, other) == rows(part, path) for part in holders)
        ]
        for part in (part for part in parts if path not in part.items):
            if other := next((other for other in columns if rows(part, other)), None):
                raise part.fault(f"{path} is missing, though this part has rows of {other}")
            lacking[path], lackers[part.number] = None, part
    if lacking:
        first, *more = (lackers[number].file for number in sorted(lackers))
        who = f"it and {some_of([file.name for file in more])} lack" if more else "it lacks"
        found.warn(first.path, f"{who} {some_of(list(lacking))}", "{} takes that for no rows")


def why_unused(plan: MergePlan, glob: str, axis: int) -> str:
    option = f"--split {glob}:{axis}"
    ranks = {path: len(item.shape) for path, item in plan.datasets()}
    matched = [path for path in ranks if _matches(path, glob)]
    if not matched:
        names = [path[1:] for path in plan.entries if path != "/"]
        hint = did_you_mean(glob.strip("/*"), names).removesuffix("?")
        return f"{option} matches no dataset{hint or '; h5ls -r lists those of a part'}"
    path = max(matched, key=ranks.__getitem__)
    if -ranks[path] <= axis < ranks[path]:
        return f"{option} fits only datasets that an earlier --split takes"
    axes = {0: "is a scalar", 1: "has only axis 0"}.get(ranks[path])
    axes = axes or f"has the axes 0 to {ranks[path] - 1}"
    return f"{option}: no dataset that it matches has an axis {axis} ({path} {axes})"


def _matches(path: str, glob: str) -> bool:
    """A dataset, or a group that holds it."""
    glob = "/" + glob.strip("/")
    return path == glob or fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*")
