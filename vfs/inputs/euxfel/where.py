"""The trains of a run that --where keeps and, for a value that each frame has, the frames.

Its names are looked up in the run as it is without --select, so that one source can choose the
trains of another.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.generated import InMemory
from vfs.arrays.rows import NO_ROW
from vfs.base.errors import UsageError
from vfs.inputs.context import Context
from vfs.inputs.euxfel.companions import CELL_ID
from vfs.inputs.euxfel.detectors import XTDF
from vfs.inputs.euxfel.files import RunFile
from vfs.inputs.euxfel.groups import names_in
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.select import Frames, selection_in
from vfs.inputs.euxfel.trains import TrainSet, train_ranges
from vfs.inputs.euxfel.variables import keys_of
from vfs.model.group import Group
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, PULSE_ID, TRAIN_ID, UNKNOWN, Kind, Trains, Variable, type_name
from vfs.steps.decoding import decoded
from vfs.steps.derivation import StepError
from vfs.steps.elementwise import combined
from vfs.steps.expression import Condition, Formula, Values
from vfs.steps.filters import filtered
from vfs.steps.labels import coordinate_of, is_grouped, is_one_a_train
from vfs.steps.matching import places_in
from vfs.storage.input_file import Origin

_NO_TRAINS = "this is one array for the whole run; @total gives a number an entry"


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
    chosen: dict[str, Variable] = {}  # for each detector, a key with the frames that are left
    for condition in selection.conditions:
        if _is_of_frames(condition, whole) and (keys := chosen or _keys_with_frames(whole)):
            chosen = _frames_where(condition, whole, keys, flaws)
            with_frames = [key.train_index.ids for key in chosen.values()]
            kept &= np.isin(ids, np.concatenate([ids[:0], *with_frames]))
        else:
            kept &= _holds(condition, whole, flaws)
        if len(ids) and not kept.any() and not context.options.watch:
            among = "the trains that are left" if len(selection.conditions) > 1 else "its trains"
            flaws.append(f"--where {condition.text[:100]}: in {directory}, true of none of {among}")
            break
    frames = {
        name: Frames(*(key.coords[label].array().read_all() for label in (TRAIN_ID, ENTRY)))
        for name, key in chosen.items()
    }
    digest = hashlib.sha256(selection.digest + ids[kept].tobytes())
    for labels in chain(*frames.values()):
        digest.update(labels.tobytes())
    selection = replace(
        selection,
        trains=TrainSet(train_ranges(ids[kept])),
        frames=frames,
        digest=digest.digest(),
        flaw=flaws[0] if flaws else None,
        deciders=tuple(_origins_named(selection.conditions, whole)),
    )
    return Run(context, directory, files, selection)


def _origins_named(conditions: Sequence[Condition], run: Run) -> Iterator[Origin]:
    """Yield the origin of each name in the conditions, whose values the kept trains betray."""
    for name in dict.fromkeys(each.text for condition in conditions for each in condition.names):
        with contextlib.suppress(_Unusable):
            yield _find(run, name).origin


def _is_of_frames(condition: Condition, run: Run) -> bool:
    """Return whether the condition compares anything that has a value for each pulse."""

    def has_pulses(name: str) -> bool:
        try:
            key = _find(run, name)
            if isinstance(key, Variable) and key.grouping:
                # A result of @by has a value wherever the name that it is grouped by has one.
                name = key.grouping.name
                key = _find(run, name)
        except _Unusable:
            return name in (ENTRY, PULSE_ID, CELL_ID)
        if isinstance(key, Group) or key.kind is not Kind.KEY or prod(key.spec.shape[1:]) != 1:
            return False
        # One pulse that an index takes of each train, as in `NAME@0@total`, stands for its train.
        if is_one_a_train(key) or key.is_one_pulse:
            return False
        return UNKNOWN in key.spec.shape or not key.train_index.has_one_entry_each

    compared = {name for name, _, is_compared in condition.names if is_compared}
    return bool(condition.shifts) or any(map(has_pulses, sorted(compared)))


def _keys_with_frames(run: Run) -> dict[str, Variable]:
    """Return the images of each detector that records an entry for each pulse."""
    keys = {name: keys_of(run, name) for name, d in run.detectors.items() if d.kind.family is XTDF}
    pixels = f"{XTDF.group}.{XTDF.pixels}"
    return {name: each.load(pixels) for name, each in keys.items() if pixels in each.names}


def _frames_where(
    condition: Condition, run: Run, keys: dict[str, Variable], flaws: list[str]
) -> dict[str, Variable]:
    """Return the keys with only the frames for which the condition holds."""

    def scope(key: Variable, name: str) -> Variable:
        if name in key.coords:
            return coordinate_of(key, name)
        found = names_in(run)(name)
        if isinstance(found, Group):
            raise StepError(f"{name} is a source; a condition on frames takes one of its keys")
        return found

    try:
        return {name: filtered(key, condition, partial(scope, key)) for name, key in keys.items()}
    except StepError as error:
        run.check_complete()  # a name may be in a file that doesn't answer
        cause = str(error)
        flaws.append(
            cause if cause.startswith("--where") else f"--where {condition.text[:100]}: {cause}"
        )
        return {}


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
            elif name == TRAIN_ID:
                values[name] = Values(ids)
            elif name not in values:
                values[name] = _values(_for_each_train(run, name, condition), ids)
        except _Unusable as error:
            run.check_complete()  # it may be in a file that doesn't answer
            flaws.append(str(condition.fault(at, str(error))))
            if is_compared:
                values[name] = Values(np.zeros(len(ids)), nowhere)
            else:
                present[name] = nowhere
    if not values.keys() - present.keys() - {TRAIN_ID}:
        run.check_complete()  # it could hold for a train that only such a file has
    try:
        return condition.holds(values, present)
    except UsageError as error:
        flaws.append(str(error))
        return nowhere


def _find(run: Run, name: str) -> Group | Variable:
    """Return the variable or the source that a name with any steps stands for."""
    try:
        return names_in(run)(name)
    except StepError as error:
        raise _Unusable(str(error)) from None


def _for_each_train(run: Run, name: str, condition: Condition) -> Group | Variable:
    """Return what a name stands for. A number or a result of `@by` becomes a key of all trains."""
    found = _find(run, name)
    if isinstance(found, Group) or found.kind is Kind.KEY:
        return found
    is_alone = all(each.text == name for each in condition.names)
    if not is_grouped(found) and (is_alone or prod(found.spec.shape) != 1):
        raise _Unusable(_NO_TRAINS)

    def scope(wanted: str) -> Variable | None:
        other = found if wanted == name else _find(run, wanted)
        return other if isinstance(other, Variable) else None

    try:
        return combined(Formula(f"`{name}`", ""), scope, _train_ids(run))
    except StepError as error:
        raise _Unusable(str(error)) from None


def _train_ids(run: Run) -> Variable:
    """Return the IDs of the run's trains as a key."""
    ids = run.trains.ids
    array, index = InMemory(ids), TrainIndex(ids, np.ones(len(ids), np.int64))
    trains = Trains(lambda: index, lambda train_id, copy: None, lambda: ids, ids)
    recipe = TRAIN_ID, run.selection.digest
    key = Variable(
        array.spec, lambda: array, run.origin, recipe, run.context, Kind.KEY, trains=trains
    )
    return key._replace(recorded=key)


def _trains_with(run: Run, found: Group | Variable) -> NDArray[np.uint64]:
    if isinstance(found, Group):
        if found.columns is None:
            raise _Unusable("this is only the start of a source's name")
        found.check_complete()
        keys = list(found.columns().values())
    elif found.kind is Kind.KEY:
        found.check_complete()
        keys = [found]
    else:
        raise _Unusable(_NO_TRAINS)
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
    rows = places_in(trains.ids, ids)  # a key of --with has trains of its own
    values, known = np.zeros(len(ids), found.dtype), rows != NO_ROW
    values[known] = found[rows[known]]
    return Values(values, known)
