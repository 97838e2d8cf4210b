"""`@:,:,32`: numpy's basic index, without its brackets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import EllipsisType

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape
from vfs.arrays.picked import Pick, Picked
from vfs.model import Derivation, KeyVariable, Scope, TrainIndex, Variable
from vfs.steps.results import Counts, DerivedKey, StepError

Term = int | slice | None  # None is a new axis
Index = Sequence[Term | EllipsisType]

MAX_AXES = 32
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")


def is_index(text: str) -> bool:
    """Whether it is meant as one."""
    return not text[:1].isalpha() or text.startswith("None")


def index(variable: Variable, text: str) -> Variable:
    terms = [_term(part.strip()) for part in text.strip().removesuffix(",").split(",")]
    return _of_key(variable, terms) if isinstance(variable, KeyVariable) else _of(variable, terms)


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


def _spelt_out(terms: Index, shape: Shape, shown: str) -> list[Term]:
    """With a term for every axis."""
    given = [term for term in terms if term is not ...]
    if len(terms) > len(given) + 1:
        raise StepError("... can stand only once")
    indexed = len(given) - given.count(None)
    if indexed > len(shape):
        raise StepError(f"it indexes {indexed} axes, and the shape is {shown}")
    if len(shape) + given.count(None) > MAX_AXES:
        raise StepError(f"the result would have over {MAX_AXES} axes")
    at = terms.index(...) if ... in terms else len(given)
    return [*given[:at], *[slice(None)] * (len(shape) - indexed), *given[at:]]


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


def _lengths(picks: Sequence[Pick]) -> Shape:
    return tuple(1 if pick is None else len(pick) for pick in picks if not isinstance(pick, int))


def _of(variable: Variable, given: Index) -> Variable:
    before = variable.spec.shape
    terms = _spelt_out(given, before, str(before))
    picks = _picks(terms, before)
    shape, scope = _lengths(picks), variable.scope
    has_entries = scope is Scope.TRAIN and isinstance(terms[0], slice)
    if not (has_entries or (scope is Scope.FRAME and len(shape) == 2)):
        scope = Scope.DATASET
    spec = variable.spec._replace(shape=shape)
    made = variable.derived(repr(picks), spec, lambda: Picked(variable.array(), picks), scope)
    made.made_of = Derivation(variable, partial(_of, given=given))
    return made


def _of_key(key: KeyVariable, given: Index) -> Variable:
    shape = key.spec.shape
    first, *rest = _spelt_out(given, shape, str(("entries", *shape[1:])).replace("'", ""))
    if first is None:
        raise StepError("a key's first axis is its entries, so None can't come before it")
    entries = first if isinstance(first, slice) else slice(first, first + 1 or None)
    picks = _picks(rest, shape[1:], 1)

    def within(counts: Counts, places: Counts) -> Counts:
        firsts = _for_each(lambda count: range(count)[entries].start, counts)
        return firsts + places * (entries.step or 1)

    def make(made: KeyVariable) -> Array:
        if entries == slice(None):
            return Picked(key.array(), [range(key.trains().starts.item(-1)), *picks])
        return Picked(key.array(), [ChosenEntries(key.trains(), made.trains(), within), *picks])

    made = DerivedKey(
        key,
        repr([entries, *picks]),
        key.spec._replace(shape=(0, *_lengths(picks))),
        partial(_of, given=[entries, *rest]),
        make,
        None if entries == slice(None) else partial(_for_each, lambda n: len(range(n)[entries])),
    )
    made.made_of = Derivation(key, partial(_again, given))
    return made


def _again(given: Index, other: Variable) -> Variable:
    assert isinstance(other, KeyVariable)
    return _of_key(other, given)


def _for_each(of_count: Callable[[int], int], counts: Counts) -> Counts:
    distinct, kinds = np.unique(counts, return_inverse=True)
    return np.array([of_count(count) for count in distinct.tolist()], np.int64)[kinds]


@dataclass(frozen=True)
class ChosenEntries:
    """The positions in a key of the entries that are chosen from each of its trains."""

    before: TrainIndex
    after: TrainIndex
    # Given the lengths of their trains, and their places among the chosen: their places before.
    within: Callable[[Counts, Counts], Counts]

    def __len__(self) -> int:
        return self.after.starts.item(-1)

    def __getitem__(self, which: slice) -> NDArray[np.int64]:
        ids, places = self.after.locate(np.arange(which.start, which.stop))
        rows = self.before.ids.searchsorted(ids)
        return self.before.starts[rows] + self.within(self.before.counts[rows], places)
