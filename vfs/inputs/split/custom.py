"""Sets of a code that runfs doesn't know, as the options describe them."""

import posixpath
import re
from collections.abc import Collection, Mapping
from math import prod

from vfs.base.errors import some_of
from vfs.base.spelling import did_you_mean
from vfs.inputs.filenames import Naming
from vfs.inputs.split.blocks import place_by_options
from vfs.inputs.split.dimensions import axes_along
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts, label
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import AxisFormulas, Rule, matches, rule_for

CUSTOM = "custom"
# What codes call the number of their ranks or files.
_COUNTS_PARTS = re.compile(
    r"(n|nb|num|number_?of)_?(procs?|processors|processes|ranks|files)|(mpi|comm|world)_?size", re.I
)


def custom_family(naming: Naming) -> Family:
    return Family(CUSTOM, naming.pattern, (), _plan)


def _plan(found: Parts) -> MergePlan:
    if min(found.found) < found.first_number:
        raise found[0].fault("--parts says that the numbers start at 1; use {} for the number")
    count = found.stated_count()
    parts = _counted_parts(found, count) if count is not None else found.all()
    plan, rules = MergePlan(found, parts), found.rules
    # Only if every part is known to be there is a hole no sign of a lost one.
    placed = place_by_options(plan, allow_holes=count is not None)
    for path, options in placed.items():
        plan.options_of[path] = [(option.flag, option.text) for option in options]
    used: set[Rule] = set()
    axes = {}
    for path, item in plan.datasets():
        rule = rule_for(path, item, rules.splits)
        if rule and not plan.entries[path].rule:
            used.add(rule)
            if isinstance(rule.action, int):
                axes[path] = rule.action % len(item.shape)
    unused = [why_unused(plan, rule) for rule in rules.splits if rule.combines and rule not in used]
    fitting = [option for options in placed.values() for option in options]
    unused += [_why_unplaced(plan, o) for o in (*rules.places, *rules.ghosts) if o not in fitting]
    if not placed and not any(rule.combines for rule in used):
        raise parts[0].fault("; ".join(unused) or _how_to_begin(plan))
    for cause in unused:
        found.warn(parts[0].file.path, cause, "it has no effect on {}")
    _join(plan, axes)
    if count is None:
        _refuse_if_more_are_counted(parts)
        _refuse_if_another_step_has_more(plan)
    return plan


def _counted_parts(found: Parts, count: int) -> list[Part]:
    """Return the parts that --part-count asks for. Only blocks with a place may skip numbers."""
    parts = found.counted(count) if found.rules.places else found.first(count)
    formula = found.rules.part_count
    assert formula
    for part in parts:
        if found.evaluate(formula, part) != count:
            raise part.fault(
                f"--part-count {formula.text} is {found.evaluate(formula, part)} here but {count} "
                f"in {parts[0].name}: the parts are of different runs"
            )
    return parts


def _how_to_begin(plan: MergePlan) -> str:
    arrays = [path[1:] for path, item in plan.datasets() if prod(item.shape) > 1]
    cause = "no --split says which datasets to join, and no --place where their blocks lie"
    return f"{cause}; its arrays are {some_of(arrays)}" if arrays else cause


def _join(plan: MergePlan, named: dict[str, int]) -> None:
    """Join these datasets, each along its axis, and all that lies on the same dimension."""
    axes = axes_along(plan.datasets(), _local_scales(plan, named)) | named
    _check_absent_rows(plan, axes)
    for path, item in plan.datasets():
        if path in axes and not item.is_bare_dimension:
            if plan.entries[path].rule:
                raise plan.parts[0].fault(f"{path} lies on dimensions of both --place and --split")
            plan.join(path, axes[path], plan.holders(path))
            plan.options_of[path] = [("--split", str(axes[path]))]


def _local_scales(plan: MergePlan, axes: Mapping[str, int]) -> set[str]:
    """Return the dimension scales on these axes of which each part has only its own stretch."""
    scales = set()
    for path, axis in axes.items():
        holders, own_scales = plan.holders(path), plan.entries[path].item.scales
        for scale in own_scales[axis] if own_scales else ():
            having = [part for part in holders if scale in part.items]
            item = plan.entries[scale].item
            is_local = all(_rows(p, scale, 0) == _rows(p, path, axis) for p in having)
            rows = sum(_rows(part, path, axis) for part in holders)
            if item.is_bare_dimension or is_local:
                scales.add(scale)
            elif item.shape[:1] != (rows,):
                raise holders[-1].fault(
                    f"{path} has {rows} rows up to this part, but its scale {scale} has the shape "
                    f"{item.shape}: a part is missing or stale"
                )
    return scales


