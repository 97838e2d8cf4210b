import contextlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from tests.support.mounts import runfs, wait_until
from tests.support.runs import write_run
from tests.support.sharing import (
    COUNT,
    IMAGE,
    SOURCES,
    TRAINS,
    add_sequence,
    ask,
    count_table,
    count_text,
    image_bytes,
    refresh,
)

pytestmark = pytest.mark.slow


def test_new_files_appear_and_unchanged_ones_are_left_alone(run, mount):
    m = mount(run, "--format", "raw")
    train, first_frame = m.path / IMAGE / "10010.raw", m.path / f"{IMAGE}.frames/00000001.raw"
    numbers = [path.stat().st_ino for path in (train, first_frame, m.path / IMAGE)]
    readme, frame = (m.path / "README.txt").read_bytes(), first_frame.read_bytes()
    with train.open("rb", 0) as kept, first_frame.open("rb", 0) as renumbered:
        assert kept.read() == image_bytes(10010)
        assert not (m.path / IMAGE / "10001.raw").exists()
        add_sequence(run, 7, [10001])
        refresh(m)
        assert (m.path / IMAGE / "10001.raw").read_bytes() == image_bytes(10001)
        assert first_frame.read_bytes() == image_bytes(10001)[: len(frame)]
        assert (m.path / "README.txt").read_bytes() != readme
        now = [path.stat().st_ino for path in (train, first_frame, m.path / IMAGE)]
        assert [old == new for old, new in zip(numbers, now, strict=True)] == [True, False, True]
        assert os.pread(kept.fileno(), 99, 0) == image_bytes(10010)[:99]
        assert renumbered.read() == frame

    # An open file that isn't a train's outlives a refresh that changes nothing.
    with (m.path / f"{IMAGE}.raw").open("rb", 0) as whole:
        assert "error" not in ask(m, "refresh")
        assert (m.path / f"{IMAGE}.raw").stat().st_size == 7 * len(image_bytes(10001))
        assert whole.read() == b"".join(map(image_bytes, [10001, *TRAINS]))

    status = json.loads(runfs("status", m.path, "--json").stdout)
    assert (status["input"], status["pid"], status["refreshes"]) == (str(run), m.pid, 2)
    assert ["format", "raw"] in status["options"]
    assert 0 < status["open_files"] <= status["max_open_files"] == 128
    assert 0 < status["memory_used"] < status["resident_bytes"]
    assert status["cache_hits"] > 0
    assert status["bytes_served"] >= 9 * len(image_bytes(10001))
    assert (status["errors"], status["stuck_files"]) == (0, [])
    assert " of 128\n" in runfs("status", m.path).stdout
    assert not [name for name in os.listdir(m.path) if name.startswith(".")]


def test_an_unchanged_train_stays_in_the_kernels_cache(run, mount):
    m = mount(run)
    (m.path / IMAGE / "10010.raw").read_bytes()
    ask(m, "refresh")
    served = ask(m, "status")["bytes_served"]
    assert (m.path / IMAGE / "10010.raw").read_bytes() == image_bytes(10010)
    assert ask(m, "status")["bytes_served"] - served < len(image_bytes(10010))


