"""Check a run's sources and values, and add the problems found to `context.problems`."""

import contextlib
from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.content import PIECE_BYTES
from vfs.base.errors import InputError, some_of
from vfs.base.problems import Problem
from vfs.hdf5.placement import unwritten_entries
from vfs.inputs.euxfel.jobs import GroupIndex, read_senders, scan_source
from vfs.inputs.euxfel.key import Key, Rows
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import Source
from vfs.inputs.euxfel.trains import Range, train_ranges
from vfs.inputs.report import first_failure
from vfs.storage.blocking import Advance
from vfs.storage.input_file import InputFile

_MAX_SUSPECT_FILES_NAMED = 20
_MAX_ENTRIES_COMPARED = 2**23  # in one file; a detector's has a few hundred thousand


def warnings_of(run: Run) -> Iterator[Problem]:
    """Yield the warnings about suspect trains."""
    suspect: dict[str, tuple[NDArray[np.uint64], set[str]]] = {}
    for file, _, summary in run.files:
        ids, flags = summary.train_ids, summary.suspect
        if len(flagged := np.flatnonzero(flags & run.selection.takes(ids, flags))):
            suspect[file.path] = ids[flagged], _senders(run, file, summary.version, flagged)
    cause = "suspect IDs"
    if len(suspect) > _MAX_SUSPECT_FILES_NAMED:
        cause += f" in {len(suspect)} files"
        all_ids, all_senders = zip(*suspect.values(), strict=True)
        suspect = {run.directory: (np.concatenate(all_ids), set().union(*all_senders))}
    for path, (ids, senders) in suspect.items():
        sent = f", sent by {some_of(sorted(senders), 3)}" if senders else ""
        consequence = "--skip-suspect leaves them out"
        yield Problem(path, cause + sent, consequence, trains=train_ranges(ids), is_warning=True)


def _senders(run: Run, file: InputFile, version: str, positions: NDArray[np.intp]) -> set[str]:
    try:
        senders = run.context.storage.run(file, read_senders, version, run.context.policy)
    except InputError:
        return set()  # nothing that is shown depends on it
    return {senders[at] for at in positions.tolist() if at in senders}


def examine_source(run: Run, source: Source) -> int:
    """Check each key against the index, and return how many bytes `read_source` will read."""
    report = run.context.problems.add
    total = 0
    for name in source.key_names:
        key = source.key(name)
        total += _nominal_bytes(key, key.copies)
        if not key.is_uniform and not source.unreachable:
            try:
                key.joined()
            except InputError as error:
                report(Problem(error.path, error.cause, "", source.name, name, is_warning=True))
    try:
        source.run_values()
    except InputError as error:
        report(Problem(error.path, error.cause, "they can't be read", source.name, "RUN"))
    return total


def read_source(run: Run, source: Source, advance: Advance) -> list[Problem]:
    """Read all of a source's values, and return the warnings.

    This includes the further copies of repeated trains, and the RUN values.
    """
    report = run.context.problems.add
    warnings = [*_index_warnings(run, source), *_value_warnings(source)]
    for name in source.key_names:
        key = source.key(name)
        for owner, rows in key.copies.by_owner():
            if lost := list(_unreadable(key, owner, rows, advance)):
                error, trains = lost[0][1], train_ranges(np.array([id for id, _ in lost], "u8"))
                cause = error.cause.removeprefix(f"{key.path}: ")
                report(Problem(error.path, cause, "they can't be read", source.name, name, trains))
            is_answering = all(error.is_damage for _, error in lost)
            if is_answering and (trains := _never_written(run, key, owner, rows)):
                path, cause = key.files[owner].file.path, "values of these were never written"
                consequence = "the fill value is read in their place"
                warnings.append(
                    Problem(path, cause, consequence, source.name, name, trains, is_warning=True)
                )
    try:
        values = source.run_values()
    except InputError:
        return warnings  # `examine_source` has reported it
    for name, value in values.items():
        if failure := first_failure(value.array()):
            cause = failure.cause
            report(Problem(failure.path, cause, "it can't be read", source.name, f"RUN/{name}"))
    return warnings


def _index_warnings(run: Run, source: Source) -> Iterator[Problem]:
    """Warn of indexes that are padded or out of order, although they lose no train."""
    context = run.context
    # Damage to an index also makes it irregular, and is one problem.
    damaged = {(each.file, each.source, each.key or "") for each in context.problems.so_far()}
    sections = run.sources[source.name].sections
    inputs = [file.file for file in source.files]
    scans = context.storage.index_each(inputs, scan_source, source.name, sections, context.policy)
    for (file, _, summary), scan in zip(source.files, scans, strict=False):
        for group, index in ({} if isinstance(scan, InputError) else scan.indexes).items():
            if isinstance(index, str) or (file.path, source.name, group) in damaged:
                continue
            if flaw := _irregularity(index, len(summary.train_ids)):
                yield Problem(file.path, *flaw, source.name, group or None, is_warning=True)


