"""Index the files of a run, and report those that can't be read."""

import os
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vfs.base.errors import InputChanged, InputError, StillWritten, some_of
from vfs.base.problems import Problem
from vfs.inputs.context import Context
from vfs.inputs.euxfel.jobs import NO_INDEX, Summary, guess_suspect, summarize
from vfs.inputs.euxfel.select import Selection, selection_in
from vfs.inputs.euxfel.sequences import Extent, lost_files
from vfs.inputs.euxfel.trains import LAST_ID, Range, train_ranges
from vfs.inputs.filenames import file_facts, is_named_as_run_file, series_of
from vfs.inputs.signature import Head, as_growing, failed_for_swmr, head_of
from vfs.storage.cache import CacheKey
from vfs.storage.h5jobs import TRUNCATED
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")

_ROGUE_JUMP = 1_000_000  # more trains than a day has
_RUNS_NAMED = 5

Earlier = Mapping[str, tuple[InputFile, Summary]]  # by path

_BYTES_PER_FILE = 300


class RunFile(NamedTuple):
    """One file of a run, with its trains and sources."""

    file: InputFile
    origin: Origin
    summary: Summary

    def with_summary(self, summary: Summary) -> "RunFile":
        return self._replace(summary=summary)


class UnreadFile(RunFile):
    """A file that didn't answer, and so isn't known to be damaged.

    It is assumed to have the sources of a neighbouring sequence file, so that none of their keys
    looks complete. If it was indexed earlier, it keeps those sources and trains, for listing only.
    """

    error: InputError
    span: Range  # the trains that it may hold

    def with_summary(self, summary: Summary) -> "UnreadFile":
        copy = UnreadFile(self.file, self.origin, summary)
        copy.error, copy.span = self.error, self.span
        return copy

    def may_hold_any(self, selection: Selection) -> bool:
        return selection.trains is None or selection.trains.touches(*self.span)

    def may_hold(self, train_id: int, selection: Selection) -> bool:
        is_selection = selection.trains is None or selection.trains.touches(train_id, train_id)
        is_listed = np.uint64(train_id) in self.summary.train_ids
        return is_selection and (is_listed or self.span[0] <= train_id <= self.span[1])


class SourceEntry(NamedTuple):
    """A source as it is known before its keys are scanned."""

    sections: tuple[str, ...]
    files: list[RunFile]
    origin: Origin
    unread: tuple[UnreadFile, ...] = ()
    # Where --select takes only some keys: the source's names that the patterns match with.
    keys_matched_as: tuple[str, ...] = ()
    # For a partial scan: the first words of the keys to look at.
    first_words: tuple[str, ...] = ()


class Indexed(NamedTuple):
    """The outcome of indexing the files that may belong to a run."""

    run_files: list[RunFile]
    unreadable: dict[InputFile, InputError]
    hdf5_files: dict[str, InputFile]  # by name: all that are HDF5, or may be
    unfinished: set[str]  # the names of those that --watch waits for


