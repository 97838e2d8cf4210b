"""Going through everything below a folder, for `runfs check`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from vfs.arrays.array import Array
from vfs.base.errors import InputError, one_line
from vfs.base.limits import MAX_OBJECTS_PER_WALK
from vfs.base.problems import Problem
from vfs.inputs.euxfel.alignment import examine_detector
from vfs.inputs.euxfel.check import (
    examine_source,
    first_failure,
    read_source,
    warnings_of,
)
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.euxfel.select import warn_of_selection
from vfs.inputs.folder import Folder, open_folder
from vfs.inputs.registry import MadeContainer
from vfs.model import Group, Variable
from vfs.storage.blocking import Advance


@dataclass
class CheckReport:
    """What was looked at. What is wrong with it is in `context.problems`."""

    runs: list[dict[str, Any]] = field(default_factory=list)  # these two are ready for JSON
    sets: list[dict[str, Any]] = field(default_factory=list)
    datasets: int = 0  # of split sets and lone files
    # Sound runs have these too, so they must not use up the limit on problems.
    warnings: list[Problem] = field(default_factory=list)


def inspect(top: Folder, *, deep: bool) -> CheckReport:
    report = CheckReport()
    for folder in _folders(top):
        if run := folder.index.run:
            report.warnings += warnings_of(run)
            if folder is not top:
                warn_of_selection(run)
            _inspect_run(run, report, deep)
        _inspect_others(folder, report, deep)
    return report


def _folders(top: Folder) -> Iterator[Folder]:
    """Each once, however many links lead to it."""
    context = top.context
    yield top
    seen = set()
    pending = list(top.index.subfolders())[::-1]
    while pending:
        directory = pending.pop()
        try:
            real = context.storage.call(directory.path, partial(os.path.realpath, directory.path))
            if real in seen:
                continue
            seen.add(real)
            folder = open_folder(context, directory)
        except InputError as error:
            context.problems.add_error(error, "it can't be looked at")
            continue
        yield folder
        pending += list(folder.index.subfolders())[::-1]


def _inspect_sources(run: Run, report: CheckReport, deep: bool) -> int:
    """Returns how many keys they have."""
    keys = total = 0
    with _bar(f"Checking {run.directory}", len(run.sources), " sources") as advance:
        for name in run.sources:
            source = run.source(name)
            keys += len(source.key_names)
            total += examine_source(run, source)
            advance(1)
    for detector in run.detectors.values():
        examine_detector(run, detector)
    if deep:
        with _bar(f"Reading {run.directory}", total, "B") as advance:
            for name in run.sources:
                report.warnings += read_source(run, run.source(name), advance)
    return keys


def _inspect_run(run: Run, report: CheckReport, deep: bool) -> None:
    keys = _inspect_sources(run, report, deep)
    if auxiliary := auxiliary_run(run):
        _inspect_sources(auxiliary, report, deep)
    if deep:
        try:
            run.metadata()
            run.times()
        except InputError as error:
            run.context.problems.add_error(error, "run.json or trains.csv can't be read")
    ids = run.trains.ids
    described = {
        "path": run.directory,
        "files": len(run.files),
        "sources": len(run.sources),
        "keys": keys,
        "trains": len(ids),
        "first_train": ids.item(0) if len(ids) else None,
        "last_train": ids.item(-1) if len(ids) else None,
        "suspect_trains": int(run.trains.suspect.sum()),
    }
    report.runs.append(described)


def _inspect_others(folder: Folder, report: CheckReport, deep: bool) -> None:
    """Every split set and lone HDF5 file."""
    problems, path = folder.context.problems, folder.directory.path
    arrays: list[tuple[str, Array]] = []
    try:
        for name, container in folder.index.containers():
            if isinstance(container, MadeContainer):
                report.sets.append(summary := {"directory": path, **container.check()})
                if not summary["whole"]:
                    continue
            arrays += _arrays_below(folder, name, container.group)
    except InputError as error:
        problems.add_error(error, "it can't be looked at")
        return
    report.datasets += len(arrays)
    if deep and arrays:
        known = {(problem.file, problem.cause) for problem in problems.so_far()}
        total = sum(array.size * array.spec.dtype.itemsize for _, array in arrays)
        with _bar(f"Reading {path}", total, "B") as advance:
            for label, array in arrays:
                fault = first_failure(array, advance=advance)
                if fault and (fault.path, fault.cause) not in known:
                    problems.add(Problem(fault.path, fault.cause, "it can't be read", key=label))


def _arrays_below(folder: Folder, name: str, top: Group) -> Iterator[tuple[str, Array]]:
    pending, visited = [(f"{name}.d", top)], 0
    while pending:
        place, group = pending.pop()
        try:
            members = group.members()
        except InputError:
            continue  # reported where it was met
        if (visited := visited + len(members)) > MAX_OBJECTS_PER_WALK:
            cause = f"it holds more than {MAX_OBJECTS_PER_WALK} objects"
            path = top.origin.files[0].path
            folder.context.problems.add(
                Problem(path, cause, "not all are checked", is_warning=True)
            )
            return
        for key, member in members.items():
            if isinstance(member, Variable):
                with contextlib.suppress(InputError):  # reported when its group was listed
                    yield f"{place}/{key}", member.array()
            elif isinstance(member, Group):
                pending.append((f"{place}/{key}", member))


@contextlib.contextmanager
def _bar(label: str, total: int, unit: str) -> Iterator[Advance]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield int
        return
    from tqdm import tqdm

    label = one_line(label if len(label) <= 40 else f"{label[:9]}...{label[-28:]}")
    with tqdm(desc=label, total=total, unit=unit, unit_scale=unit == "B", leave=False) as bar:
        yield bar.update
