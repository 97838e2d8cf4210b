"""Targets for the largest runs. Each runs once, and can take minutes."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import MIB, MOST_MIB, Bench, Row, at_most, verify
from benchmarks.data.runs import ControlRun, Proposal, train_ids
from benchmarks.processes import output_of, runfs_mount
from benchmarks.registry import target
from benchmarks.targets.bounds import bound_rows
from benchmarks.usage import Usage


@target("many-files", group="scale")
def many_files(bench: Bench) -> Iterator[Row]:
    """Serve a run of 21,000 files."""
    run = ControlRun(bench.scaled(20, 2), bench.scaled(1050, 2), 10, 1, 1)
    seconds, usage = _mount_and_serve(bench, run)
    yield from bound_rows(f"a run of {run.files:,} files, in {seconds:.1f} s", usage, MOST_MIB)


@target("many-keys", group="scale")
def many_keys(bench: Bench) -> Iterator[Row]:
    """Serve a run of 3,800 keys."""
    run = _usual(bench)
    seconds, usage = _mount_and_serve(bench, run)
    work = f"a run of {run.keys:,} keys by {run.trains:,} trains, in {seconds:.1f} s"
    yield from bound_rows(work, usage, MOST_MIB)


@target("many-runs", group="scale")
def many_runs(bench: Bench) -> Iterator[Row]:
    """Serve a proposal of 1,000 runs."""
    proposal = Proposal(bench.scaled(1000, 2), ControlRun(2, 2, 100, 1, 2))
    directory = bench.data(proposal)
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        names = [f"r{number + 1:04}" for number in range(proposal.runs)]
        verify(directory, sorted(set(names) & set(os.listdir(mount.path))), names)
        for number, name in enumerate(names):
            _serve(mount.path / name, proposal.run, number * proposal.run.trains)
        seconds = time.perf_counter() - mount.started
    work = f"a proposal of {proposal.runs:,} runs, in {seconds:.1f} s"
    yield from bound_rows(work, usage, MOST_MIB)


@target("find", group="scale")
def find(bench: Bench) -> Iterator[Row]:
    """Run `find` over a million paths."""
    run = _usual(bench)
    directory = bench.data(run)
    per_source = 2 * run.properties * run.trains
    count = min(-(-bench.scaled(10**6) // per_source), run.aggregators * run.sources)
    command = ["find", *map(run.source, range(count)), "-name", "[0-9]*.txt", "-printf", "."]
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        found = len(output_of(command, cwd=mount.path))
        seconds = time.perf_counter() - mount.started
    verify("find", found, count * per_source)
    yield from bound_rows(f"find over {found:,} paths, in {seconds:.1f} s", usage, MOST_MIB)


@target("growth", group="scale")
def growth(bench: Bench) -> Iterator[Row]:
    """Serve a run with ten times the files, the trains or the keys."""
    usual = _usual(bench)
    sequences, per_file = usual.sequences, usual.trains_per_file
    larger = {
        "files": replace(usual, sequences=10 * sequences, trains_per_file=per_file // 10),
        "trains": replace(usual, trains_per_file=10 * per_file),
        "keys": replace(usual, sources=10 * usual.sources),
    }
    usual_seconds, usual_usage = _mount_and_serve(bench, usual)
    peer = f"{usual.files} files, {usual.trains:,} trains, {usual.keys:,} keys"
    for what, run in larger.items():
        seconds, usage = _mount_and_serve(bench, run)
        memory = [usage.peak_bytes / MIB], [usual_usage.peak_bytes / MIB]
        yield Row(f"ten times the {what}: time", peer, "s", [seconds], [usual_seconds], at_most(10))
        yield Row(f"ten times the {what}: memory", peer, "MiB", *memory, at_most(10))


def _usual(bench: Bench) -> ControlRun:
    counts = bench.scaled(20), bench.scaled(10), 10 * bench.scaled(30), bench.scaled(5)
    return ControlRun(*counts, bench.scaled(19))


def _mount_and_serve(bench: Bench, run: ControlRun) -> tuple[float, Usage]:
    directory = bench.data(run)
    bench.prime()
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        _serve(mount.path, run, 0)
        return time.perf_counter() - mount.started, usage


def _serve(root: Path, run: ControlRun, first_train: int) -> None:
    """List each source, and read a value of each property, from trains all through the run."""
    for source in range(run.aggregators * run.sources):
        directory = root / run.source(source)
        keys = [name for name in os.listdir(directory) if name != "RUN"]
        verify(directory, len(keys), 2 * run.properties)
        for property in range(run.properties):
            ids = train_ids(first_train + (source * 7919 + property * 104_729) % run.trains, 1)
            path = directory / run.key(property) / f"{ids[0]}.txt"
            verify(path, float(path.read_bytes()), run.expected(source, ids, property)[0])
    key = root / run.source(0) / run.key()
    verify(key, len(os.listdir(key)), run.trains)