def index_run_files(
    context: Context,
    directory: str,
    files: Sequence[InputFile],
    unreachable: Mapping[InputFile, InputError],
    is_one_file: bool = False,
) -> Indexed:
    """Index these HDF5 files, and report the unreadable ones.

    `unreachable` are further run files for which even `stat` failed. If a file is mounted alone,
    the other files of its sequence aren't reported as missing.
    """
    selection_in(context)  # a mistyped option is refused before the long part
    run_files, hdf5_files, unfinished = [], {}, set()
    unreadable = dict(unreachable)
    shared: dict[Hashable, Any] = {}
    files = _in_order_of_trust(files)
    earlier = recall(context, directory)
    label = f"Indexing {directory}"
    outcomes = context.storage.index_each(files, summarize, context.policy)
    for found, file in zip(context.progress(outcomes, len(files), label), files, strict=True):
        if isinstance(found, InputError):
            file, second = _second_look(context, file, found)
            if isinstance(second, Head):
                continue
            found = second
        hdf5_files[file.name] = file._replace(is_truncated=False)
        if isinstance(found, InputError) and not found.is_damage:
            before = earlier.get(file.path)
            if before and before[0]._replace(is_truncated=False) == file:
                file, found = before
        if found is None and is_named_as_run_file(file.name):
            found = InputError(file.path, "INDEX/trainId is missing")
        if isinstance(found, InputError):
            unreadable[file] = found
        elif found is not None:
            run_files.append(RunFile(file, Origin.of([file]), _share_parts(found, shared)))
    run_files = _without_plain_files(context, run_files)
    for each in run_files:
        for problem in _damage_in(each.file.path, each.summary):
            context.problems.add(problem)
    if run_files and not is_one_file:
        _warn_of_lost_files(context, directory, [*files, *unreachable], run_files)
    context.unreadable.pop(directory, None)
    if unreadable:  # with a new last file, without which a detector's module would look absent
        context.unreadable[directory] = dict(unreadable)
    last_files = _last_files(context, directory, run_files, unreadable)
    for file, error in list(unreadable.items()):
        if context.waiting.excuses(file.path, error.cause):
            # A new last file just isn't there yet. Any other must not leave a silent gap.
            unfinished.add(file.name)
            unreadable[file] = StillWritten(file.path, error.cause)
            if file.name > last_files.get(series_of(file.name) or file.name, ""):
                del unreadable[file]
    _warn_of_several_runs(context, run_files)
    known = {each.file.path: (each.file, each.summary) for each in run_files}
    if unreadable:
        run_files += _account_for(context, unreadable, run_files, earlier)
    if run_files:
        kept = {file.path: earlier[file.path] for file in unreadable if file.path in earlier}
        remember(context, directory, kept | known)
    return Indexed(run_files, unreadable, hdf5_files, unfinished)


def _without_plain_files(context: Context, files: list[RunFile]) -> list[RunFile]:
    """Leave out the files with no index of their sources, so that they show as plain HDF5.

    Among sound files, one that names its sources stays, and its trains give errors.
    """
    unindexed = {each.file for each in files if NO_INDEX in dict(each.summary.damage)}
    kept = []
    for each in files:
        if each.file in unindexed and (len(unindexed) == len(files) or not each.summary.sources):
            consequence = f"it is shown as a plain HDF5 file, under {each.file.name}.d"
            context.problems.add(Problem(each.file.path, NO_INDEX, consequence))
        else:
            kept.append(each)
    return kept


def _warn_of_lost_files(
    context: Context, directory: str, files: Sequence[InputFile], readable: Sequence[RunFile]
) -> None:
    extents = {
        file.name: Extent(len(summary.train_ids), vouched_span(summary)[1])
        for file, _, summary in readable
        if len(summary.train_ids) and not context.options.watch  # or the next may be on its way
    }
    for problem in lost_files(directory, (file.name for file in files), extents):
        context.problems.add(problem)


def _last_files(
    context: Context, directory: str, readable: Sequence[RunFile], unreadable: Iterable[InputFile]
) -> dict[str, str]:
    """Under --watch, return the name of each aggregator's last file that was ever readable."""
    if not context.options.watch:
        return {}
    history = context.waiting.history
    before = history.last_files.get(directory, {})
    names = [each.file.name for each in readable]
    names += [f.name for f in unreadable if f.name <= before.get(series_of(f.name) or f.name, "")]
    last = history.last_files[directory] = {series_of(n) or n: n for n in sorted(names)}
    return last


def _warn_of_several_runs(context: Context, files: Sequence[RunFile]) -> None:
    numbers = {file_facts(each.file.name)["run"] for each in files}
    runs = [f"R{number:04}" for number in sorted(n for n in numbers if isinstance(n, int))]
    if len(runs) > 1:
        named = ", ".join(runs[:_RUNS_NAMED]) + ", ..." * (len(runs) > _RUNS_NAMED)
        cause = f"it has files of {len(runs)} runs ({named})"
        consequence = "they are shown as one run; give each its own directory to keep them apart"
        directory = os.path.dirname(files[0].file.path)
        context.problems.add(Problem(directory, cause, consequence, is_warning=True))


