"""Every step by its name, and a chain of them applied to a variable."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from math import prod
from typing import NamedTuple

from vfs.base.limits import MAX_ARRAY_BYTES
from vfs.model import Description, KeyVariable, Scope, Variable, describe_key, type_name
from vfs.steps import statistics
from vfs.steps.assembled import assembled
from vfs.steps.flat import flat
from vfs.steps.index import index, is_index
from vfs.steps.masked import masked
from vfs.steps.reductions import reduce, total
from vfs.steps.results import StepError

MAX_STEPS = 16
MAX_CHAIN_LENGTH = 200  # characters


class Step(NamedTuple):
    """`apply` gives a new variable and reads no values, or raises `StepError`."""

    apply: Callable[..., Variable]
    takes_axis: bool = False  # as a number after its name, and as a second argument


STEPS: dict[str, Step] = {
    "mean": Step(partial(reduce, statistics.Mean), takes_axis=True),
    "std": Step(partial(reduce, statistics.Deviation), takes_axis=True),
    "sum": Step(partial(reduce, statistics.Sum), takes_axis=True),
    "min": Step(partial(reduce, statistics.Minimum), takes_axis=True),
    "max": Step(partial(reduce, statistics.Maximum), takes_axis=True),
    "total": Step(total),
    "flat": Step(flat),
    "masked": Step(masked),
    "assembled": Step(assembled),
}

_WITH_AXIS = re.compile(r"(.*?)([0-9]{1,2})?", re.DOTALL)
_OTHER_WORDS = {"average": "mean", "avg": "mean", "stdev": "std", "ravel": "flat"}
_OF_ITS_OWN = ("shape", "dtype", "entry_shape", "entries", "trains", "first_train", "last_train")


def apply_steps(variable: Variable, chain: str) -> Variable:
    """What a chain such as `:,0@mean` makes of it. A `StepError` names the step at fault."""
    if len(chain) > MAX_CHAIN_LENGTH or chain.count("@") >= MAX_STEPS:
        raise StepError(f"a name takes up to {MAX_STEPS} steps, in {MAX_CHAIN_LENGTH} characters")
    for text in chain.split("@"):
        try:
            made = _apply(variable, text)
        except StepError as error:
            raise StepError(f"@{text}: {error}") from None
        made.steps = f"{variable.steps}@{text}"
        if made.scope in (Scope.KEY, Scope.DATASET):
            made.describe = partial(_describe, made)
        variable = made
    return variable


def _apply(variable: Variable, text: str) -> Variable:
    match = _WITH_AXIS.fullmatch(text)
    assert match
    name, axis = match.groups()
    if text and is_index(text):
        made = index(variable, text)
    elif name not in STEPS:
        raise StepError(f"no such step; {_advice(name, axis or '')}")
    elif axis and not STEPS[name].takes_axis:
        raise StepError(f"@{name} takes no axis")
    else:
        made = STEPS[name].apply(variable, *map(int, [axis] if axis else []))
    if prod(made.spec.shape) * made.spec.dtype.itemsize > MAX_ARRAY_BYTES:
        raise StepError("the result is too large for a file")
    return made


def _advice(name: str, axis: str) -> str:
    if axis and name.endswith("-"):
        return "axes are counted from 0, as in @mean2"
    if close := get_close_matches(_OTHER_WORDS.get(name.lower(), name.lower()), STEPS):
        return f"did you mean @{close[0]}{axis}?"
    return f"give an index such as @:,0 or one of {', '.join(STEPS)}"


def _describe(variable: Variable) -> Description:
    """What is stored behind it, with its own type and extent."""
    variable.check_complete()
    root = variable.root
    stored = root.describe() if root.describe else {}
    own: Description = {"dtype": type_name(variable.spec), "shape": variable.spec.shape}
    own = describe_key(variable) if isinstance(variable, KeyVariable) else own
    kept = {name: each for name, each in stored.items() if name in own or name not in _OF_ITS_OWN}
    files = [file.path for file in variable.origin.files]
    return kept | own | {"files": files, "steps": variable.steps}
