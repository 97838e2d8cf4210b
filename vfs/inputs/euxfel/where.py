"""The trains of a run that --where keeps.

Its names are looked up in the run as it is without --select, so that one source can choose the
trains of another.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import UsageError
from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import RunFile
from vfs.inputs.euxfel.groups import names_in
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.select import selection_in
from vfs.inputs.euxfel.trains import TrainSet, train_ranges
from vfs.model.group import Group
from vfs.model.variable import Kind, Variable, type_name
from vfs.steps.decoding import decoded
from vfs.steps.derivation import StepError
from vfs.steps.expression import Condition, Values

_TRAIN_ID = "trainId"


class _Unusable(Exception):
    """Why a name gives nothing in this run."""


def open_run(context: Context, directory: str, files: Sequence[RunFile]) -> Run:
    """Return the run as the options select it.

    It raises `InputError` if a value for --where can't be read: no train is left out for that.
    """
    selection = selection_in(context)
    if not selection.conditions:
        return Run(context, directory, files, selection)
    whole = Run(context, directory, files, replace(selection, patterns=()))
    ids = whole.trains.ids
    kept = np.ones(len(ids), bool)
    flaws: list[str] = []
    for condition in selection.conditions:
        kept &= _holds(condition, whole, flaws)
        if len(ids) and not kept.any() and not context.options.watch:
            among = "the trains that are left" if len(selection.conditions) > 1 else "its trains"
            flaws.append(f"--where {condition.text[:100]}: in {directory}, true of none of {among}")
            break
    digest = hashlib.sha256(selection.digest + ids[kept].tobytes()).digest()
    trains = TrainSet(train_ranges(ids[kept]))
    chosen = replace(selection, trains=trains, digest=digest, flaw=flaws[0] if flaws else None)
    return Run(context, directory, files, chosen)


def _holds(condition: Condition, run: Run, flaws: list[str]) -> NDArray[np.bool_]:
    """Return for which trains the condition holds. What a name can't give, every train lacks."""
    ids = run.trains.ids
    nowhere = np.zeros(len(ids), bool)
    values: dict[str, Values] = {}
    present: dict[str, NDArray[np.bool_]] = {}
    for name, at, is_compared in condition.names:
        try:
            if not is_compared:
                present[name] = np.isin(ids, _trains_with(run, _find(run, name)))
            elif name == _TRAIN_ID:
                values[name] = Values(ids)
            elif name not in values:
                values[name] = _values(_find(run, name), ids)
        except _Unusable as error:
            run.check_complete()  # it may be in a file that doesn't answer
            flaws.append(str(condition.fault(at, str(error))))
            if is_compared:
                values[name] = Values(np.zeros(len(ids)), nowhere)
            else:
                present[name] = nowhere
    if not values.keys() - present.keys() - {_TRAIN_ID}:
        run.check_complete()  # it could hold for a train that only such a file has
    try:
        return condition.holds(values, present)
    except UsageError as error:
        flaws.append(str(error))
        return nowhere


def _find(run: Run, name: str) -> Group | Variable:
    """Return the key or the source that a name with any steps stands for."""
    try:
        found = names_in(run)(name)
    except StepError as error:
        raise _Unusable(str(error)) from None
    if isinstance(found, Variable) and found.kind is not Kind.KEY:
        raise _Unusable("this is one array for the whole run; @total gives a number an entry")
    return found


def _trains_with(run: Run, found: Group | Variable) -> NDArray[np.uint64]:
    if isinstance(found, Group):
        if found.columns is None:
            raise _Unusable("this is only the start of a source's name")
        found.check_complete()
        keys = list(found.columns().values())
    else:
        found.check_complete()
        keys = [found]
    # The keys of a source mostly share one array of trains.
    lists = {id(ids): ids for ids in (key.train_index.ids for key in keys)}
    return np.concatenate([np.zeros(0, np.uint64), *lists.values()])


def _values(key: Group | Variable, ids: NDArray[np.uint64]) -> Values:
    if isinstance(key, Group):
        raise _Unusable("this is a source; name one of its keys, or ask has() of it")
    trains, spec = key.train_index, key.spec
    if spec.dtype.kind not in "biufS":
        raise _Unusable(f"values of {type_name(spec)} can't be compared")
    if (most := prod(spec.shape[1:]) * int(trains.counts.max(initial=1))) != 1:
        remedy = "make it one with steps in backquotes, as in `NAME@0@total`"
        raise _Unusable(f"it has {most:,} values in a train; {remedy}")
    found = decoded(key).array().read_all().reshape(-1)
    values, known = np.zeros(len(ids), found.dtype), np.zeros(len(ids), bool)
    places = ids.searchsorted(trains.ids)
    values[places], known[places] = found, True
    return Values(values, known)