def _second_look(
    context: Context, file: InputFile, error: InputError
) -> tuple[InputFile, Summary | InputError | Head | None]:
    """Retry a file that HDF5 failed to open, since it may be growing or truncated.

    If it turns out to be in another format, return its `Head`.
    """
    storage = context.storage
    if not (error.is_damage or isinstance(error, InputChanged)):
        return file, error
    try:
        head = head_of(storage, file)
        if failed_for_swmr(storage, file, error):
            growing = as_growing(storage, file)
            context.waiting.expect_growth(file)
            return growing, storage.run(growing, summarize, context.policy)
    except InputError as second:
        return file, StillWritten(file.path, second.cause) if second.is_damage else second.copy()
    if head.format not in ("", "HDF5") and not is_named_as_run_file(file.name):
        return file, head
    if head.is_open_for_writing and is_named_as_run_file(file.name):
        return file, StillWritten(file.path, error.cause)
    if error.cause.startswith(TRUNCATED) and not context.waiting.is_recent(file.path):
        return _salvage(context, file, error)
    return file, error


def _salvage(
    context: Context, file: InputFile, error: InputError
) -> tuple[InputFile, Summary | InputError]:
    """Read a truncated file as far as it goes, if its trains and sources lie before the cut."""
    truncated = file._replace(is_truncated=True)
    try:
        summary = context.storage.run(truncated, summarize, context.policy)
    except InputError as second:
        return file, error if second.is_damage else second.copy()
    if summary is None or not summary.sources:
        return file, error
    context.problems.add_error(error, "what lies past the cut is left out or can't be read")
    return truncated, summary


def _in_order_of_trust(files: Sequence[InputFile]) -> list[InputFile]:
    """Sort files with the facility's names before copies, and drop second names of a file."""
    distinct: dict[InputFile, InputFile] = {}
    for file in sorted(files, key=lambda file: not is_named_as_run_file(file.name)):
        # Some filesystems make inode numbers up, so equal ones never drop a file of the facility's.
        if is_named_as_run_file(file.name) and file._replace(path="") in distinct:
            distinct[file] = file
        distinct.setdefault(file._replace(path=""), file)
    return list(distinct.values())


def _share_parts(summary: Summary, shared: dict[Hashable, Any]) -> Summary:
    """Save memory by sharing the lists of trains and sources that are equal between files."""

    def share(part: T) -> T:
        key = (part.dtype, part.tobytes()) if isinstance(part, np.ndarray) else part
        kept: T = shared.setdefault(key, part)
        return kept

    return Summary._make(map(share, summary))


def _damage_in(path: str, summary: Summary) -> Iterator[Problem]:
    for cause, consequence in summary.damage:
        if cause != NO_INDEX:  # each source reports that, with its trains
            yield Problem(path, cause, consequence)
    ids = summary.train_ids
    if not len(ids):
        yield Problem(path, "the file has no trains", is_warning=True)
        return
    if zeros := np.count_nonzero(ids == 0):
        cause = f"INDEX/trainId is 0 at {zeros} of the positions before its end"
        yield Problem(path, cause, "the entries recorded there are left out")
        ids = ids[ids != 0]
    if (ids[1:] <= ids[:-1]).any():
        misplaced = train_ranges(ids[guess_suspect(ids)])
        cause = "train IDs repeat or are out of order"
        yield Problem(path, cause, "they are shown sorted", trains=misplaced)
    elif ids[-1] - ids[0] > _ROGUE_JUMP:
        parts = np.split(ids, np.flatnonzero(np.diff(ids) > _ROGUE_JUMP) + 1)
        if rogue := train_ranges(np.setdiff1d(ids, max(parts, key=len))):
            cause = "train IDs lie far from the file's others"
            yield Problem(path, cause, "they are shown as recorded", trains=rogue)


