"""`@:,:,32`: numpy's basic index, without its brackets."""

import re
from collections.abc import Sequence
from functools import partial
from types import EllipsisType

from vfs.arrays.array import Shape
from vfs.arrays.picked import Pick
from vfs.model.variable import UNKNOWN, Kind, Variable
from vfs.steps.derivation import Operation, StepError
from vfs.steps.selection import all_entries, chosen_in_each_train, picked

Term = int | slice | None  # None is a new axis
Index = Sequence[Term | EllipsisType]

MAX_AXES = 32
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")
_ALL, _FIRST = slice(None), slice(0, 1)


def is_index(text: str) -> bool:
    """Return whether a step is meant as an index, as against a step with a name."""
    return not text[:1].isalpha() or text.startswith("None")


def plan_index(variable: Variable, text: str) -> Operation:
    terms: Index = [_term(part.strip()) for part in text.strip().removesuffix(",").split(",")]
    if variable.kind is Kind.KEY:
        terms = _for_each_train(variable, terms)
    return partial(_indexed, terms)


def _term(text: str) -> Term | EllipsisType:
    if text in ("...", "None"):
        return None if text == "None" else ...
    parts = [part.strip() for part in text.split(":")]
    if not text or len(parts) > 3 or not all(_NUMBER.fullmatch(part) for part in parts if part):
        advice = "leave out the brackets" if {*"[]()"} & {*text} else "give 3, -1, 0:64:2, : or ..."
        raise StepError(f"{text or 'nothing'} is no index of an axis; {advice}")
    numbers = [int(part) if part else None for part in parts]
    if len(numbers) == 3 and numbers[2] is not None and numbers[2] < 1:
        raise StepError(f"the stride in {text} must be above 0")
    return numbers[0] if len(numbers) == 1 else slice(*numbers)


def _for_each_train(key: Variable, given: Index) -> list[Term]:
    """Return the index that each train of a key gets. It never drops the axis of entries."""
    first, *rest = _spelt_out(given, key)
    if first is None:
        raise StepError("a key's first axis is its entries, so None can't come before it")
    entries = first if isinstance(first, slice) else slice(first, first + 1 or None)
    is_choice = entries not in (_ALL, _FIRST) and key.spec.shape[0] > 0
    if is_choice and key.train_index.has_one_entry_each:
        raise StepError(
            "this chooses among the entries of each train, and each has only one; "
            "choose trains with @where, as in @where=trainId%2==0, or with --trains"
        )
    has_region = any(term != _ALL for term in rest)
    most = key.train_index.counts.max(initial=0) if is_choice and has_region else 0
    if 0 < most <= (entries.start or 0):
        raise StepError(
            f"the first axis is a train's entries, and no train has over {most}; "
            "start a region of each frame with a colon, as in @:,0:20,0:20"
        )
    return [entries, *rest]


def _spelt_out(terms: Index, variable: Variable) -> list[Term]:
    """Return the index with a term for every axis."""
    shape = variable.spec.shape
    given = [term for term in terms if term is not ...]
    if len(terms) > len(given) + 1:
        raise StepError("... can stand only once")
    indexed = len(given) - given.count(None)
    if indexed > len(shape):
        raise StepError(f"it indexes {indexed} axes, and the shape is {shape_text(variable)}")
    if len(shape) + given.count(None) > MAX_AXES:
        raise StepError(f"the result would have over {MAX_AXES} axes")
    at = terms.index(...) if ... in terms else len(given)
    return [*given[:at], *[_ALL] * (len(shape) - indexed), *given[at:]]


def shape_text(variable: Variable) -> str:
    """Return the shape for a message, with a word for a length that isn't fixed."""
    shape = variable.spec.shape
    if variable.kind is Kind.KEY or UNKNOWN in shape:
        return str(("entries", *shape[1:])).replace("'", "")
    return str(shape)


def _picks(terms: Sequence[Term], shape: Shape, first_axis: int = 0) -> list[Pick]:
    picks: list[Pick] = []
    axes = iter(enumerate(shape, first_axis))
    for term in terms:
        if term is None:
            picks.append(None)
            continue
        axis, length = next(axes)
        if isinstance(term, int) and not -length <= term < length:
            raise StepError(f"{term} is out of range: axis {axis} has length {length}")
        picks.append(range(length)[term])
    return picks


def _takes_one(entries: slice) -> bool:
    """Return whether a slice takes at most one entry, however many there are."""
    start = entries.start or 0
    return bool(entries.stop == (None if start == -1 else start + 1))


def _indexed(given: Index, variable: Variable) -> Variable:
    terms, kind = _spelt_out(given, variable), variable.kind
    keeps_entries = bool(terms) and isinstance(terms[0], slice)
    if keeps_entries and (kind is Kind.KEY or terms[0] == _ALL):
        entries, inner = terms[0], _picks(terms[1:], variable.spec.shape[1:], 1)
        assert isinstance(entries, slice)
        step = repr([entries, *inner])
        if entries != _ALL:
            made = chosen_in_each_train(variable, step, lambda count: range(count)[entries], inner)
            return made._replace(is_one_pulse=True) if _takes_one(entries) else made
        picks = [all_entries(variable), *inner]
    else:
        picks = _picks(terms, variable.shape)
        step = repr(picks)
    rank = sum(not isinstance(pick, int) for pick in picks)
    is_of_same_kind = rank == 2 if kind is Kind.FRAME else keeps_entries
    return picked(variable, step, picks, kind if is_of_same_kind else Kind.DATASET)
