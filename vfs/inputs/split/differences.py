"""Whatever differs between the parts needs a rule. This applies the rules, or refuses the set."""

import glob
import posixpath
import re
import shlex
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from vfs.base.errors import InputError, some_of
from vfs.base.spec import ArraySpec
from vfs.hdf5.conventions import PACKING_ATTRIBUTES
from vfs.hdf5.inventory import DATASET, Item, Value
from vfs.hdf5.transcribe import CopyFrom
from vfs.inputs.split.arrays import Sum
from vfs.inputs.split.conversion import is_number
from vfs.inputs.split.dimensions import is_bookkeeping, is_scale
from vfs.inputs.split.parts import Part, label, odd_one_out, shown
from vfs.inputs.split.plan import MergePlan, refuse_if_elsewhere
from vfs.inputs.split.rules import DROP, FIRST, SUM, Rule, action_for
from vfs.steps.expression import Formula
from vfs.steps.quoting import split_formulas

_MOST_NAMED = 200
# A part that lacks one of these attributes means something else by the same numbers.
_MEANING = (*PACKING_ATTRIBUTES, "units", "calendar")
_TELLS_THE_STEP = re.compile(r"t|tt|kt|.*(time|step|iter|cycle|checksum).*", re.I)


class _Difference(NamedTuple):
    """A dataset or an attribute that needs a rule, and has none."""

    part: Part  # in which it is unusual
    path: str
    attribute: str
    how: str

    @property
    def glob(self) -> str:
        """How --split names it."""
        name = f"{self.path[1:]}@{self.attribute}" if self.attribute else self.path[1:]
        return glob.escape(name)


def settle_differences(plan: MergePlan, defaults: Sequence[Rule]) -> None:
    """Apply --split to all that the family has left as a copy of one part's.

    `defaults` are the family's rules, for what differs and has no rule of the user's.
    """
    rules = plan.found.rules
    defaults = [*defaults, *rules.for_what_formulas_name()]
    may_combine = not plan.found.is_series  # a series has joined what it could by itself
    unsettled: list[_Difference] = []
    dropped = set()
    for path, item in plan.datasets():
        if plan.entries[path].rule or (item.is_bare_dimension and _is_bare_in_all(plan, path)):
            continue
        action = action_for(path, item, rules.splits)
        if isinstance(action, int) and may_combine:
            plan.join(path, action, plan.holders(path))
        elif action == SUM and may_combine:
            _add_up(plan, path)
        elif FIRST in (action, action_for(path, item, defaults)):
            plan.entries[path].differs = _differs_at_a_glance(path, plan.rivals(path))
        elif difference := _difference_in(plan, path):
            if action_for(path, item, defaults) == DROP and not item.scales:
                dropped.add(path)
            else:
                unsettled.append(difference)
    plan.drop(dropped)
    for path in plan.entries:
        if plan.holders(path):
            unsettled += _settle_attributes(plan, path, defaults)
    if unsettled:
        raise _refusal(plan, unsettled)


def _is_bare_in_all(plan: MergePlan, path: str) -> bool:
    return all(part.items[path].is_bare_dimension for part in plan.holders(path))


def _differs_at_a_glance(path: str, parts: Sequence[Part]) -> bool | None:
    """Compare what the inventories have of a dataset. Return None if that doesn't tell."""
    seen = {(part.items[path].shape, part.items[path].value.digest) for part in parts}
    if len(seen) == 1 and len(parts) > 1 and parts[0].items[path].value.digest is None:
        return None
    return len(seen) > 1


def _difference_in(plan: MergePlan, path: str) -> _Difference | None:
    parts = plan.rivals(path)
    if len(parts) < 2:
        return None
    differs = plan.found.differ(path, parts)
    if differs is None:
        return _Difference(parts[0], path, "", "too large to compare")
    if differs:
        items = [part.items[path] for part in parts]
        odd, usual = odd_one_out([(item.shape, item.value.digest) for item in items])
        odd = len(parts) - 1 if odd is None else odd
        if items[odd].shape != items[usual].shape:
            how = f"the shape {items[odd].shape} here, {items[usual].shape} in {parts[usual].name}"
        else:
            how = _how(items[odd].value, items[usual].value, parts[odd], parts[usual])
        return _Difference(parts[odd], path, "", how)
    item = parts[0].items[path]
    may_be_a_field = len(item.shape) > 1 and not item.scales and not plan.found.is_series
    if may_be_a_field and plan.options_of and _options_of_a_twin(plan, path):
        return _Difference(parts[0], path, "", "equal in all parts, but shaped like a block")
    return None


def _how(odd: Value | None, usual: Value | None, odd_part: Part, usual_part: Part) -> str:
    if not (shown(odd) and shown(usual)):
        return ""
    return f"{shown(odd)} in {odd_part.name}, {shown(usual)} in {usual_part.name}"


