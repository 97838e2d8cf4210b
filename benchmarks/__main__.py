"""Measure the speed and memory targets of runfs, on generated data."""

import argparse
import compileall
import contextlib
import inspect
import signal
import sys

import vfs
from benchmarks.registry import all_targets, chosen
from benchmarks.runner import as_markdown, measure
from vfs.base.errors import RunfsError
from vfs.bench.output import check_writable, write_json
from vfs.bench.processes import temporary_directory
from vfs.cli.bench import absolute_path, exit_on_signals, positive


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help="targets, or groups of them (default)")
    add("--list", action="store_true", help="print the targets")
    add("--dir", type=absolute_path, help="keep the generated data here, and reuse it")
    add("--repeats", metavar="N", type=positive(int), default=3, help="runs of each contender (3)")
    add("--scale", metavar="X", type=positive(float), default=1.0, help="shrinks the data (1)")
    add("--json", metavar="FILE", type=absolute_path, help="also write every figure to this file")
    add("--against", metavar="RUNFS", type=absolute_path, help="compare with this other runfs")
    args = parser.parse_intermixed_args()
    if args.list:
        _print_targets()
        return 0
    exit_on_signals()
    try:
        return _measure(args)
    except (RunfsError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _print_targets() -> None:
    for target in all_targets():
        summary = (inspect.getdoc(target.measure) or "").partition("\n")[0]
        print(f"{target.group:8} {target.name:16} {summary}")


def _measure(args: argparse.Namespace) -> int:
    targets = chosen(args.names)
    # pip has compiled the peers. With PYTHONDONTWRITEBYTECODE, runfs would compile at each start.
    compileall.compile_dir(vfs.__path__[0], quiet=2)
    if args.dir:
        args.dir.mkdir(parents=True, exist_ok=True)
    if args.json:
        check_writable(args.json)
    with contextlib.nullcontext(args.dir) if args.dir else temporary_directory() as directory:
        result = measure(targets, directory, args.scale, args.repeats, args.against)
    print(as_markdown(result), flush=True)
    if args.json:
        write_json(args.json, result)
    return 1 if result["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
