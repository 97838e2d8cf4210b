"""Whatever the shape of its chunks, a dataset is decoded a few times at most, in bounded memory."""

import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.support.core import dataset_in, read_entries, storage_with
from tests.support.values import pattern
from vfs.arrays import chunks as chunks_module
from vfs.base.errors import InputError
from vfs.storage.blocking import try_without_blocking

MIB = 2**20
LZ4, BITSHUFFLE = hdf5plugin.LZ4(), hdf5plugin.Bitshuffle()


def written(tmp_path, values, chunks, **options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=chunks, **options)
    return tmp_path / "a.h5"


@pytest.fixture
def decodes(monkeypatch):
    """The name of the thread of each."""
    threads, decode, decode_joined = [], chunks_module.decode, chunks_module.decode_joined

    def noting(*arguments):
        threads.append(threading.current_thread().name)
        decode(*arguments)

    def noting_joined(chunks, *arguments):
        if joined := decode_joined(chunks, *arguments):
            threads.extend([threading.current_thread().name] * len(chunks))
        return joined

    monkeypatch.setattr(chunks_module, "decode", noting)
    monkeypatch.setattr(chunks_module, "decode_joined", noting_joined)
    return threads


def streamed(array, size=2**17):
    return b"".join(array.read_bytes(at, size) for at in range(0, array.nbytes, size))


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_under_little_memory(tmp_path, seed):
    rng = random.Random(seed)
    shape = rng.choice([(37, 130, 110), (3, 5, 200, 170), (2, 700, 400), (500_003,), (900, 601)])
    chunk = (1,) * len(shape)
    while np.prod(chunk) < 150:
        chunk = tuple(rng.choice([1, n, n + 3, rng.randint(1, n), n // 16 + 1]) for n in shape)
    options = rng.choice([{}, {}, LZ4, {**LZ4, "shuffle": True}, {"scaleoffset": 0}])
    values = pattern("d", shape, "i4") % 1000
    with h5py.File(tmp_path / "a.h5", "w") as file:
        maxshape = (None,) * len(shape)
        stored = file.create_dataset(
            "d", shape, "i4", chunks=chunk, maxshape=maxshape, fillvalue=-1, **options
        )
        hole = rng.choice([0, shape[-1] // 2])
        stored[..., hole:], values[..., :hole] = values[..., hole:], -1
    with storage_with(memory=rng.choice(["1M", "3M", "64M"]), threads=3) as storage:
        storage.workspace.large_bytes = storage.cache.budget // 16
        dataset, whole = dataset_in(storage, tmp_path / "a.h5"), values.tobytes()
        for _ in range(4):
            start, length = rng.randrange(len(whole)), rng.choice([5, 5000, 700_000])
            assert dataset.read_bytes(start, length) == whole[start : start + length]
            box = tuple(slice(*sorted(rng.sample(range(n + 1), 2))) for n in shape)
            dataset.read_box(tuple(each.start for each in box), out := np.empty_like(values[box]))
            assert np.array_equal(out, values[box])
        assert streamed(dataset, 100_001) == whole


@pytest.mark.parametrize("chunk", [(1, 256, 256), (8, 64, 64)])
def test_a_stream_is_decoded_once_and_ahead_of_its_reader(tmp_path, decodes, chunk):
    values = pattern("d", (48, 256, 256), "u2")
    path = written(tmp_path, values, chunk, **BITSHUFFLE)
    with storage_with(threads=2) as storage:
        dataset, pieces = dataset_in(storage, path), []
        for at in range(0, values.nbytes, 2**16):
            pieces.append(dataset.read_bytes(at, 2**16))
            while storage.decoders.is_busy:
                threading.Event().wait(0.001)
    count = values.size // np.prod(chunk)
    assert b"".join(pieces) == values.tobytes()
    assert len(decodes) <= count + 16
    assert decodes.count("runfs-decode") >= count // 2


@pytest.mark.parametrize("by_boxes", [False, True])
def test_a_band_larger_than_the_cache(tmp_path, decodes, by_boxes):
    values = pattern("d", (64, 128, 128), "f4")
    with storage_with(memory="2M") as storage:
        dataset = dataset_in(storage, written(tmp_path, values, (64, 16, 16), **LZ4))
        if by_boxes:
            for index in range(64):
                dataset.read_box((index, 1, 1), out := np.empty((1, 126, 126), "f4"))
                assert np.array_equal(out[0], values[index, 1:-1, 1:-1])
        else:
            assert streamed(dataset, 2**14) == values.tobytes()
    assert len(decodes) <= 6 * 64


def test_a_small_read_decodes_only_its_own_chunks(tmp_path, decodes):
    values = pattern("d", (64, 128, 128), "f4")
    with storage_with() as storage:
        dataset = dataset_in(storage, written(tmp_path, values, (64, 16, 16), **LZ4))
        assert dataset.read_bytes(4, 8) == values.tobytes()[4:12]
        dataset.read_box((0, 0, 32), out := np.empty((64, 128, 1), "f4"))
    assert np.array_equal(out, values[:, :, 32:33])
    assert len(decodes) == 1 + 8


@pytest.mark.parametrize("options", [{"compression": 1}, BITSHUFFLE])
def test_a_damaged_chunk_spoils_no_other_in_its_slab(tmp_path, options):
    values = pattern("d", (200, 96), "u2")
    path = written(tmp_path, values, (1, 96), **options)
    with h5py.File(path, "r+") as file:
        file["d"].id.write_direct_chunk((150, 0), b"junk")
    with storage_with() as storage:
        dataset = dataset_in(storage, path)
        assert np.array_equal(read_entries(dataset, 0, 150), values[:150])
        with pytest.raises(InputError, match="chunk 150 is damaged"):
            dataset.read_all()
        assert np.array_equal(read_entries(dataset, 151, 200), values[151:])


def test_small_chunks_in_any_order_are_decoded_many_at_a_time(tmp_path, monkeypatch):
    values = pattern("d", (600, 1024), "u2")
    with h5py.File(path := tmp_path / "a.h5", "w", rdcc_nbytes=0) as file:
        stored = file.create_dataset("d", (600, 1024), "u2", chunks=(1, 1024), **BITSHUFFLE)
        values[7] = 0  # which is never written
        for row in random.Random(0).sample([*range(7), *range(8, 600)], 599):
            stored[row] = values[row]
    monkeypatch.setattr(chunks_module, "decode", None)
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, path).read_all(), values)


def test_tiny_chunks_are_read_and_cached_many_at_a_time(tmp_path, monkeypatch):
    values = pattern("d", (4000,), "f4")
    with storage_with() as storage:
        dataset, reads = dataset_in(storage, written(tmp_path, values, (1,))), []
        read = storage.read_into
        monkeypatch.setattr(storage, "read_into", lambda *a: (reads.append(a[1]), read(*a)))
        assert streamed(dataset, 4096) == values.tobytes()
        assert len(reads) < 10
        assert storage.cache.used < 40 * len(values)


def test_h5py_is_asked_for_a_bounded_number_of_tiny_chunks(tmp_path, monkeypatch):
    values, blocks = pattern("d", (5000,), "f4"), []
    read = chunks_module.read_block
    monkeypatch.setattr(chunks_module, "read_block", lambda *a: (blocks.append(a[3]), read(*a))[1])
    with storage_with() as storage:
        assert (
            dataset_in(storage, written(tmp_path, values, (1,))).read_elements(9, 10) == values[9]
        )
    assert blocks == [(1024,)]


def test_readers_in_different_huge_chunks(tmp_path, decodes):
    values = np.resize(np.arange(251, dtype="u1"), (5, 12 * MIB))
    path, step = written(tmp_path, values, (1, 12 * MIB), **LZ4), threading.Barrier(5)

    def read(row):
        for at in range(0, MIB // 4, 2**15):
            got = dataset.read_bytes(row * 12 * MIB + at, 2**15)
            step.wait(60)
            assert got == values[row, at : at + 2**15].tobytes()

    with storage_with(memory="16M", threads=4) as storage, ThreadPoolExecutor(5) as pool:
        dataset = dataset_in(storage, path)
        tracemalloc.start()
        try:
            list(pool.map(read, range(5)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert len(decodes) == 5
        assert peak < 3 * 12 * MIB
        decodes.clear()
        assert streamed(dataset) == values.tobytes()
        assert len(decodes) <= 5


def test_a_large_decode_is_left_to_a_thread(tmp_path):
    values = pattern("d", (2, 2**20), "u2")
    with storage_with() as storage:
        dataset = dataset_in(storage, written(tmp_path, values, (1, 2**20), **LZ4))
        first = dataset.read_bytes(0, 8)
        assert try_without_blocking(lambda: dataset.read_bytes(0, 8)) == first
        assert try_without_blocking(lambda: dataset.read_bytes(2**21 + 2**20, 8)) is None


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2, 8192), "compression": "lzf"},
        {"shape": (2, 8192), "maxshape": (2, None), "compression": 1},
        {"shape": (5000, 64), "chunks": (1, 64), **hdf5plugin.Zstd()},
    ],
)
def test_a_filtered_dataset_with_no_chunk_written(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", dtype="u2", fillvalue=3, **options)
    with storage_with() as storage:
        assert (dataset_in(storage, tmp_path / "a.h5").read_all() == 3).all()


def test_a_column_of_uncompressed_frames_leaves_the_cache_alone(tmp_path):
    values = pattern("d", (8, 256, 256), "u2")
    with storage_with() as storage:
        dataset = dataset_in(storage, written(tmp_path, values, (1, 256, 256)))
        dataset.read_box((0, 0, 32), out := np.empty((8, 256, 1), "u2"))
        assert storage.cache.used < values[0].nbytes
    assert np.array_equal(out, values[:, :, 32:33])


@pytest.mark.parametrize(("chunk", "most_reads"), [(500, 1), (64, 2)])
def test_one_value_after_another_comes_from_the_cache(tmp_path, monkeypatch, chunk, most_reads):
    values = pattern("d", (500,), "f8")
    with storage_with() as storage:
        dataset, reads = dataset_in(storage, written(tmp_path, values, (chunk,))), []
        read = storage.read_into
        monkeypatch.setattr(storage, "read_into", lambda *a: (reads.append(a[1]), read(*a)))
        assert streamed(dataset, 8) == values.tobytes()
    assert len(reads) <= most_reads


def test_streams_that_are_read_in_turn_do_not_push_each_other_out(tmp_path, decodes):
    path = written(tmp_path, np.zeros((64, 256, 256), "f4"), (1, 256, 256), **LZ4)
    copies = [tmp_path / f"{number}.h5" for number in range(12)]
    for copy in copies:
        copy.write_bytes(path.read_bytes())
    with storage_with(threads=16, memory="64M") as storage:
        datasets = [dataset_in(storage, copy) for copy in copies]
        for frame in range(64):
            for dataset in datasets:
                dataset.read_bytes(frame * 2**18, 2**18)
            while storage.decoders.is_busy:
                threading.Event().wait(0.001)
    assert len(decodes) <= 1.1 * 64 * len(copies)
