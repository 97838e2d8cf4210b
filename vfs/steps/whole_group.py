"""Steps after a group's name, such as `PartType1@::100` or `fields@3`."""

from collections.abc import Mapping
from math import prod

from vfs.model.directions import is_time
from vfs.model.group import Group, Section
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
    """Return the largest dataset; but one that changes in time comes before all that don't."""

    def rank(dataset: Variable) -> tuple[bool, int]:
        is_series = len(dataset.spec.shape) > 1 and is_time(dataset.axes, dataset.dims[0])
        return is_series, prod(dataset.shape)

    datasets = datasets_in(group)
    if not datasets:
        raise StepError("it has no dataset with an axis; try one of the groups in it")
    return max(datasets.values(), key=rank)


def apply_to_group(group: Group, chain: str, scope: Scope) -> Group:
    """Return a group of what the steps make of each dataset that they fit.

    Only datasets with the same first axis as the main one take part, so that all stay in line.
    But one step of a series also has those that don't change in time.
    """
    main, scope = main_dataset(group), SharedScope(scope)
    apply_steps(main, chain, scope)
    members = {}
    for name, dataset in datasets_in(group).items():
        if (dataset.dims[0], dataset.shape[0]) == (main.dims[0], main.shape[0]):
            try:
                members[name] = apply_steps(dataset, chain, scope)
            except StepError:
                continue
    if chain.lstrip("-").isdecimal() and is_time(main.axes, main.dims[0]):
        constant = {
            n: each for n, each in datasets_in(group).items() if main.dims[0] not in each.dims
        }
        members |= constant
    # The results' own recipes, since a step may name an alias that changes.
    recipe = group.recipe, tuple(each.recipe for each in members.values())
    sections = [Section(members.get, members.keys)]
    return Group(group.origin, recipe, group.context, sections.copy, f"{group.name}@{chain}")
