import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from extra_data import DataCollection

from benchmarks.bench import Bench, Row, at_least, at_most
from benchmarks.data.runs import ControlRun, SparseRun, module_name, train_ids
from benchmarks.data.stacks import Layout, Stack
from benchmarks.data.store import generated
from benchmarks.data.values import image
from benchmarks.registry import all_targets, chosen
from benchmarks.usage import Usage
from tests.support.mounts import need_program
from vfs.base.errors import UsageError
from vfs.bench.processes import child

TINY = ("--scale", 0.002, "--repeats", 1)


def benchmarks(*arguments, **options):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    checkout = Path(__file__).parents[2]
    return subprocess.run(
        command, cwd=checkout, capture_output=True, text=True, timeout=150, **options
    )


def opened(directory):
    return DataCollection.from_paths(sorted(map(str, directory.iterdir())), parallelize=False)


@pytest.mark.slow
def test_targets_give_a_row_for_each_comparison(tmp_path, scratch):
    need_program("bindfs")
    names = ["merged", "ls", "huge-set", "many-runs"]
    done = benchmarks(*names, *TINY, "--json", tmp_path / "t.json")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "t.json").read_text())["rows"]
    assert [(row["name"], *row["target"]) for row in rows] == [
        ("merged", "≥", 0.8),
        ("merged", "≥", 1.5),
        ("ls", "≤", 1),
        *2 * [("huge-set", "≤", 1)],
        *2 * [("many-runs", "≤", 1)],
    ]
    for row, line in zip(rows, done.stdout.splitlines()[2:], strict=False):
        assert row["ratio"] == row["runfs_runs"][0] / row["peer_runs"][0] > 0
        assert line.split("|")[-2].strip() == ("met" if row["met"] else "missed")


@pytest.mark.slow
def test_a_missing_peer_is_skipped(bare_environment):
    done = benchmarks("cat", "csv", *TINY, env=bare_environment)
    assert done.returncode == 0, done.stderr
    assert "skipped cat: bindfs is not installed" in done.stdout
    assert "skipped csv: EXtra-data is not installed" in done.stdout


@pytest.mark.slow
def test_wrong_values_give_no_figure(tmp_path, scratch):
    run = ControlRun(1, 1, 10, 1, 1)
    (path,) = generated(tmp_path, run).iterdir()
    values = run.expected(0, train_ids(0, 10))
    path.write_bytes(path.read_bytes().replace(values.tobytes(), values[::-1].tobytes()))
    done = benchmarks("many-keys", *TINY, "--dir", tmp_path)
    assert done.returncode == 1
    assert re.search(r"- failed many-keys: .*\.txt: wrong values", done.stdout)
    assert "| many-keys" not in done.stdout


def test_patched_copies_are_runs_to_extra_data(tmp_path):
    recipe = ControlRun(2, 3, 4, 2, 2)
    run, ids = opened(generated(tmp_path, recipe)), train_ids(0, 12)
    assert sum(len(run.keys_for_source(source)) for source in run.all_sources) == recipe.keys
    columns = [run[recipe.source(s), recipe.key(p)] for s in range(4) for p in range(2)]
    assert all(column.train_ids == ids.tolist() for column in columns)
    found = np.array([column.ndarray() for column in columns])
    assert np.array_equal(found, [recipe.expected(s, ids, p) for s in range(4) for p in range(2)])
    assert len(np.unique(found)) == found.size


def test_a_sparse_run_has_its_frames_and_takes_little_room(tmp_path):
    recipe = SparseRun(3, 2)
    directory = generated(tmp_path, recipe)
    key, number = opened(directory)[module_name(0), "image.data"], recipe.filled[-1]
    assert key.nbytes == recipe.nbytes
    assert np.array_equal(key[number // 352].ndarray()[number % 352], image("adu", number))
    assert sum(path.stat().st_blocks * 512 for path in directory.iterdir()) < recipe.nbytes / 20


def test_data_is_reused_only_when_complete(tmp_path):
    recipe = ControlRun(1, 2, 2, 1, 1)
    first, second = sorted(generated(tmp_path, recipe).iterdir())
    written, content = first.stat().st_mtime_ns, second.read_bytes()
    assert generated(tmp_path, recipe) == first.parent
    assert first.stat().st_mtime_ns == written
    second.write_bytes(content[:100])
    generated(tmp_path, recipe)
    assert second.read_bytes() == content


def test_usage_adds_up_all_descendants(tmp_path):
    (tmp_path / "input").touch()
    script = (
        "import os, sys\n"
        "if os.fork() == 0:\n"
        "    held = b'x' * 50 * 2**20, [open(sys.argv[1]) for _ in range(3)]\n"
        "    print(flush=True)\n"
        "sys.stdin.read()"
    )
    command, usage = [sys.executable, "-c", script, tmp_path / "input"], Usage(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with child(command, **pipes) as process, usage.watching(process.pid):
        process.stdout.readline()
    assert usage.peak_open_files == 3
    assert usage.peak_bytes > 50 * 2**20


def test_contenders_alternate_and_medians_decide(tmp_path):
    turns = iter(range(6))
    figures = Bench(tmp_path, 1, 3, print).alternate({"a": turns.__next__, "b": turns.__next__})
    assert figures == {"a": [0, 3, 4], "b": [1, 2, 5]}
    goals = (at_least(1.5), at_least(1.6), at_most(1.5), at_most(1.4), None)
    outcomes = [Row("", "", "", *figures.values(), goal).is_met for goal in goals]
    assert outcomes == [True, False, True, False, None]


def test_names():
    assert chosen([]) == [target for target in all_targets() if target.group == "default"]
    names = [target.name for target in chosen(["many-runs", "scale"])]
    assert names[0] == "many-runs"
    assert sorted(names) == [target.name for target in all_targets() if target.group == "scale"]
    with pytest.raises(UsageError, match="gzipp: no such target; did you mean gzip"):
        chosen(["gzipp"])
    assert [target.name for target in all_targets() if not target.measure.__doc__] == []


@pytest.mark.slow
def test_another_runfs_is_measured_side_by_side(tmp_path, scratch):
    other = tmp_path / "runfs"
    other.write_text(f'#!/bin/sh\necho "$1" >> "$0.log"\nexec {sys.executable} -m vfs "$@"\n')
    other.chmod(0o755)
    done = benchmarks("plane", *TINY, "--against", other, "--json", tmp_path / "t.json")
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = json.loads((tmp_path / "t.json").read_text())["rows"]
    assert (row["peer"], row["target"]) == (str(other), None)
    assert (tmp_path / "runfs.log").read_text() == "mount\n"


@pytest.mark.parametrize("layout", get_args(Layout))
def test_a_stack_is_the_same_to_h5py_and_runfs(tmp_path, see, layout):
    stack = Stack("bitshuffle + LZ4", (4, 16, 8), (3, 8, 8), ">i4", layout)
    stack.write(tmp_path)
    values = stack.expected(0, 4)
    assert len(np.unique(values, axis=0)) == 4
    assert np.array_equal(np.concatenate(list(stack.through_h5py(tmp_path))), values)
    assert np.array_equal(see(tmp_path).array(stack.name), values)
