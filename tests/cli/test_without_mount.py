"""runfs ls, cat and cp."""

import os
import pty
import resource
import subprocess
import termios

import h5py
import numpy as np
import pytest

from tests.support.mounts import COMMAND, runfs
from tests.support.runs import Key, Source, expected, expected_whole, write_run

CAMERA = Source(
    "A/CAM/1:out", [Key("data.image", "u2", (70, 90), chunks=(1, 70, 90), fletcher32=True)]
)
IMAGES = f"{CAMERA.name}/data.image"


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "run", [CAMERA], range(98, 102))
    (tmp_path / "out").mkdir()
    return tmp_path / "run"


def test_cp_gives_what_the_mount_shows(demo_run, mount, tmp_path):
    assert runfs("cp", demo_run, ".", tmp_path / "copy").returncode == 0
    command = ["diff", "-r", "--no-dereference", mount(demo_run).path, tmp_path / "copy"]
    assert subprocess.run(command, timeout=120).returncode == 0


def test_ls_lists_trains_in_order_with_exact_sizes(run):
    lines = runfs("ls", run, IMAGES, "-l", "--format", "raw").stdout.splitlines()
    assert [line.split()[1:] for line in lines] == [["12600", f"{t}.raw"] for t in range(98, 102)]


def test_cat_takes_paths_and_wildcards(run):
    done = runfs("cat", run, f"/{IMAGES}/101.raw", "*/*/*/*/9?.raw", "-o", "format=raw", text=False)
    assert done.stdout == expected_whole(CAMERA, "data.image", [101, 98, 99]).tobytes()


def test_a_wrong_path_gets_one_line_with_the_nearest_name(run):
    done = runfs("cat", run, f"{CAMERA.name}/data.imag/98.npy")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "not in the tree" in line
    assert "did you mean data.image" in line


def test_a_format_that_cannot_hold_the_array_says_so(run):
    done = runfs("cat", run, f"{CAMERA.name}/data.image.edf")
    assert "takes no .edf (it holds one image" in done.stderr


def test_cp_leaves_out_a_damaged_train_and_copies_the_rest(run, tmp_path):
    (file,) = run.iterdir()
    with h5py.File(file) as opened:
        offset = opened[f"INSTRUMENT/{CAMERA.name}/data/image"].id.get_chunk_info(1).byte_offset
    with open(file, "r+b") as raw:
        os.pwrite(raw.fileno(), b"damage", offset + 100)
    done = runfs("cp", run, IMAGES, tmp_path / "out", "--format", "npy")
    assert done.returncode == 1
    assert "99.npy is not copied" in done.stderr
    copies = tmp_path / "out/data.image"
    assert sorted(os.listdir(copies)) == ["100.npy", "101.npy", "98.npy"]
    assert np.array_equal(np.load(copies / "100.npy"), expected(CAMERA, "data.image", 100))


def test_cp_that_runs_out_of_room_keeps_the_old_file(run, tmp_path):
    target = tmp_path / "out/frame.raw"
    target.write_text("old")
    done = runfs(
        "cp", run, f"{IMAGES}/98.raw", target,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )  # fmt: skip
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert (os.listdir(target.parent), target.read_text()) == (["frame.raw"], "old")


def test_cp_never_overwrites_its_input(run):
    (file,) = run.iterdir()
    before = file.read_bytes()
    done = runfs("cp", run, f"{IMAGES}/98.raw", file)
    assert (done.returncode, file.read_bytes()) == (1, before)


def test_cp_shows_progress_on_a_terminal(run, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        command = [*COMMAND, "cp", run, f"{IMAGES}/98.raw", tmp_path / "out"]
        subprocess.run(command, stderr=terminal, check=True, timeout=60)
        os.set_blocking(ours, False)
        assert b"100%" in screen.read(10000)
