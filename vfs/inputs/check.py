"""Go through everything below a directory, for `runfs check`."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain

from vfs.arrays.array import Array
from vfs.base.errors import InputError
from vfs.base.limits import MAX_OBJECTS_PER_WALK
from vfs.base.problems import Problem
from vfs.inputs.folder import Folder, open_folder
from vfs.inputs.report import CheckReport, first_failure, progress_bar
from vfs.model.group import Group
from vfs.model.variable import Variable


def inspect(*tops: Folder, deep: bool) -> CheckReport:
    report = CheckReport()
    for folder in chain.from_iterable(map(_folders, tops)):
        for found in folder.index.found:
            found.inspect(report, deep)
        _inspect_containers(folder, report, deep)
    return report


def _folders(top: Folder) -> Iterator[Folder]:
    """Yield each directory once, however many links lead to it."""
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
            folder = open_folder(context, top.index.site.input_types, directory)
        except InputError as error:
            context.problems.add_error(error, "it can't be looked at")
            continue
        yield folder
        pending += list(folder.index.subfolders())[::-1]


def _inspect_containers(folder: Folder, report: CheckReport, deep: bool) -> None:
    """Look at every split set and lone HDF5 file."""
    problems, path = folder.context.problems, folder.directory.path
    arrays: list[tuple[str, Array]] = []
    try:
        for name, container in folder.index.containers():
            if container.check:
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
        with progress_bar(f"Reading {path}", total, "B") as advance:
            for label, array in arrays:
                fault = first_failure(array, advance=advance)
                if fault and (fault.path, fault.cause) not in known:
                    problems.add(Problem(fault.path, fault.cause, "it can't be read", key=label))


def _arrays_below(folder: Folder, name: str, top: Group) -> Iterator[tuple[str, Array]]:
    pending, visited = [(f"{name}.d", top)], 0
    while pending:
        place, group = pending.pop()
        try:
            members = dict(group.members())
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
