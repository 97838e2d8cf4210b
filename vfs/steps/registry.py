"""The table of steps, and a chain of them applied to a variable."""

import contextlib
import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

from vfs.base.limits import MAX_ARRAY_BYTES
from vfs.base.spelling import closest
from vfs.model.variable import Variable
from vfs.steps import statistics
from vfs.steps.assembled import assembled
from vfs.steps.decoding import decoded, stored
from vfs.steps.derivation import Operation, Scope, StepError, applied, check_size, empty_scope
from vfs.steps.filters import plan_where
from vfs.steps.grouping import plan_by, plan_per
from vfs.steps.histogram import plan_histogram
from vfs.steps.index import is_index, plan_index
from vfs.steps.labels import own_names
from vfs.steps.masked import masked
from vfs.steps.quoting import split_steps
from vfs.steps.reductions import reduce, total
from vfs.steps.selection import flat
from vfs.steps.swap import plan_swap

MAX_STEPS = 16
MAX_CHAIN_LENGTH = 200  # characters


class Step(NamedTuple):
    """A way to make one variable of another."""

    # Given the variable, the text after the step's name and the names that the text may use,
    # returns what to do to the variable and to each of its trains. Neither reads values, and both
    # raise `StepError` for what doesn't fit.
    plan: Callable[[Variable, str, Scope], Operation]
    # A step that computes is given decoded values. The others are given the stored ones.
    computes: bool


def _without_argument(operation: Operation, *, computes: bool) -> Step:
    def plan(variable: Variable, argument: str, scope: Scope) -> Operation:
        if argument:
            raise StepError("this step takes no axis, nor anything else after its name")
        return operation

    return Step(plan, computes)


def _statistic(statistic: type[statistics.Statistic]) -> Step:
    def plan(variable: Variable, argument: str, scope: Scope) -> Operation:
        if not re.fullmatch(r"[0-9]{0,2}", argument):
            raise StepError("axes are counted from 0, as in @mean2")
        return partial(reduce, statistic, int(argument or 0))

    return Step(plan, computes=True)


def _plan_where(variable: Variable, argument: str, scope: Scope) -> Operation:
    return plan_where(variable, argument, partial(_names_in_step, scope))


def _plan_by(variable: Variable, argument: str, scope: Scope) -> Operation:
    groups, _, statistic = argument.rpartition("@")
    if statistic not in _STATISTICS:
        choices = " ".join(f"@{name}" for name in _STATISTICS)
        raise StepError(f"one of {choices} must follow, as in @by=cellId@mean")
    return plan_by(groups, _STATISTICS[statistic], partial(_names_in_step, scope))


def _names_in_step(scope: Scope, variable: Variable) -> Scope:
    return with_steps(own_names(variable, scope))


_STATISTICS: dict[str, type[statistics.Statistic]] = {
    "mean": statistics.Mean,
    "std": statistics.Deviation,
    "sum": statistics.Sum,
    "min": statistics.Minimum,
    "max": statistics.Maximum,
    "count": statistics.Count,
}
STEPS: dict[str, Step] = {
    **{name: _statistic(statistic) for name, statistic in _STATISTICS.items()},
    "total": _without_argument(total, computes=True),
    "flat": _without_argument(flat, computes=False),
    "stored": _without_argument(stored, computes=False),
    "masked": _without_argument(masked, computes=False),
    "assembled": _without_argument(assembled, computes=True),
    "where": Step(_plan_where, computes=False),
    "by": Step(_plan_by, computes=True),
    "per": Step(lambda variable, text, scope: plan_per(text), computes=False),
    "hist": Step(lambda variable, text, scope: plan_histogram(text), computes=True),
    "swap": Step(lambda variable, text, scope: plan_swap(text), computes=False),
}
INDEX = Step(lambda variable, text, scope: plan_index(variable, text), computes=False)

_NAME_AND_ARGUMENT = re.compile(r"([^\W\d]*)(.*)", re.DOTALL)
_OTHER_WORDS = {"average": "mean", "avg": "mean", "stdev": "std", "ravel": "flat", "raw": "stored"}


def apply_steps(variable: Variable, chain: str, scope: Scope = empty_scope) -> Variable:
    """Return what a chain such as `:,0@mean` makes of the variable.

    A `StepError` names the step at fault.
    """
    if len(chain) > MAX_CHAIN_LENGTH or chain.count("@") >= MAX_STEPS:
        raise StepError(f"a name takes up to {MAX_STEPS} steps, in {MAX_CHAIN_LENGTH} characters")
    texts = split_steps(chain)
    while texts:
        text = texts.pop(0)
        if text.startswith("by=") and texts:
            text += f"@{texts.pop(0)}"  # the groups and their statistic are one step
        try:
            variable = _apply(variable, text, scope)
        except StepError as error:
            raise StepError(f"@{text}: {error}") from None
    return variable


def with_steps(scope: Scope) -> Scope:
    """Return the same names, each of which may be followed by steps."""

    def find(name: str) -> Variable | None:
        stem, at, chain = name.partition("@")
        if not at:
            return scope(name)
        with contextlib.suppress(StepError):
            if variable := scope(name):  # a stored name may hold an @
                return variable
        variable = scope(stem)
        return variable and apply_steps(variable, chain, scope)

    return find


def _apply(variable: Variable, text: str, scope: Scope) -> Variable:
    step, argument = _step_for(text)
    operation = step.plan(variable, argument, scope)

    def named_operation(base: Variable) -> Variable:
        made = operation(decoded(base) if step.computes else base)
        return made._replace(steps=f"{base.steps}@{text}")

    made = applied(named_operation, variable)
    if abs(prod(made.spec.shape)) * made.spec.dtype.itemsize > MAX_ARRAY_BYTES:
        raise StepError("the result is too large for a file")
    check_size(made)
    return made


def _step_for(text: str) -> tuple[Step, str]:
    if text and is_index(text):
        return INDEX, text
    match = _NAME_AND_ARGUMENT.fullmatch(text)
    assert match
    name, argument = match.groups()
    if name in STEPS:
        return STEPS[name], argument
    if name == "median":  # which is spelt like @mean, but is no misspelling of it
        raise StepError("there is no median; @hist shows how the values are spread")
    if close := closest(_OTHER_WORDS.get(name.lower(), name), STEPS):
        raise StepError(f"no such step; did you mean @{close[0]}{argument}?")
    raise StepError(f"no such step; give an index such as @:,0 or one of {', '.join(STEPS)}")
