"""Under --watch, an open file grows only by what was appended to it."""

import contextlib
import os
import random
import threading

import h5py
import numpy as np
import pytest

from tests.support.core import storage_with
from tests.support.mounts import mounted, runfs, wait_until
from tests.support.writers import age
from vfs.base.errors import InputChanged
from vfs.tree import passed
from vfs.tree.passed import GrowingFile


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.mark.parametrize("seed", range(30))
def test_all_that_was_read_is_of_one_version(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(passed, "_BLOCK_BYTES", 16)
    chance, path = random.Random(seed), tmp_path / "log"
    path.write_bytes(chance.randbytes(chance.randrange(200)))
    versions, pieces, was_edited = [path.read_bytes()], [], False
    with storage_with() as storage:
        log = GrowingFile(storage, storage.stat(str(path)))
        for _ in range(40):
            action = chance.choice(["append"] * 4 + ["look"] * 4 + ["read"] * 10 + ["edit"])
            if action in ("append", "edit"):
                data = bytearray(versions[-1] + chance.randbytes(chance.randrange(1, 60)))
                if action == "edit":
                    data[chance.randrange(len(data))] ^= 1
                    was_edited = True
                path.write_bytes(data)
                versions.append(bytes(data))
            elif action == "look":
                assert (log.catch_up() and log.nbytes == len(versions[-1])) or was_edited
            else:
                offset = chance.randrange(log.nbytes + 1)
                try:
                    pieces.append((offset, log.read_bytes(offset, chance.randrange(50))))
                except InputChanged:
                    assert was_edited
    assert any(all(each[at:].startswith(data) for at, data in pieces) for each in versions)


def test_a_long_and_busy_log_is_read_in_a_few_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(passed, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(passed, "_BLOCKS_REMEMBERED", 64)
    (path := tmp_path / "log").write_bytes(data := random.Random(0).randbytes(8000))
    with storage_with() as storage:
        log, lengths, read_into = (
            GrowingFile(storage, storage.stat(str(path))),
            [],
            storage.read_into,
        )
        storage.read_into = lambda *call: lengths.append(len(call[2])) or read_into(*call)
        for at in range(0, len(data), 32):
            append(path, b"more")
            assert log.read_bytes(at, 32) == data[at : at + 32]
    assert sum(lengths) < 6 * len(data)


def write_scan(path, value, rows):
    with h5py.File(path, "w") as file:
        file["x"] = np.full((rows, 1024), value, "u1")
    return path.read_bytes()


def write_text(path, value, rows):
    path.write_bytes(b"header\n" * 20_000 + bytes([value]) * 1024 * rows)
    return path.read_bytes()


@pytest.mark.slow
def test_rewritten_files_never_read_as_a_mixture_and_logs_grow(tmp_path):
    (top := tmp_path / "in").mkdir()
    writers = {"a.nxs": write_scan, "b.nc": write_scan, "a.txt": write_text, "b.txt": write_text}
    before = {name: write(top / name, 65, 2048) for name, write in writers.items()}
    (top / "daq.log").write_bytes(b"0\n")
    age(*top.iterdir())
    with mounted(top, tmp_path / "mnt", "--watch", "60") as mount, contextlib.ExitStack() as stack:
        held = {n: stack.enter_context(open(mount.path / n, "rb", 0)) for n in os.listdir(top)}
        starts = {name: file.read(2**18) for name, file in held.items()}
        for name in ("a.nxs", "a.txt"):
            held[name].close()
        for name in ("b.nc", "b.txt"):
            (top / name).unlink()
        after = {name: write(top / name, 66, 4096) for name, write in writers.items()}
        append(top / "daq.log", b"1\n")
        for name in ("a.nxs", "a.txt"):
            with contextlib.suppress(OSError):
                assert (mount.path / name).read_bytes() in (before[name], after[name])
        age(*top.iterdir(), seconds=30)
        assert runfs("refresh", mount.path).returncode == 0
        for name in ("b.nc", "b.txt"):
            with contextlib.suppress(OSError):
                assert starts[name] + held[name].read() == before[name]
        assert {name: (mount.path / name).read_bytes() for name in writers} == after
        assert wait_until(held["daq.log"].read, "the new line") == b"1\n"


@pytest.mark.slow
def test_a_log_that_is_written_without_a_pause_opens_and_reads(tmp_path):
    (top := tmp_path / "in").mkdir()
    (top / "daq.log").touch()
    stop = threading.Event()

    def write():
        number = 0
        while not stop.wait(0.0005):
            append(top / "daq.log", b"%999d\n" % number)
            number += 1

    writer = threading.Thread(target=write)
    with mounted(top, tmp_path / "mnt", "--watch", "0.2") as mount:
        writer.start()
        try:
            lines = []
            while len(lines) < 1000:
                data = (mount.path / "daq.log").read_bytes()
                lines = data[: len(data) // 1000 * 1000].split()
                assert list(map(int, lines)) == list(range(len(lines)))
        finally:
            stop.set()
            writer.join()