def _rows(part: Part, path: str, axis: int) -> int:
    shape = part.items[path].shape if path in part.items else ()
    return shape[axis] if axis < len(shape) else 0


def _check_absent_rows(plan: MergePlan, axes: Mapping[str, int]) -> None:
    """Refuse a part that lacks a dataset, though it has rows in another of the same table."""
    lacking: dict[str, None] = {}
    lackers: dict[int, Part] = {}
    for path in (path for path in axes if len(plan.holders(path)) < len(plan.parts)):
        columns = columns_beside(path, plan.holders(path), axes)
        for part in (part for part in plan.parts if path not in part.items):
            for other in columns:
                if _rows(part, other, axes[other]):
                    raise part.fault(f"{path} is missing, though this part has rows of {other}")
            lacking[path], lackers[part.number] = None, part
    if lacking:
        first, *more = (lackers[number] for number in sorted(lackers))
        who = f"it and {some_of([part.name for part in more])} lack" if more else "it lacks"
        cause = f"{who} {some_of(list(lacking))}"
        plan.found.warn(first.file.path, cause, "{} takes that for no rows")


def columns_beside(path: str, holders: Collection[Part], axes: Mapping[str, int]) -> list[str]:
    """Return the joined datasets of the same group that are as long as this one in its parts."""
    return [
        other
        for other in axes
        if posixpath.dirname(other) == posixpath.dirname(path)
        and all(_rows(p, other, axes[other]) == _rows(p, path, axes[path]) for p in holders)
    ]


def _refuse_if_more_are_counted(parts: list[Part]) -> None:
    """Refuse a set whose parts hold a number, such as `nprocs`, that counts more of them."""
    for path, item in parts[0].items.items():
        for attribute, value in (("", item.value), *item.attributes):
            if value.numbers and _COUNTS_PARTS.fullmatch(attribute or posixpath.basename(path)):
                count = prod(value.numbers) if len(value.numbers) <= 3 else 0
                if count > len(parts):
                    raise parts[-1].fault(
                        f"the parts after this one are missing: {label(path, attribute)} counts "
                        f"{count:g}; if there should be only {len(parts)}, give --part-count "
                        f"{len(parts)}"
                    )


def _refuse_if_another_step_has_more(plan: MergePlan) -> None:
    """Refuse a set that has exactly the first blocks of another step's, but not the last ones."""
    larger = plan.found.larger_step()
    if larger is None:
        return
    name, theirs = larger
    shorter = []
    for path, entry in plan.entries.items():
        ours = entry.tiling
        if ours and ours.blocks and path in theirs:
            if theirs[path].shape == ours.shape:
                return  # the same whole, on fewer ranks
            if theirs[path].blocks[: len(ours.blocks)] == ours.blocks:
                shorter.append(path)
    if shorter:
        path, count = shorter[0], len(plan.parts)
        raise plan.parts[-1].fault(
            f"the parts after this one are missing: {name} has the same blocks of {path} and more, "
            f"{theirs[path].shape} in all; if there should be only {count}, "
            f"give --part-count {count}"
        )


def why_unused(plan: MergePlan, rule: Rule) -> str:
    """Say why a --split has no effect."""
    ranks = {path: len(item.shape) for path, item in plan.datasets() if matches(path, rule.glob)}
    if not ranks:
        return _no_match(plan, rule)
    path = max(ranks, key=ranks.__getitem__)
    if isinstance(rule.action, str) or -ranks[path] <= rule.action < ranks[path]:
        return f"{rule} fits only datasets that an earlier --split takes, or --place"
    axes = {0: "is a scalar", 1: "has only axis 0"}.get(ranks[path])
    axes = axes or f"has the axes 0 to {ranks[path] - 1}"
    return f"{rule}: no dataset that it matches has an axis {rule.action} ({path} {axes})"


def _why_unplaced(plan: MergePlan, option: AxisFormulas) -> str:
    items = {path: item for path, item in plan.datasets() if matches(path, option.glob)}
    if not items:
        return _no_match(plan, option)
    if any(option.fits(path, item) for path, item in items.items()):
        if option.flag == "--ghosts":
            return f"{option} fits no dataset that a --place names and no earlier --ghosts takes"
        return f"{option} fits only datasets that an earlier --place takes"
    path = max(items, key=lambda path: len(items[path].shape))
    return f"{option} needs a number for each axis, and {path} has the shape {items[path].shape}"


def _no_match(plan: MergePlan, option: Rule | AxisFormulas) -> str:
    names = [path[1:] for path in plan.entries if path != "/"]
    hint = did_you_mean(option.glob.strip("/*"), names).removesuffix("?")
    return f"{option} matches no dataset{hint or '; h5ls -r lists those of a part'}"