def _add_up(plan: MergePlan, path: str) -> None:
    parts = plan.holders(path)
    first = parts[0].items[path]
    for part in parts:
        item = part.items[path]
        refuse_if_elsewhere(part, path)
        if not is_number(item) or item.shape != first.shape:
            raise part.fault(f"{path} can't be summed: it isn't numbers of one shape in all parts")
        for name, value in item.attributes:
            if name in PACKING_ATTRIBUTES and repr(value.numbers) != "(nan,)":
                raise part.fault(f"{path} can't be summed, since it has the attribute {name}")
    terms = [((0,) * len(first.shape), p.entry(path).array(plan.found.context)) for p in parts]
    dtype = np.result_type(*(array.dtype for _, array in terms))
    if dtype.kind in "iu" and not _sum_fits([part.items[path] for part in parts], dtype):
        dtype = np.dtype(f"{dtype.kind}8")
    plan.compute(path, Sum(ArraySpec(first.shape, dtype), terms), "the sum of the parts")


def _sum_fits(items: Sequence[Item], dtype: np.dtype[np.integer]) -> bool:
    """Return whether integers are known to add up within their type."""
    numbers = [item.value.numbers for item in items if item.value.numbers]
    largest = sum(max(map(abs, each)) for each in numbers)
    return len(numbers) == len(items) and largest <= np.iinfo(dtype).max


def _settle_attributes(plan: MergePlan, path: str, defaults: Sequence[Rule]) -> list[_Difference]:
    """Apply the rules to one object's attributes. By default, one that some parts lack stays."""
    entry, parts = plan.entries[path], plan.rivals(path) or [plan.owner(path)]
    distinct = {id(part.items[path].attributes): part for part in parts}.values()
    seen: dict[str, list[tuple[Part, Value]]] = {}
    for part in distinct:
        for name, value in part.items[path].attributes:
            if (path, name) not in plan.settled and not is_bookkeeping(part.items[path], name):
                seen.setdefault(name, []).append((part, value))
    unsettled = []
    for name, found in seen.items():
        is_partial = len(found) < len(distinct)
        lacks_meaning = is_partial and name in _MEANING and entry.item.kind == DATASET
        if name in ("_FillValue", "missing_value") and repr(found[0][1].numbers) == "(nan,)":
            lacks_meaning = False  # NaN is missing, whether or not a file says so
        differs = lacks_meaning or len({value.digest for _, value in found}) > 1
        rules = [*plan.found.rules.splits, *(defaults if differs or is_partial else ())]
        fitting = (rule.action for rule in rules if rule.fits_attribute(path, name))
        action = next((each for each in fitting if each != SUM or not plan.found.is_series), None)
        if action == DROP:
            plan.set_attribute(path, name, None)
        elif action == SUM:
            _take_attribute(plan, path, name, *found[0])
            plan.set_attribute(path, name, _sum_of_attribute(path, name, parts))
        elif differs and action is None:
            values = [part.value(path, name) for part in parts]
            among = [n for n, value in enumerate(values) if value or lacks_meaning]
            odd, usual = odd_one_out([(values[n] or Value()).digest for n in among])
            odd, usual = among[odd or 0], among[usual]
            how = _how(values[odd], values[usual], parts[odd], parts[usual])
            unsettled.append(_Difference(parts[odd], path, name, how))
        elif action is None:
            _take_attribute(plan, path, name, *found[0])
        elif differs:
            entry.differing_attributes.append(name)
    return unsettled


def _take_attribute(plan: MergePlan, path: str, name: str, part: Part, value: Value) -> None:
    """Give an object an attribute of another part's, unless it has one of that name."""
    entry, theirs = plan.entries[path], part.entry(path)
    if not entry.item.attribute(name):
        edit = theirs.edits.get(name, theirs.template and CopyFrom(theirs.template))
        entry.set_attribute(name, value.plain() if isinstance(edit, tuple) else edit, value)


def _sum_of_attribute(path: str, name: str, parts: Sequence[Part]) -> tuple[int | float, ...]:
    terms: list[tuple[int | float, ...]] = []
    for part in parts:
        value = part.value(path, name)
        if value and (not value.numbers or (terms and len(value.numbers) != len(terms[0]))):
            cause = "can't be summed: it isn't the same few numbers in all parts"
            raise part.fault(f"{label(path, name)} {cause}")
        if value and value.numbers:
            terms.append(value.numbers)
    return tuple(map(sum, zip(*terms, strict=True)))


