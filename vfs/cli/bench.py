"""runfs bench: the arguments of its actions, run and report."""

import argparse
import contextlib
import math
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from vfs.cli.flags import add_options, options_of

_SUMMARIES = {
    "run": "time a sample of INPUT through a mount, and in the other ways to read it",
    "report": "gather the results of runs into one table and a plot",
}


def define(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    timing, report = (
        actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in _SUMMARIES.items()
    )
    add = timing.add_argument
    add("input", metavar="INPUT", nargs="?", type=absolute_path, help="by default, the demo's run")
    add(
        "--output",
        metavar="FILE",
        type=absolute_path,
        help="the JSON file (runfs-bench-HOST-TIME.json)",
    )
    add("--label", metavar="TEXT", help="the name of this result in reports (host and filesystem)")
    add("--key", metavar="SOURCE/KEY", action="append", help="a key to read (the largest one)")
    add("--sample", metavar="N", type=positive(int), default=100, help="trains or files (100)")
    add("--max-mib", metavar="N", type=positive(int), default=2048, help="in the sample (2048)")
    add("--seed", metavar="N", type=int, default=0, help="chooses the sample (0)")
    add("--warm", action="store_true", help="start from the page cache instead of the storage")
    add("--dir", metavar="DIR", type=absolute_path, help="where temporary files go ($TMPDIR)")
    add_options(timing, mounts=True)

    add = report.add_argument
    add("files", metavar="FILE", nargs="+", type=Path, help="written by runfs bench run")
    add("--plot", metavar="FILE", type=Path, default="runfs-bench.png", help="(runfs-bench.png)")
    add("--no-plot", action="store_true", help="only the table, which needs no matplotlib")

    # argparse can't intermix where there are subcommands.
    parser.set_defaults(run=_run, parse=argparse.ArgumentParser.parse_args)


def exit_on_signals() -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that mounts and temporary files are removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _run(args: argparse.Namespace) -> int:
    exit_on_signals()
    return _time(args) if args.action == "run" else _report(args)


def _time(args: argparse.Namespace) -> int:
    from vfs.bench.output import note, write_json
    from vfs.bench.report import as_markdown
    from vfs.bench.timing import Plan, time_input

    plan = Plan(
        input=args.input,
        label=args.label,
        keys=args.key or [],
        sample=args.sample,
        max_mib=args.max_mib,
        seed=args.seed,
        warm=args.warm,
        dir=args.dir,
        options=options_of(args),
    )
    output = plan.checked_output(args.output)
    result = time_input(plan)
    write_json(output, result)
    print(as_markdown([result]))
    note(f"wrote {output}")
    return 1 if any(reader["errors"] for reader in result["readers"].values()) else 0


def _report(args: argparse.Namespace) -> int:
    from vfs.bench.output import note
    from vfs.bench.plot import write_plot
    from vfs.bench.report import as_markdown, load_results

    results = load_results(args.files)
    print(as_markdown(results), flush=True)
    if not args.no_plot:
        write_plot(results, args.plot)
        note(f"wrote {args.plot}")
    return 0


def absolute_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < math.inf:
                return kind(text)
        wanted = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"give {wanted} above 0")

    return parse