def test_an_edited_list_of_trains_and_a_failing_refresh(run, mount, tmp_path):
    chosen = tmp_path / "trains.txt"
    chosen.write_text("10010\n")
    m = mount(run, "--trains", f"@{chosen}")
    whole = m.path / f"{IMAGE}.raw"
    with whole.open("rb", 0) as opened:
        assert opened.read() == image_bytes(10010)
        chosen.write_text("10011\n")  # the same size, from the same file
        ask(m, "refresh")
        assert whole.read_bytes() == image_bytes(10011)
        assert os.pread(opened.fileno(), 2**20, 0) == image_bytes(10010)
    chosen.write_text("10012\n")
    ask(m, "refresh")
    assert whole.read_bytes() == image_bytes(10012)

    chosen.unlink()
    result = runfs("refresh", m.path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert str(chosen) in result.stderr
    assert (m.path / COUNT / "10012.txt").read_bytes() == count_text(10012)


def test_new_runs_restart_steps_and_link_targets(tmp_path, mount):
    top = tmp_path / "input"
    write_run(top / "r0001", SOURCES, TRAINS)

    def write_step(step):
        for name in ("out.h5_0", "out.h5_1", "target.h5"):
            with h5py.File(tmp_path / name, "w") as file:
                file["x"] = np.full(3, step)
            os.replace(tmp_path / name, top / name)

    def values():
        names = ("out.h5.d/x.npy", "links.h5.d/x.npy")
        return [np.load(m.path / name).tolist() for name in names]

    write_step(1)
    with h5py.File(top / "links.h5", "w") as file:
        file["x"] = h5py.ExternalLink("target.h5", "x")
    m = mount(top, "--parts", "out.h5_{}", "--split", "x:0")
    assert values() == [[1] * 6, [1] * 3]
    assert not (m.path / "r0002").exists()
    write_step(2)
    write_run(top / "r0002", SOURCES, [20000], run=2)
    ask(m, "refresh")
    assert values() == [[2] * 6, [2] * 3]
    assert (m.path / "r0002" / COUNT / "20000.txt").read_bytes() == count_text(20000)


@pytest.mark.parametrize("command", ["status", "refresh"])
def test_what_is_no_mount_is_refused(tmp_path, command):
    result = runfs(command, tmp_path)
    assert result.returncode == 1
    assert "not a runfs mount" in result.stderr


def test_what_the_kernel_remembers_of_a_path_is_never_given_after_a_refresh(run, mount, tmp_path):
    (run / "gone.txt").write_text("soon")
    m = mount(run)
    whole, table, gone = (m.path / name for name in (f"{IMAGE}.raw", f"{COUNT}.csv", "gone.txt"))
    before = [path.read_bytes() for path in (whole, table, gone)]
    with table.open("rb", 0) as held:
        (run / "gone.txt").unlink()
        add_sequence(run, 7, [10001])
        ask(m, "refresh")
        assert not os.access(gone, os.F_OK)
        # cp gives up if the inode that it opens isn't the one that it saw.
        subprocess.run(["cp", whole, table, tmp_path], check=True, timeout=20)
        assert (tmp_path / whole.name).read_bytes() == image_bytes(10001) + before[0]
        assert (tmp_path / table.name).read_bytes() == count_table([10001, *TRAINS])
        assert os.fstat(held.fileno()).st_size == len(before[1])
        again = subprocess.run(["cat", "/dev/stdin"], stdin=held, capture_output=True, timeout=20)
        assert again.stdout == before[1]


def test_readers_neither_fail_nor_go_back_while_the_run_grows(run, mount):
    m, trains, is_done = mount(run), list(TRAINS), threading.Event()

    def keep_reading(path, bytes_of):
        while not is_done.is_set():
            least = len(trains)
            size = (m.path / path).stat().st_size
            with (m.path / path).open("rb") as file:
                data = file.read()
                assert os.fstat(file.fileno()).st_size == len(data) >= size
            states = range(least, len(trains) + 2)
            assert data in [bytes_of(range(10010, 10010 + n)) for n in states]
            assert size >= len(bytes_of(trains[:least]))

    paths = {
        f"{IMAGE}.raw": lambda ids: b"".join(map(image_bytes, ids)),
        f"{COUNT}.csv": count_table,
    }
    with ThreadPoolExecutor(4) as threads:
        readers = [threads.submit(keep_reading, *each) for each in [*paths.items()] * 2]
        try:
            for sequence in range(2, 7):
                add_sequence(run, sequence, [trains[-1] + 1])
                ask(m, "refresh")
                trains.append(trains[-1] + 1)
        finally:
            is_done.set()
        for reader in readers:
            reader.result(20)
    assert ask(m, "status")["errors"] == 0


def test_tail_follows_a_log_under_watch(run, mount, tmp_path):
    log, lines = run / "daq.log", [f"{number:4000}\n" for number in range(4)]
    log.write_text(lines[0])
    m = mount(run, "--watch", "0.2")
    outputs = {flag: tmp_path / flag for flag in ("-f", "-F")}
    with contextlib.ExitStack() as stack:
        for flag, output in outputs.items():
            command = ["tail", flag, "-s", "0.1", m.path / "daq.log"]
            tail = subprocess.Popen(command, stdout=stack.enter_context(output.open("w")))
            stack.callback(tail.wait, 20)
            stack.callback(tail.kill)

        def shown(count, *flags):
            wanted = "".join(lines[:count])
            wait_until(lambda: all(outputs[f].read_text() == wanted for f in flags), "the lines")

        for count in (1, 2):
            shown(count, "-f", "-F")
            with log.open("a") as file:
                file.write(lines[count])
            assert (m.path / "daq.log").read_text() in ("".join(lines[: count + n]) for n in (0, 1))
        shown(3, "-f", "-F")
        (run / "next").write_text(lines[3])
        (run / "next").rename(log)
        shown(4, "-F")
        shown(3, "-f")
    assert ask(m, "status")["errors"] == 0
