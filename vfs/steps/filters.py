"""`@where=CONDITION`: the entries for which a condition holds."""

import contextlib
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from vfs.arrays.rows import as_array
from vfs.model.variable import Kind, Variable
from vfs.steps.align import SUBJECT, KeptEntries, Pairs, entries_at
from vfs.steps.derivation import Once, Operation, Scope, StepError
from vfs.steps.elementwise import aligned, parsed, too_many_values, variable_of, with_entry_column
from vfs.steps.expression import Condition, Formula
from vfs.steps.labels import has_trains, numbered
from vfs.steps.selection import LazyPositions
from vfs.storage.blocking import long_work

_ENTRIES_AT_ONCE = 2**16


def plan_where(whole: Variable, text: str, names: Callable[[Variable], Scope]) -> Operation:
    """Plan `@where`. `names` gives the names that it may use of a variable, or of a train."""
    if not text.startswith("=") or not text[1:].strip():
        raise StepError("give a condition, as in @where=trainId%2==0")
    condition = parsed(Condition, text[1:])

    def operation(variable: Variable) -> Variable:
        variable = numbered(variable)
        scope = names(variable)
        if variable.kind is not whole.kind:
            scope = partial(_in_train_of_key, scope, names(whole))
        return filtered(variable, condition, scope)

    return operation


def _in_train_of_key(of_train: Scope, of_key: Scope, name: str) -> Variable | None:
    """Look a name up so that a key's train keeps the entries that the whole key does.

    `value@mean` is then the mean of all trains, and `value@0` keeps its entry.
    """
    if "@" not in name:
        return of_train(name)
    whole = of_key(name)
    if whole and has_trains(whole):
        with contextlib.suppress(StepError):
            own = of_train(name)
            if own and own.kind is Kind.TRAIN:
                return own
    return whole


def filtered(variable: Variable, condition: Formula, scope: Scope) -> Variable:
    """Return the entries that all names of the condition have, and for which it holds."""
    alignment = aligned(condition, scope, variable)
    if prod(alignment.shape[1:]) != 1:
        raise too_many_values("the condition", alignment.shape[1:])
    truth = variable_of(condition, alignment)

    def find() -> Pairs:
        holds, rows = truth.array(), alignment.rows_of(SUBJECT)
        assert rows is not None
        kept = KeptEntries(variable, {SUBJECT: 1})
        with long_work(f"Choosing entries of {variable.label!r}", len(rows)) as advance:
            for start in range(0, len(rows), _ENTRIES_AT_ONCE):
                stop = min(start + _ENTRIES_AT_ONCE, len(rows))
                chosen = np.flatnonzero(holds.read_elements(start, stop))
                kept.extend({SUBJECT: as_array(rows[start:stop])[chosen]}, SUBJECT)
                advance(stop - start)
        return kept.finish()

    cache, name = variable.context.cache, (truth.identity, "holds")
    pairs = Once(lambda: cache.get(name, find, lambda found: found.nbytes, pinned=True))
    rows = LazyPositions(lambda: pairs().rows[SUBJECT])
    step = "where", condition.text, alignment.recipe
    made = entries_at(variable, step, rows, lambda: pairs().trains)
    named = tuple(each.variable for each in alignment.operands if each.name != SUBJECT)
    return with_entry_column(alignment.marked(made._replace(deciders=named)))
