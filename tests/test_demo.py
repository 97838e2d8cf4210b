"""The demo run, judged by EXtra-data; `runfs demo`; and scripts/demo."""

import contextlib
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from extra_data.validation import FileAccess, FileValidator, RunValidator

from tests.support.mocks import open_with_extra_data
from tests.support.mounts import (
    detach,
    mount_points,
    need_fuse,
    need_program,
    runfs,
    wait_until,
)
from tests.support.runs import Key, Source, expected, write_run
from vfs.demo import run as demo
from vfs.demo.restart import density_field

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def run(demo_run):
    return open_with_extra_data(demo_run)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_extra_data_validates_every_file(demo_run):
    paths = list(demo_run.iterdir())
    assert len(paths) == 9
    for path in paths:
        assert FileValidator(FileAccess(str(path))).run_checks() == []


def test_trains_and_metadata(run, demo_run):
    assert run.train_ids == list(demo.TRAIN_IDS)
    assert 2**31 < run.train_ids[0] < 10**10
    trusted = open_with_extra_data(demo_run, inc_suspect_trains=False)
    assert set(run.train_ids) - set(trusted.train_ids) == {demo.SUSPECT_TRAIN}
    assert run.run_metadata()["dataFormatVersion"] == "1.3"
    assert run.legacy_sources == {demo.JUNGFRAU_LEGACY: demo.JUNGFRAU}
    assert run.get_run_value(demo.XGM, "classId") == "DoocsXGM"
    assert run[demo.XGM, "pulseEnergy.photonFlux"].units == "μJ"
    assert set(run[demo.MOTOR_X, "state"].ndarray()) == {"ON", "MOVING"}


def test_frames_belong_to_their_trains(run):
    frames = run[demo.AGIPD, "image.data"]
    counts = frames.data_counts()
    assert set(counts) == {0, 2, 3}
    assert counts[demo.TRAIN_WITHOUT_FRAMES] == 0
    recorded = run[demo.AGIPD, "image.trainId"].ndarray()
    np.testing.assert_array_equal(recorded, frames.train_id_coordinates())
    assert len({frame.tobytes() for frame in frames.ndarray()}) == counts.sum()


def test_corrected_frames_are_shuffled_and_gzipped(demo_run):
    with h5py.File(demo_run / "CORR-R0042-JNGFR01-S00001.h5") as file:
        frames = file[f"INSTRUMENT/{demo.JUNGFRAU}/data/adc"]
        assert (frames.dtype, frames.shuffle, frames.compression) == ("f4", True, "gzip")


def test_signal_per_pulse_energy_peaks_where_the_sample_is_centred(run):
    pulses = run[f"{demo.XGM}:output", "data.intensityTD"].ndarray()
    assert (pulses[:, demo.PULSES :] == 1).all()
    signal = run[demo.JUNGFRAU, "data.adc"].ndarray().sum(axis=(1, 2, 3))
    best = np.argmax(signal / pulses[:, : demo.PULSES].sum(axis=1))
    assert run[demo.MOTOR_X, "actualPosition"].ndarray()[best] == 0


@pytest.mark.slow
def test_command_writes_the_same_run_and_its_advice_works(tmp_path, demo_run, runfs_on_path):
    need_fuse()
    directory = tmp_path / "new" / "it's a run"
    result = runfs("demo", directory)
    assert (result.returncode, result.stderr) == (0, "")
    written = contents(directory)
    assert all(written.pop(f"restart.h5_{rank}") for rank in range(4))
    assert written.pop("scan.toml")
    assert written == contents(demo_run)
    assert RunValidator(str(directory / "dark")).run_checks() == []
    assert RunValidator(str(directory)).run_checks() == []
    assert open_with_extra_data(directory).train_ids == list(demo.TRAIN_IDS)
    merged = tmp_path / "merged.h5"
    assert runfs("cp", directory, "restart.h5", merged).stderr == ""
    with h5py.File(merged) as file:
        np.testing.assert_array_equal(file["scalars/s_field"], density_field())

    advice = "\n".join(line for line in result.stdout.splitlines() if line.startswith("  "))
    try:
        shown = subprocess.run(
            ["bash", "-ec", advice], env=runfs_on_path, capture_output=True, text=True, timeout=60
        )
    finally:
        detach(f"{directory}-mnt")
    assert shown.returncode == 0, shown.stderr
    assert f"{demo.TRAIN_IDS[-1]}.tif" in shown.stdout
    assert "x,count,value" in shown.stdout