def _account_for(
    context: Context,
    unreadable: dict[InputFile, InputError],
    readable: Sequence[RunFile],
    earlier: Earlier,
) -> list[UnreadFile]:
    """Report each unreadable file, with the sources and trains that its neighbours suggest."""
    series: dict[str | None, list[RunFile]] = {}
    for each in sorted(readable, key=lambda each: each.file.name):
        if len(each.summary.train_ids):
            series.setdefault(series_of(each.file.name), []).append(each)
    series.pop(None, None)
    unread = []
    for file, error in unreadable.items():
        if siblings := series.get(series_of(file.name)):
            model, after, before = between(file, siblings)
            guess = _guess(model, after, before)
            context.problems.add_error(error, f"the file is left out; {guess}")
        else:
            context.problems.add_error(error, "the file is left out")
            if not (readable and is_named_as_run_file(file.name)):
                continue
            after, before, model = 0, 0, readable[0].summary._replace(sources=(), legacy=())
        if not error.is_damage:
            model = model._replace(train_ids=model.train_ids[:0], suspect=model.suspect[:0])
            model = earlier[file.path][1] if file.path in earlier else model
            unread.append(stand_in := UnreadFile(file, Origin.of([file]), model))
            cause = f"{error.cause.partition(';')[0]} when the run was indexed; try again"
            cause = error.cause if isinstance(error, StillWritten) else cause
            stand_in.error = InputError(file.path, cause, error.errno)
            stand_in.span = span_between(after, before)
    return unread


def between(file: InputFile, siblings: Sequence[RunFile]) -> tuple[Summary, int, int]:
    """Return a file's neighbour among its sorted series, and the trains on both sides of it."""
    at = bisect_left(siblings, file.name, key=lambda each: each.file.name)
    after = vouched_span(siblings[at - 1].summary)[1] if at else 0
    before = vouched_span(siblings[at].summary)[0] if at < len(siblings) else LAST_ID
    return siblings[max(at - 1, 0)].summary, after, before


def span_between(after: int, before: int) -> Range:
    return (after + 1, before - 1) if after + 1 < before else (0, LAST_ID)


def vouched_span(summary: Summary) -> Range:
    """Return a file's first and last train, leaving out suspect ones unless it has no other."""
    listed = summary.train_ids != 0
    vouched = listed & ~summary.suspect
    ids = summary.train_ids[vouched if vouched.any() else listed]
    return int(ids.min()), int(ids.max())


def _guess(neighbour: Summary, after: int, before: int) -> str:
    sources = some_of(list(dict.fromkeys(name for _, name in neighbour.sources)), 3)
    bounds = [f"after {after}"] * (after > 0) + [f"before {before}"] * (before < LAST_ID)
    return f"by its neighbours, it holds the trains {' and '.join(bounds)} of {sources}"


def recall(context: Context, directory: str) -> Earlier:
    """Return what a directory's run files held when it was last indexed.

    A refresh indexes a directory anew, and so does the return of a file that didn't answer. Another
    file may fail at just that moment, and its trains must not drop out of the listings for that.
    """
    return context.storage.cache.peek(_key(context, directory)) or {}


def remember(context: Context, directory: str, files: Earlier) -> None:
    shared = {id(part): part for _, summary in files.values() for part in summary[1:]}.values()
    nbytes = sum(getattr(part, "nbytes", 0) or 150 * len(part) for part in shared)
    weight = nbytes + _BYTES_PER_FILE * len(files)
    context.storage.cache.put(_key(context, directory), files, weight, pinned=True)


def _key(context: Context, directory: str) -> CacheKey:
    """Return a cache key that the directory owns, so that its item outlasts a refresh."""
    return directory, ("run files", context.policy)
