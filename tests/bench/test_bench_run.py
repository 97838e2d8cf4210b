import contextlib
import json
import os
import signal
import subprocess

import h5py
import pytest

from tests.support.mounts import COMMAND, mount_points, need_program, runfs, wait_until
from tests.support.runs import Key, Source, write_run
from vfs.bench import sample
from vfs.bench.phases import Stopwatch
from vfs.bench.readers import PlainFileReader

DETECTOR = Source(
    "SPB/DET/0CH0:xtdf",
    [Key("image.data", "u2", (8, 6), chunks=(1, 8, 6), compression="gzip"), Key("image.cell")],
    counts={10001: 0, 10002: 3},
)
MOTOR = Source("SA1/MOTOR/X", [Key("position.value")])


def bench_run(tmp_path, *arguments, status=0, **options):
    output = tmp_path / "result.json"
    done = runfs("bench", "run", "--output", output, *arguments, **options)
    assert done.returncode == status, done.stderr
    return json.loads(output.read_text()), done.stdout


def snapshot(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


@pytest.mark.slow
def test_a_damaged_train_is_counted_for_every_reader(tmp_path, scratch):
    need_program("bindfs")
    run = tmp_path / "r0001"
    first, _ = write_run(run, [DETECTOR, MOTOR], range(10000, 10006), trains_per_file=3)
    with h5py.File(first, "r+") as file:
        file[f"INSTRUMENT/{DETECTOR.name}/image/data"].id.write_direct_chunk((0, 0, 0), b"no gzip")
    before = snapshot(run)

    result, table = bench_run(tmp_path, run, status=1)

    assert snapshot(run) == before
    trains = (10000, 10002, 10003, 10004, 10005)
    assert result["files"] == [f"{DETECTOR.name}/image.data/{train}.npy" for train in trains]
    # Both reads fail; a file that couldn't be exported fails exists and stat too.
    errors = {name: reader["errors"] for name, reader in result["readers"].items()}
    assert errors == {"runfs": 2, "plain files": 4, "bindfs": 4, "h5py": 2, "EXtra-data": 2}
    for name, reader in result["readers"].items():
        counts = {phase: len(times) for phase, times in reader["seconds"].items()}
        assert counts == {"open": 1, "list": 1, "exists": 5, "stat": 5, "first": 5, "second": 5}
        assert [time is None for time in reader["seconds"]["first"]] == [True] + 4 * [False]
        headers = 0 if name in ("h5py", "EXtra-data") else 4 * 128
        assert reader["bytes"]["first"] == 6 * 8 * 6 * 2 + headers
        assert f"first error of {name}: " in table
    assert result["host"]["cores"] == len(os.sched_getaffinity(0))
    filesystem = subprocess.check_output(["df", "--output=fstype", run], text=True).split()[1]
    assert result["input"]["filesystem"] == filesystem
    assert result["started"] <= result["finished"]


@pytest.mark.slow
def test_generated_data_without_the_optional_readers(tmp_path, bare_environment):
    result, table = bench_run(tmp_path, "--sample", 2, "--direct-io", env=bare_environment)
    assert list(result["readers"]) == ["runfs", "plain files", "h5py"]
    assert len(result["files"]) == 2
    assert result["arguments"]["options"] == ["--direct-io"]
    assert "skipped bindfs: bindfs is not installed" in table
    assert "skipped EXtra-data: EXtra-data is not installed" in table


def test_plain_files(tmp_path, scratch):
    need_program("bindfs")
    for number in range(6):
        (folder := tmp_path / "plain" / f"d {number % 2}").mkdir(parents=True, exist_ok=True)
        (folder / f"é{number}").write_bytes(b"x" * 2**number)
    result, _ = bench_run(tmp_path, tmp_path / "plain", "--sample", 4, "--warm", "--label", "SSD")
    assert result["label"] == "SSD"
    assert list(result["readers"]) == ["plain files", "bindfs"]
    nbytes = sum(2 ** int(path[-1]) for path in result["files"])
    assert len(set(result["files"])) == 4
    assert result["readers"]["bindfs"]["bytes"] == {"first": nbytes, "second": nbytes}


def test_the_sample_follows_the_seed_and_the_limit(tmp_path):
    files = write_run(tmp_path, [DETECTOR, MOTOR], range(10000, 10040), old_index=True)
    keys = [
        sample.parse_key(f"{DETECTOR.name}/image.data"),
        sample.parse_key("SA1/MOTOR/X/position"),
    ]
    places = sample.locate(files, keys)
    assert [places[keys[0]].get(train, [0] * 4)[2] for train in (10000, 10001, 10002)] == [1, 0, 3]
    one, again, other = (sample.sample_trains(places, 10, 10**6, seed) for seed in (1, 1, 2))
    assert one == again != other
    assert len({item.train for item in one}) == 10
    assert 200 < sum(item.nbytes for item in sample.sample_trains(places, 10, 500, 1)) <= 500


def test_a_reader_with_other_bytes_gets_an_error(tmp_path):
    checksums, errors = {}, []
    for content in (b"right", b"right", b"wrong"):
        (tmp_path / "file").write_bytes(content)
        stopwatch = Stopwatch("reader", [sample.SampledFile("file", 5)], checksums)
        errors.append(
            stopwatch.run(lambda: contextlib.nullcontext(PlainFileReader(tmp_path)))["errors"]
        )
    assert errors == [0, 0, 1]


@pytest.mark.parametrize("flag", ["--output", "--dir"])
def test_nothing_is_written_into_the_input(tmp_path, flag):
    (input := tmp_path / "input").mkdir()
    (input / "file").touch()
    done = runfs("bench", "run", input, flag, input / "new", cwd=tmp_path)
    assert (done.returncode, os.listdir(input)) == (2, ["file"])
    assert f"inside INPUT, which is never written to; give another {flag}" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(tmp_path, scratch, number):
    output = tmp_path / "result.json"
    output.write_text("old")
    with subprocess.Popen(
        [*COMMAND, "bench", "run", "--sample", "2", "--output", output],
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: any(p.startswith(str(scratch)) for p in mount_points()), "a mount", 60)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, output.read_text()) == (128 + number, "old")
    assert "Traceback" not in errors
