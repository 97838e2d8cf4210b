"""The files of a run, indexed."""

import os
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.errors import InputError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.naming import is_named_as_run_file
from vfs.layouts.euxfel.summary import Summary, guess_suspect, summarize
from vfs.problems import Problem
from vfs.storage.files import InputFile, Origin

T = TypeVar("T")


class RunFile(NamedTuple):
    file: InputFile
    origin: Origin
    summary: Summary


def train_ranges(train_ids: NDArray[Any]) -> tuple[tuple[int, int], ...]:
    ids = np.unique(train_ids[train_ids != 0])
    runs = np.split(ids, np.flatnonzero(np.diff(ids) != 1) + 1) if len(ids) else []
    return tuple((int(run[0]), int(run[-1])) for run in runs)


def index_run_files(
    context: Context, files: Sequence[InputFile]
) -> tuple[list[RunFile], dict[InputFile, InputError]]:
    """The run files among these HDF5 files, and the unreadable ones, which are reported."""
    run_files = []
    unreadable = {}
    shared: dict[Hashable, Any] = {}
    label = f"Indexing {os.path.dirname(files[0].path)}" if files else ""
    outcomes = context.storage.run_on_each(files, summarize, context.policy)
    for found, file in zip(context.progress(outcomes, len(files), label), files, strict=True):
        if found is None and is_named_as_run_file(file.name):
            found = InputError(file.path, "INDEX/trainId is missing")
        if isinstance(found, InputError):
            unreadable[file] = found
            context.problems.add_error(found, "the file is left out")
        elif found is not None:
            run_files.append(RunFile(file, Origin.of([file]), _share_parts(found, shared)))
            _report_damage(context, file, found)
    return run_files, unreadable


def _share_parts(summary: Summary, shared: dict[Hashable, Any]) -> Summary:
    """Aggregators record the same trains and sequences the same sources: keep one of each."""

    def share(part: T) -> T:
        key = (part.dtype, part.tobytes()) if isinstance(part, np.ndarray) else part
        kept: T = shared.setdefault(key, part)
        return kept

    return Summary._make(map(share, summary))


def _report_damage(context: Context, file: InputFile, summary: Summary) -> None:
    report = context.problems.add
    for cause, consequence in summary.damage:
        report(Problem(file.path, cause, consequence))
    ids = summary.train_ids
    if not len(ids):
        report(Problem(file.path, "the file has no trains"))
    elif not (ids[0] and (ids[1:] > ids[:-1]).all()):
        if zeros := np.count_nonzero(ids == 0):
            cause = f"INDEX/trainId is 0 at {zeros} of the positions before its end"
            report(Problem(file.path, cause, "the entries recorded there are left out"))
        listed = ids[ids != 0]
        if len(misplaced := listed[guess_suspect(listed)]):
            cause = "train IDs repeat or are out of order"
            report(
                Problem(file.path, cause, "they are shown sorted", trains=train_ranges(misplaced))
            )