@pytest.mark.parametrize(
    ("target", "cause"),
    [(".", "not empty"), ("notes", "not a directory"), ("notes/run", "Not a directory")],
)
def test_command_leaves_what_is_there_alone(tmp_path, target, cause):
    (tmp_path / "notes").write_bytes(b"mine")
    result = runfs("demo", tmp_path / target)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert str(tmp_path / target) in line and cause in line
    assert contents(tmp_path) == {"notes": b"mine"}


def test_failed_write_leaves_no_partial_run(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = runfs("demo", tmp_path, preexec_fn=limit_file_size)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "File too large" in line
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def runfs_on_path(tmp_path):
    """An environment in which `runfs` is the code under test, so scripts install nothing."""
    command = tmp_path / "bin" / "runfs"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m vfs "$@"\n')
    command.chmod(0o755)
    path = f"{command.parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": str(CHECKOUT), "RUNFS": "runfs"}


@pytest.fixture
def demo_script(tmp_path, runfs_on_path):
    """Starts scripts/demo, which must leave no mount and no file behind."""
    need_fuse()
    scratch = tmp_path / "scratch space"
    scratch.mkdir()
    started = []

    def start(*args):
        started.append(
            subprocess.Popen(
                [CHECKOUT / "scripts/demo", *args],
                cwd=tmp_path,
                env=runfs_on_path | {"TMPDIR": str(scratch)},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                # A test run in the background would hand down an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return started[-1]

    yield start
    for script in started:
        if script.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
            script.wait(10)
    left = mounts_below(scratch)
    for path in left:
        detach(path)
    assert left == []
    assert list(scratch.glob("runfs-demo.*")) == []


def mounts_below(directory):
    return [path for path in mount_points() if Path(path).is_relative_to(directory)]


@pytest.mark.slow
def test_script_shows_the_demo(demo_script, run):
    script = demo_script()
    output, errors = script.communicate(timeout=120)
    assert (script.returncode, errors) == (0, "")
    mean = float(re.search(r"^(\S+) uJ in 24 trains$", output, re.M)[1])
    assert mean == pytest.approx(run[demo.XGM, "pulseEnergy.photonFlux"].ndarray().mean(), 1e-5)
    centred = int(re.search(r"^ 0\.00 mm +(\d+) MeV$", output, re.M)[1])
    frame = run[demo.JUNGFRAU, "data.adc"].ndarray()[12]
    assert centred == pytest.approx(frame.sum(dtype="f8") / 1000, abs=1)


@pytest.mark.slow
def test_script_shows_any_run_and_runs_none_of_its_names(demo_script, tmp_path):
    gauge = Source("A/$(echo oops >&2) 'b'/C", [Key("level.value", "i4")])
    camera = Source("D/E/F:out", [Key("data.pixels", "u2", (4, 5))])
    write_run(tmp_path / "my run", [gauge, camera], [7])
    script = demo_script("my run")
    output, errors = script.communicate(timeout=120)
    assert (script.returncode, errors) == (0, "")
    assert f"\n{expected(gauge, 'level.value', 7)[0]}\n" in output
    assert re.search(r"^-r.* mnt/D/E/F:out/data.pixels/7.tif$", output, re.M)


def test_script_reports_a_missing_run(demo_script):
    script = demo_script("absent")
    assert script.communicate(timeout=60) == ("", "demo: absent: no such file or directory\n")
    assert script.returncode == 1


@pytest.mark.slow
def test_script_unmounts_on_ctrl_c(demo_script, tmp_path):
    script = demo_script()
    wait_until(lambda: mounts_below(tmp_path), "the demo's mount", timeout=60)
    os.killpg(script.pid, signal.SIGINT)
    script.communicate(timeout=60)
    assert script.returncode == 130
    assert mounts_below(tmp_path) == []


def test_scripts_pass_shellcheck():
    scripts = [*CHECKOUT.glob("scripts/*"), ".ci/run"]
    result = subprocess.run(
        [need_program("shellcheck"), "-x", *scripts],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (result.returncode, result.stdout) == (0, "")
