"""`runfs check` reports damage in the input, as text or as JSON."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from vfs.base.errors import counted, one_line
from vfs.base.options import Options
from vfs.base.problems import Problem
from vfs.cli.logs import log_to_stderr
from vfs.cli.opening import add_input, started_storage, unmounted_input
from vfs.storage.storage import Storage

if TYPE_CHECKING:
    from vfs.inputs.folder import Folder


def define(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument(
        "--deep", action="store_true", help="also read all the data, which takes longer"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    input, options = unmounted_input(args)
    log_to_stderr(logging.CRITICAL)
    with started_storage(options) as storage:
        from vfs.inputs.check import inspect

        top, *others = _open(input, options, storage)
        checked = inspect(top, *others, deep=args.deep)
    problems = [*top.context.problems.so_far(), *checked.warnings]
    problems.sort(key=lambda problem: problem.file)
    not_listed = top.context.problems.not_kept
    warnings = sum(problem.is_warning for problem in problems)
    # Problems past the limit are only counted, and any of them may be damage.
    damage = len(problems) - warnings + not_listed
    report = {
        "input": input,
        "deep": args.deep,
        "ok": not damage,
        "damage": damage,
        "warnings": warnings,
        "runs": checked.runs,
        "sets": checked.sets,
        "datasets": checked.datasets,
        "problems": list(map(_described, problems)),
        "problems_not_listed": not_listed,
    }
    if args.json:
        lines = [json.dumps(report, indent=2)]
    else:
        lines = [one_line(line) for line in _lines(report, problems)]
    for line in lines:
        sys.stdout.buffer.write(os.fsencode(line) + b"\n")
    return 1 if damage else 0


def _open(input: str, options: Options, storage: Storage) -> list["Folder"]:
    """Open the input and those of --with. Unlike a mount, accept it even if all is damaged."""
    from vfs.inputs.folder import Folder
    from vfs.tree.inputs import NothingToShow
    from vfs.tree.snapshot import Snapshot, check_input

    snapshot = Snapshot(input, options, storage)
    try:
        check_input(snapshot)
    except NothingToShow:
        if not snapshot.folder.index.unreadable:
            raise
    return [
        snapshot.folder,
        *(each for each in snapshot.others.values() if isinstance(each, Folder)),
    ]


def _described(problem: Problem) -> dict[str, Any]:
    return {
        "severity": "warning" if problem.is_warning else "damage",
        "file": problem.file,
        "source": problem.source,
        "key": problem.key,
        "trains": problem.trains,
        "cause": problem.cause,
        "consequence": problem.consequence,
    }


def _lines(report: dict[str, Any], problems: list[Problem]) -> Iterator[str]:
    """Yield the lines of the text report: a summary, each problem, and the verdict."""
    for each in report["runs"]:
        nouns = ("file", "source", "key", "train")
        counts = ", ".join(counted(each[f"{noun}s"], noun) for noun in nouns)
        span = f" ({each['first_train']} to {each['last_train']})" if each["trains"] else ""
        yield f"{each['path']}: a run of {counts}{span}"
    for each in report["sets"]:
        yield f"{os.path.join(each['directory'], each['name'])}: {each['summary']}"
    if report["datasets"]:
        yield f"{counted(report['datasets'], 'dataset')} in split sets and other files"
    yield from map(str, problems)
    if report["problems_not_listed"]:
        yield f"and {report['problems_not_listed']} more; check a smaller part to see them"
    verdict = counted(report["damage"], "problem") if report["damage"] else "No damage"
    if report["warnings"]:
        verdict += f", {counted(report['warnings'], 'warning')}"
    if report["deep"]:
        yield f"{verdict}."
    else:
        yield f"{verdict}. Values were not read; --deep reads them."
