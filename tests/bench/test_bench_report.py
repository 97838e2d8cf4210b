import errno
import json
import os

import pytest

from tests.support.mounts import runfs
from vfs.base.errors import RunfsError
from vfs.bench.output import write_json
from vfs.bench.plot import violin_figure, write_plot
from vfs.bench.report import FORMAT, as_markdown, load_results


def saved(path, label="node", first=(0.001, 0.01, None, 0.1), **changes):
    seconds = {"open": [1.5], "list": [None], "exists": [2e-6], "stat": [3e-5]}
    reader = {
        "seconds": seconds | {"first": first, "second": [1e-4]},
        "bytes": {"first": 111_000_000, "second": 100},
        "errors": 2,
        "messages": ["first a.npy: Input/output error"],
    }
    result = {
        "format": FORMAT,
        "label": label,
        "arguments": {"input": "/data/r0001", "warm": False},
        "started": "2026-01-01T00:00:00+00:00",
        "host": {"cpu": "CPU", "cores": 4, "memory_bytes": 2**33, "kernel": "Linux"},
        "input": {"filesystem": "gpfs", "disks": []},
        "files": ["a.npy"],
        "readers": {"runfs": reader},
        "skipped": {},
    }
    write_json(path, result | changes)
    return path


def test_one_table_for_many_results(tmp_path):
    labels = ["node", "node", "a|b\n"]
    results = load_results([saved(tmp_path / f"{n}.json", label) for n, label in enumerate(labels)])
    rows = [list(map(str.strip, line.split(" | "))) for line in as_markdown(results).splitlines()]
    assert [row[0] for row in rows[2:5]] == ["| node (1)", "| node (2)", r"| a\|b\n"]
    assert rows[2][1:-1] == [
        "runfs",
        "1.5 s",
        "-",
        "2 µs",
        "30 µs",
        "10 ms",
        "1,000",
        "100 µs",
        "1",
    ]


@pytest.mark.slow
def test_the_plot_has_each_pass_on_a_log_axis(tmp_path):
    paths = [saved(tmp_path / "a.json", "$x^$"), saved(tmp_path / "b.json", first=[None])]
    top, bottom = violin_figure(results := load_results(paths)).axes
    violin, *medians = top.collections
    along = violin.get_paths()[0].vertices[:, 0]
    assert (along.min(), along.max()) == pytest.approx((-3, -1))
    assert [mark.get_segments()[0][0][0] for mark in medians] == pytest.approx([-2, -4])
    ticks = {tick.get_position()[0]: tick.get_text() for tick in bottom.get_xticklabels()}
    assert (ticks[-4], ticks[-3], ticks[0]) == ("100 µs", "1 ms", "1 s")
    write_plot(results, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_the_table_still_comes(tmp_path, bare_environment):
    done = runfs("bench", "report", saved(tmp_path / "a.json"), env=bare_environment, cwd=tmp_path)
    assert done.returncode == 1
    assert "| node " in done.stdout
    assert "-m pip install 'matplotlib" in done.stderr


@pytest.mark.parametrize(
    "changes", [{"format": 2}, {"readers": {}}, {"host": None}, {"first": [-1]}, {"label": []}]
)
def test_a_foreign_file_is_named(tmp_path, changes):
    with pytest.raises(RunfsError, match=r"odd\.json: not a result of runfs bench run"):
        load_results([saved(tmp_path / "odd.json", **changes)])


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    write_json(path := tmp_path / "result.json", {"old": 1})
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(RunfsError, match="No space left"):
        write_json(path, {"new": 2})
    assert json.loads(path.read_text()) == {"old": 1}
    assert os.listdir(tmp_path) == ["result.json"]