def _irregularity(index: GroupIndex, trains: int) -> tuple[str, str] | None:
    """Return what is irregular about an index and what follows from that, or None."""
    firsts, counts, positions = index
    owned = np.flatnonzero(counts)
    owned = owned[np.argsort(firsts[owned])]
    ends = np.append(0, firsts[owned] + counts[owned])[:-1]
    if len(gaps := np.flatnonzero(firsts[owned] > ends)):
        unowned = (firsts[owned] - ends)[gaps].sum()
        cause = f"no train owns {unowned} of the entries, the first being entry {ends[gaps[0]]}"
        return cause, "they are in no file of the tree"
    if positions != trains:
        return f"the index has {positions} positions for {trains} trains", "no train is lost"
    if (firsts != np.cumsum(counts) - counts).any():
        return "in the index, not each train starts where the last one ends", "no train is lost"
    return None


def _value_warnings(source: Source) -> Iterator[Problem]:
    """Warn of timestamps that step back, and of `trainId` keys that contradict the index."""
    stepping_back: dict[str, dict[str, NDArray[np.uint64]]] = {}  # by file and key
    for name in source.key_names:
        is_time = source.is_control and name.endswith(".timestamp")
        if not is_time and (source.is_control or name.partition(".")[2] != "trainId"):
            continue
        key = source.key(name)
        for owner, rows in key.copies.by_owner():
            path = key.files[owner].file.path
            ids, values = _numbers_as_stored(key.dataset(owner), rows)
            if is_time:
                # Zeros at the end are padding.
                steps = np.flatnonzero(np.diff(np.trim_zeros(values, "b").astype(np.int64)) < 0)
                if len(steps) or (values.any() and not values[0]):
                    stepping_back.setdefault(path, {})[name] = ids[steps + 1 if len(steps) else [0]]
            elif len(wrong := np.flatnonzero((values != ids) & (values != 0))):
                cause = f"their entries name other trains, such as {values[wrong[0]]}"
                consequence = "they are shown where the index puts them"
                trains = train_ranges(ids[wrong])
                yield Problem(path, cause, consequence, source.name, name, trains, is_warning=True)
    for path, keys in stepping_back.items():
        cause = f"the time steps back or is 0 in {some_of(list(keys), 3)}"
        trains = train_ranges(np.concatenate(list(keys.values())))
        yield Problem(path, cause, "", source.name, None, trains, is_warning=True)


def _numbers_as_stored(dataset: Array, rows: Rows) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return the train and the value of each entry in one file, if each is one whole number."""
    rows = rows.take(np.argsort(rows.firsts))
    stop = int((rows.firsts + rows.counts).max())
    is_number = dataset.spec.dtype.kind in "iu" and prod(dataset.shape[1:]) == 1
    if is_number and stop <= _MAX_ENTRIES_COMPARED:
        stored = np.empty(stop, dataset.dtype)
        with contextlib.suppress(InputError):  # reading the key reports it
            dataset.read_into(0, stored.view(np.uint8).data)
            shifts = rows.firsts - (np.cumsum(rows.counts) - rows.counts)
            entries = np.arange(rows.counts.sum()) + shifts.repeat(rows.counts)
            return rows.train_ids.repeat(rows.counts), stored[entries].astype(np.uint64)
    return rows.train_ids[:0], rows.train_ids[:0]


def _never_written(run: Run, key: Key, owner: int, rows: Rows) -> tuple[Range, ...]:
    """Return the trains that one file's index claims, but of which a chunk isn't stored."""
    storage, policy = run.context.storage, run.context.policy
    try:
        gaps = storage.run(key.files[owner].file, unwritten_entries, key.path, policy)
    except InputError:
        return ()  # reading has reported the trains that this costs
    starts, stops = np.array(gaps, np.uint64).reshape(-1, 2).T
    firsts, ends = rows.firsts.astype(np.uint64), (rows.firsts + rows.counts).astype(np.uint64)
    begun_before_end, over_before_first = (
        starts.searchsorted(ends),
        stops.searchsorted(firsts, "right"),
    )
    return train_ranges(rows.train_ids[begun_before_end > over_before_first])


def _nominal_bytes(key: Key, rows: Rows) -> int:
    entry = key.entry_spec
    return int(rows.counts.sum()) * prod(entry.shape) * entry.dtype.itemsize


def _unreadable(
    key: Key, owner: int, rows: Rows, advance: Advance
) -> Iterator[tuple[int, InputError]]:
    """Yield one file's trains that can't be read, each with its error.

    Small trains are read many at a time, and singly only after a failure.
    """
    dataset = key.dataset(owner)
    rows = rows.take(np.argsort(rows.firsts))
    train_bytes = _nominal_bytes(key, rows) // len(rows.counts)
    step = max(1, PIECE_BYTES // max(1, train_bytes))
    given_up = None
    for at in range(0, len(rows.counts), step):
        batch = rows.take(np.arange(at, min(at + step, len(rows.counts))))
        first, count = batch.firsts.item(0), int(batch.counts.sum())
        is_adjacent = first + count == batch.firsts[-1] + batch.counts[-1]
        if given_up or step == 1 or not is_adjacent or first_failure(dataset, first, count):
            columns = (batch.train_ids.tolist(), batch.firsts.tolist(), batch.counts.tolist())
            for train_id, first, count in zip(*columns, strict=True):
                if error := given_up or first_failure(dataset, first, count):
                    # A file that doesn't answer would take the whole timeout for each train.
                    given_up = None if error.is_damage else error
                    yield train_id, error
        advance(_nominal_bytes(key, batch))
