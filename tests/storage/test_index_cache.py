"""The index cache on disk: used when it is right, and rebuilt on any doubt."""

import json
import os
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from tests.support.core import options_from_keywords, storage_with
from tests.support.mounts import runfs
from tests.support.runs import TEXT, Key, Source, expected, write_run
from vfs.base.spec import ArraySpec
from vfs.storage import index_cache
from vfs.storage.index_codec import decode, encode
from vfs.tree.snapshot import open_tree

RECORD = np.dtype({"names": ["a", "b"], "formats": ["u1", (">f4", (2,))], "offsets": [0, 4]})
SOURCE = Source("A/B/C", [Key("x.value", "f4"), Key("r.value", RECORD), Key("s.value", TEXT)])


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "run", [SOURCE], range(10, 16), trains_per_file=2)
    return tmp_path / "run"


def index(run, cache, **options):
    """The trains of a key, and the names of the files that had to be opened to list them."""
    opened = set()
    with storage_with(cache_dir=cache, **options) as storage:
        run_job = storage.workers.run
        storage.workers.run = lambda file, *rest: opened.add(file.name) or run_job(file, *rest)
        tree = open_tree(str(run), options_from_keywords(options), storage)
        names = list(tree.resolve("A/B/C/r.value").names())
        return [int(name.split(".")[0]) for name in names], sorted(opened)


def cache_files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_only_changed_files_are_opened_again(run, tmp_path):
    cache = tmp_path / "cache"
    assert index(run, cache) == (list(range(10, 16)), sorted(os.listdir(run)))
    assert index(run, cache) == (list(range(10, 16)), [])
    last = run / "RAW-R0001-DA01-S00002.h5"
    with h5py.File(last, "r+") as file:
        file["INDEX/trainId"][...] = [20, 21]
    assert index(run, cache) == ([10, 11, 12, 13, 20, 21], [last.name])
    assert index(run, cache)[1] == []


def test_a_damaged_cache_is_rebuilt(run, tmp_path):
    cache, rng = tmp_path / "cache", random.Random(1)
    index(run, cache)
    for _ in range(20):
        for path in cache_files(cache):
            data = bytearray(path.read_bytes())
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            path.write_bytes(rng.choice([data, data[: len(data) // 2], b"", zlib.compress(b"[1]")]))
        assert index(run, cache)[0] == list(range(10, 16))
    assert index(run, cache)[1] == []


def test_it_is_private_plain_data_and_trusted_only_then(run, tmp_path):
    cache = tmp_path / "cache"
    index(run, cache)
    for path in cache_files(cache):
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert json.loads(zlib.decompress(path.read_bytes()))
        path.chmod(0o666)
    assert len(index(run, cache)[1]) == 3


def test_where_it_is_not_written(run, tmp_path):
    index(run, tmp_path / "cache", no_cache=True)
    index(run, run / "cache")
    assert not (tmp_path / "cache").exists()
    assert not (run / "cache").exists()
    (tmp_path / "file").touch()
    assert index(run, tmp_path / "file")[0] == list(range(10, 16))


def test_a_result_that_depends_on_another_file_is_not_kept(run, tmp_path):
    with h5py.File(run / "RAW-R0001-DA01-S00002.h5", "r+") as file:
        ids = file["INDEX/trainId"][:]
        del file["INDEX/trainId"]
        file["INDEX/trainId"] = h5py.ExternalLink("ids.dat", "ids")
    for shift in (0, 100):
        with h5py.File(run / "ids.dat", "w") as file:
            file["ids"] = ids + shift
        assert index(run, tmp_path / "cache")[0][-1] == 15 + shift


def test_its_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(index_cache, "MAX_BYTES", 60_000)
    for number in range(12):
        write_run(tmp_path / str(number), [SOURCE], [10])
        index(tmp_path / str(number), tmp_path / "cache")
    assert 2 <= len(cache_files(tmp_path / "cache")) <= 7
    assert index(tmp_path / "11", tmp_path / "cache")[1] == []


def test_jobs_that_share_it_all_read_right(run, tmp_path):
    def read(train):
        path = f"A/B/C/x.value/{train}.raw"
        return runfs("cat", run, path, "--cache-dir", tmp_path / "cache", text=False).stdout

    with ThreadPoolExecutor(6) as threads:
        got = list(threads.map(read, range(10, 16)))
    assert got == [expected(SOURCE, "x.value", train).tobytes() for train in range(10, 16)]
    assert index(run, tmp_path / "cache")[0] == list(range(10, 16))
    assert index(run, tmp_path / "cache")[1] == []


def test_an_index_of_one_file_keeps_those_of_the_others(run, tmp_path):
    def files_scanned_for(*trains):
        opened = set()
        with storage_with(cache_dir=tmp_path / "cache") as storage:
            run_job = storage.workers.run
            storage.workers.run = lambda file, *rest: opened.add(file.name) or run_job(file, *rest)
            tree = open_tree(str(run), options_from_keywords({}), storage)
            for train in trains:
                tree.resolve(f"A/B/C/x.value/{train}.raw")
        return len(opened)

    assert [files_scanned_for(12), files_scanned_for(14), files_scanned_for(12, 14)] == [3, 1, 0]


def test_results_come_back_the_same():
    value = {("a", "\udcff"): [ArraySpec((3, 2**50), RECORD), None, 2**64, b"\0", frozenset("x")]}
    assert decode(json.loads(json.dumps(encode(value)))) == value


@pytest.mark.parametrize(
    "encoded",
    [["record", "os", "system", "true"], ["record", "vfs.tree.snapshot", "Tree"], ["dtype", "O"]],
)
def test_nothing_but_data_is_decoded(encoded):
    with pytest.raises(TypeError):
        decode(encoded)
