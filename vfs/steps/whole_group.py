"""Steps after a group's name, such as `PartType1@::100` or `fields@3`."""

from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from math import prod

from vfs.model.directions import is_time
from vfs.model.group import Group, Scan, Section
from vfs.model.variable import Kind, Variable
from vfs.steps.derivation import Scope, StepError
from vfs.steps.labels import SharedScope
from vfs.steps.registry import apply_steps

MAX_DATASETS = 10_000
_BYTES_PER_DATASET = 3000


def datasets_in(group: Group) -> Mapping[str, Variable]:
    """Return a group's datasets that have an axis, by name. Damaged ones are reported instead."""

    def find() -> dict[str, Variable]:
        group.check_complete()
        found = {
            name: member
            for name, member in group.members()
            if isinstance(member, Variable) and member.kind is Kind.DATASET and member.spec.shape
        }
        if len(found) > MAX_DATASETS:
            raise StepError(f"it has more than the limit of {MAX_DATASETS:,} datasets")
        usable = {}
        for name in sorted(found):
            with group.context.problems.passing_over_damage("files of its whole group lack it"):
                usable[name] = found[name].with_axes(found[name].axes)
        return usable

    name = group.identity, "datasets"
    return group.context.cache.get(name, find, lambda found: _BYTES_PER_DATASET * (1 + len(found)))


def main_dataset(group: Group) -> Variable:
    """Return the largest dataset; but those along the group's scan, or in time, come first."""
    scan = group.scan() if group.scan else None
    scan_axes = scan.lengths.items() if scan else ()

    def rank(dataset: Variable) -> tuple[int, bool, int]:
        axes = zip(dataset.dims, dataset.shape, strict=True)
        scanned = sum(own == of_scan for own, of_scan in zip(axes, scan_axes, strict=False))
        is_series = len(dataset.spec.shape) > 1 and is_time(dataset.axes, dataset.dims[0])
        return scanned, is_series, prod(dataset.shape)

    datasets = datasets_in(group)
    if not datasets:
        raise StepError("it has no dataset with an axis; try one of the groups in it")
    return max(datasets.values(), key=rank)


def apply_to_group(group: Group, chain: str, scope: Scope) -> Group:
    """Return a group of what the steps make of each dataset that they fit.

    Only datasets with the same first axis as the main one take part, so that all stay in line.
    But one step of a series also has those that don't change in time.
    """
    if not group.sections:
        raise StepError("it is only a table; put the steps after the group that has its datasets")
    main, scope = main_dataset(group), SharedScope(scope)
    result = apply_steps(main, chain, scope)
    members = {}
    for name, dataset in datasets_in(group).items():
        if (dataset.dims[0], dataset.shape[0]) == (main.dims[0], main.shape[0]):
            try:
                members[name] = apply_steps(dataset, chain, scope)
            except StepError:
                continue
    if result.grouping and (label := result.grouping.dim) in members.keys() & result.coords:
        members[label] = result.coords[label]  # and not its own sum or count in each group
    if chain.lstrip("-").isdecimal() and is_time(main.axes, main.dims[0]):
        constant = {
            n: each for n, each in datasets_in(group).items() if main.dims[0] not in each.dims
        }
        members |= constant
    # The results' own recipes, since a step may name an alias that changes.
    recipe = group.recipe, tuple(each.recipe for each in members.values())
    sections = [Section(members.get, members.keys)]
    made = Group(group.origin, recipe, group.context, sections.copy, f"{group.name}@{chain}")
    return made._replace(scan=partial(_scan_after_steps, group, result, members))


def _scan_after_steps(group: Group, main: Variable, members: Mapping[str, Variable]) -> Scan | None:
    """Return the points that steps have left of a group's scan, given its main dataset's result."""
    before = group.scan() if group.scan else None
    if before is None:
        return None
    groups = [main.grouping.dim] if main.grouping else []
    axes = zip(main.dims, main.shape, strict=True)
    lengths = dict(takewhile(lambda axis: axis[0] in (*before.lengths, *groups), axes))
    leading: dict[str, Variable] = {}
    for name in (*groups, *before.leading):
        # The edges of bins, and the axes after the first, are left only as coordinates.
        for each in filter(None, (members.get(name), main.coords.get(name))):
            if each.dims and lengths.get(each.dims[0]) == each.shape[0]:
                leading.setdefault(name, each)
    return Scan(lengths, leading) if lengths else None