def _refusal(plan: MergePlan, unsettled: Sequence[_Difference]) -> InputError:
    """Return the one error that names everything without a rule, and options that settle it."""
    names = []
    for each in unsettled:
        name = f"{each.path}@{each.attribute}" if each.attribute else each.path
        names.append(f"{name} ({each.how})" if each.how else name)
    options = [option for each in unsettled[:_MOST_NAMED] for option in _options_for(plan, each)]
    members = "files" if plan.found.is_series else "parts"
    advice = "These options would settle it"
    if not plan.found.is_series and any(map(_tells_the_step, unsettled)):
        advice = "The parts may be of different steps or runs. Only if they aren't, give"
    elif plan.found.is_series and any(_is_coordinate(plan, each) for each in unsettled):
        advice = "The files may be on different grids. Only if they aren't, give"
    return unsettled[0].part.fault(
        f"no rule covers what differs between the {members}: {some_of(names, _MOST_NAMED)}. "
        f"{advice}: {' '.join(options)}"
    )


def _tells_the_step(difference: _Difference) -> bool:
    name = difference.attribute or posixpath.basename(difference.path)
    return _TELLS_THE_STEP.fullmatch(name) is not None


def _is_coordinate(plan: MergePlan, difference: _Difference) -> bool:
    path = difference.path
    if difference.attribute:
        return False
    named = {name for _, item in plan.datasets() for name in item.text("coordinates").split()}
    return is_scale(path, plan.entries[path].item) or posixpath.basename(path) in named


def _options_for(plan: MergePlan, difference: _Difference) -> list[str]:
    """Guess the options that the user wants, as a shell takes them."""
    path, attribute = difference.path, difference.attribute
    parts = plan.holders(path)
    if attribute in _MEANING and plan.entries[path].tiling:
        # With the first part's attribute, the other parts' numbers would mean something else.
        return [_option("--split", difference._replace(attribute=""), DROP)]
    shapes = {part.items[path].shape for part in parts}
    is_single = all(prod(shape) == 1 for shape in shapes)
    twin = [] if attribute or parts[0].items[path].scales else _options_of_a_twin(plan, path)
    if twin and not (is_single and _counts_rows(plan, difference)):
        options = twin
    elif plan.found.is_series:
        options = [("--split", FIRST)]
    elif attribute or is_single:
        options = [("--split", _action_for_a_value(plan, difference))]
    elif along_an_axis := _options_of_an_axis(plan, path):
        options = along_an_axis
    elif difference.how.startswith("too large"):
        options = [("--split", FIRST)]
    else:
        uneven = [a for a, lengths in enumerate(zip(*shapes, strict=False)) if len({*lengths}) > 1]
        options = [("--split", str(uneven[0]) if uneven else "0")]
    return [_option(flag, difference, text) for flag, text in options]


def _option(flag: str, difference: _Difference, text: str) -> str:
    # With a slash in front, a name that starts with a dash isn't taken for an option.
    name = f"/{difference.glob}" if difference.glob.startswith("-") else difference.glob
    return f"{flag} {shlex.quote(f'{name}:{text}')}"


def _action_for_a_value(plan: MergePlan, difference: _Difference) -> str:
    if _counts_rows(plan, difference):
        return SUM
    value = difference.part.value(difference.path, difference.attribute)
    is_text = value is None or value.numbers is None
    return FIRST if is_text or _tells_the_step(difference) else DROP


def _counts_rows(plan: MergePlan, difference: _Difference) -> bool:
    """Return whether a number is, in every part, the length of a dataset that is joined."""
    values = [part.value(difference.path, difference.attribute) for part in plan.parts]
    counts = [value and value.numbers for value in values]
    for path, axis in plan.joined.items():
        shapes = [part.items[path].shape if path in part.items else () for part in plan.parts]
        if counts == [shape[axis : axis + 1] or (0,) for shape in shapes]:
            return True
    return False


def _options_of_an_axis(plan: MergePlan, path: str) -> list[tuple[str, str]]:
    """Return the --place and --ghosts of the one axis of a field that a vector can lie along."""
    parts, fitting = plan.holders(path), set()
    for other, options in plan.options_of.items():
        if options[0][0] != "--place" or any(other not in part.items for part in parts):
            continue
        for axis, start in enumerate(split_formulas(options[0][1])):
            if any(p.items[path].shape != p.items[other].shape[axis : axis + 1] for p in parts):
                continue
            formula = Formula(start, "--place")
            seen = {
                (plan.found.evaluate(formula, p, other), p.items[path].value.digest) for p in parts
            }
            if len(seen) == len(dict(seen)) > 1:  # parts that start alike have the same values
                fitting.add(tuple((flag, split_formulas(text)[axis]) for flag, text in options))
    return list(fitting.pop()) if len(fitting) == 1 else []


def _options_of_a_twin(plan: MergePlan, path: str) -> list[tuple[str, str]]:
    """Return the options of a dataset that has a rule, and this one's shape in every part.

    In a series it is enough that the first axis is as long as the other's.
    """
    parts, axes = plan.holders(path), slice(1 if plan.found.is_series else None)
    for other, options in plan.options_of.items():
        pairs = ((part.items[path], part.items.get(other)) for part in parts)
        if all(theirs and own.shape[axes] == theirs.shape[axes] for own, theirs in pairs):
            return options
    return []
