"""Any byte range of any stored layout equals what h5py reads."""

import ctypes
import math
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.core import dataset_in, read_entries, storage_with
from tests.support.values import pattern
from vfs.arrays.array import boxes_of_range
from vfs.base.errors import InputError
from vfs.hdf5.placement import ChunkTable, Contiguous, ThroughLibrary, locate

DTYPES = [
    *"u1 i1 <u2 >u2 <i4 >i4 <u8 <f2 <f4 >f4 <f8 >f8 <c8 >c16 ? S1 S7".split(),  # noqa: SIM905
    np.dtype([("a", "u1"), ("b", ">f8"), ("c", "<i2", (3,))]),
    np.dtype([("x", "S3"), ("y", "<u4")]),
]


@pytest.fixture
def storage():
    with storage_with() as storage:
        yield storage


def placement(storage, dataset):
    return storage.run(dataset.file, locate, dataset.path, dataset._policy, False, 1, 10**6)


@st.composite
def layouts(draw):
    shape = tuple(draw(st.lists(st.integers(1, 9), min_size=1, max_size=4)))
    options = {}
    if draw(st.integers(0, 5)):
        growth = st.sampled_from([0, 0, 5, None])
        extra = [draw(growth) for _ in shape]
        maxshape = [None if e is None else n + e for n, e in zip(shape, extra, strict=True)]
        options = {
            "chunks": tuple(
                draw(st.sampled_from([1, n]) | st.integers(1, most or n + 3))
                for n, most in zip(shape, maxshape, strict=True)
            ),
            "maxshape": tuple(maxshape),
            "compression": draw(st.sampled_from([None, None, "gzip", "gzip", "lzf"])),
            "shuffle": draw(st.booleans()),
            "fletcher32": draw(st.booleans()),
        }
    box = st.tuples(*(st.slices(n).map(lambda s: slice(s.start, s.stop)) for n in shape))
    written = draw(st.just([...]) | st.lists(box, max_size=3))
    file_options = {
        "libver": draw(st.sampled_from(["earliest", "v110", "latest"])),
        "userblock_size": draw(st.sampled_from([0, 0, 512])),
    }
    return shape, np.dtype(draw(st.sampled_from(DTYPES))), options, written, file_options


@pytest.mark.slow
@settings(max_examples=200)
@given(layouts(), st.data())
def test_random_layouts_and_ranges(tmp_path_factory, layout, data):
    shape, dtype, options, written, file_options = layout
    path = tmp_path_factory.mktemp("layout") / "a.h5"
    values = pattern("d", shape, dtype)
    fill = pattern("fill", (), dtype)[()] if dtype.kind in "iuf" else None
    with h5py.File(path, "w", **file_options) as file:
        stored = file.create_dataset("d", shape, dtype, fillvalue=fill, **options)
        for where in written:
            if values[where].size:
                stored[where] = values[where]
    with h5py.File(path) as file:
        wanted = file["d"][...].tobytes()
    with storage_with() as storage:
        dataset = dataset_in(storage, path)
        assert (dataset.shape, dataset.dtype) == (shape, dtype)
        for _ in range(4):
            start = data.draw(st.integers(0, len(wanted) - 1))
            stop = data.draw(st.integers(start + 1, len(wanted)))
            assert dataset.read_bytes(start, stop - start) == wanted[start:stop]
        assert dataset.read_bytes() == wanted


@given(st.lists(st.integers(1, 5), max_size=4), st.data())
def test_boxes_cover_a_range_in_order(shape, data):
    numbers = np.arange(math.prod(shape)).reshape(shape)
    start = data.draw(st.integers(0, numbers.size))
    stop = data.draw(st.integers(start, numbers.size))
    covered = []
    for corner, box in boxes_of_range(tuple(shape), start, stop):
        where = tuple(slice(c, c + n) for c, n in zip(corner, box, strict=True))
        covered += np.ravel(numbers[where]).tolist()
    assert covered == list(range(start, stop))


@pytest.mark.parametrize(
    ("options", "route"),
    [
        ({}, Contiguous),
        ({"chunks": (1, 128, 96)}, ChunkTable),
        ({"chunks": (3, 128, 96), "compression": "gzip", "shuffle": True}, ChunkTable),
        ({"chunks": (2, 100, 50), "compression": "gzip", "fletcher32": True}, ChunkTable),
        ({"chunks": (1, 128, 96), **hdf5plugin.Bitshuffle()}, ChunkTable),
        ({"chunks": (1, 128, 96), **hdf5plugin.BZip2(1)}, ThroughLibrary),
    ],
)
@pytest.mark.parametrize("memory", ["1M", "64M"])
def test_streaming_large_chunks(tmp_path, options, route, memory):
    values = pattern("d", (50, 128, 96), "f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, **options)
    with storage_with(in_process=route is not ThroughLibrary, memory=memory) as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        assert isinstance(placement(storage, dataset), route)
        pieces = []
        for start in range(0, values.nbytes, 30001):
            pieces.append(dataset.read_bytes(start, 30001))
            assert storage.cache.used <= storage.cache.budget
        assert b"".join(pieces) == values.tobytes()


def test_a_long_chunk_table_is_built_once_reads_go_on(tmp_path, storage, monkeypatch):
    values = pattern("d", (5000, 1024), "i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=(1, 1024))
    dataset = dataset_in(storage, tmp_path / "a.h5")
    for entry in range(0, 5000, 250):
        assert np.array_equal(read_entries(dataset, entry, entry + 1)[0], values[entry])
    monkeypatch.setattr(storage, "run", None)
    assert np.array_equal(dataset.read_all(), values)


def test_a_dataset_that_this_process_has_open(tmp_path, storage):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["d"] = [3, 1, 2]
    with h5py.File(tmp_path / "a.h5") as file:
        held = file["d"]
        assert dataset_in(storage, tmp_path / "a.h5").read_all().tolist() == held[:].tolist()


def test_a_chunk_whose_mask_skips_a_filter(tmp_path, storage):
    values = pattern("d", (3, 100), "u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("d", data=values, chunks=(1, 100), compression=1, shuffle=True)
        stored.id.write_direct_chunk((1, 0), zlib.compress(values[1].tobytes()), filter_mask=1)
        stored.id.write_direct_chunk((2, 0), values[2].tobytes(), filter_mask=3)
    assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), values)


def test_edge_chunks_stored_without_their_filters(tmp_path, storage):
    values = pattern("d", (10,), "u4")
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((4,))
    assert ctypes.PyDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("d", data=values, chunks=(4,), shuffle=True, dcpl=creation)
    assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), values)


def test_types_that_hdf5_converts(tmp_path, storage):
    record = np.dtype([("n", "i2"), ("name", h5py.string_dtype())])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["text"] = np.array([["ON", "bewegt sich ✓"], ["", "x"]], h5py.string_dtype())
        file["scalar"] = "only"
        file["record"] = np.array([(1, "a"), (-2, "long")], record)
        file.create_dataset("cells", (2,), np.dtype(("f4", (3,))))[...] = [[1, 2, 3], [4, 5, 6]]
        file["null"] = h5py.Empty("f4")
        spaced = h5py.h5t.C_S1.copy()
        spaced.set_size(4)
        spaced.set_strpad(h5py.h5t.STR_SPACEPAD)
        fortran = h5py.h5d.create(file.id, b"fortran", spaced, h5py.h5s.create_simple((2,)))
        fortran.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([b"ab  ", b"cdef"]), spaced)
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((2,)))
        file["narrow"][...] = [-5, 7]
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=[3, 1, 2], dcpl=compact)

    def read(name, **keywords):
        return dataset_in(storage, tmp_path / "a.h5", name, **keywords).read_all().tolist()

    assert read("text") == [[b"ON", "bewegt sich ✓".encode()], [b"", b"x"]]
    assert read("scalar") == b"only"
    assert read("record") == [(1, b"a"), (-2, b"long")]
    assert read("cells") == [[1, 2, 3], [4, 5, 6]]
    assert read("null") == []
    assert read("fortran") == [b"ab", b"cdef"]
    assert read("fortran", as_stored=True) == [b"ab  ", b"cdef"]
    assert read("narrow") == [-5, 7]
    assert read("compact") == [3, 1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"compression": "gzip"}, "gzip stream is corrupt"), ({"fletcher32": True}, "checksum")],
)
def test_a_corrupt_chunk_fails_alone(tmp_path, storage, options, cause):
    values = pattern("d", (3, 40000), "u2") // 256
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("d", data=values, chunks=(1, 40000), **options)
        info = stored.id.get_chunk_info(1)
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(info.byte_offset + info.size // 2)
        file.write(b"\xff\xfe\xfd")
    dataset = dataset_in(storage, tmp_path / "a.h5")
    with pytest.raises(InputError, match=f"a.h5: d: chunk 1 is damaged: .*{cause}"):
        read_entries(dataset, 1, 2)
    for entry in (0, 2):
        assert np.array_equal(read_entries(dataset, entry, entry + 1)[0], values[entry])


@pytest.mark.parametrize("length", [10, 10**7])
@pytest.mark.parametrize("chunks", [1, 5000])  # so many are first read through h5py
def test_a_chunk_that_unpacks_to_the_wrong_size(tmp_path, storage, length, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("d", (20000 * chunks,), "u1", chunks=(20000,), compression=1)
        stored.id.write_direct_chunk((0,), zlib.compress(bytes(length)))
    with pytest.raises(InputError, match=r"holds 10 bytes|stream is corrupt"):
        dataset_in(storage, tmp_path / "a.h5").read_bytes(0, 100)


def test_a_chunk_larger_than_the_memory_budget_is_decoded_once(tmp_path):
    values = pattern("d", (2**19,), "u4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=values.shape, compression=1)
    with storage_with(memory="1M") as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        pieces = [dataset.read_bytes(at, 2**16) for at in range(0, values.nbytes, 2**16)]
        assert (b"".join(pieces), storage.cache.misses) == (values.tobytes(), 2)


def test_a_link_target_rewritten_before_the_first_read(tmp_path, storage):
    with h5py.File(tmp_path / "a.h5", "w") as file, h5py.File(tmp_path / "b.h5", "w") as other:
        file["d"] = h5py.ExternalLink("b.h5", "d")
        other["d"] = np.arange(8, dtype="i4")
    dataset = dataset_in(storage, tmp_path / "a.h5")
    with h5py.File(tmp_path / "b.h5", "w") as other:
        other["d"] = np.arange(8, dtype="f4")
    with pytest.raises(InputError, match="links to has changed"):
        dataset.read_all()


def test_a_chunk_past_the_limit_is_refused(tmp_path, storage):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", (2**31,), "u1", chunks=(2**31,), compression="gzip")
    with pytest.raises(InputError, match="past the limit"):
        dataset_in(storage, tmp_path / "a.h5").read_bytes(0, 1)


def test_a_virtual_dataset_is_an_error_without_its_source(tmp_path):
    values = pattern("d", (4, 5), "i4")
    layout = h5py.VirtualLayout((4, 5), "i4")
    for half in (0, 1):
        with h5py.File(tmp_path / f"{half}.h5", "w") as file:
            file["part"] = values[2 * half : 2 * half + 2]
        layout[2 * half : 2 * half + 2] = h5py.VirtualSource(f"{half}.h5", "part", (2, 5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("d", layout)
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), values)
    (tmp_path / "1.h5").unlink()
    with storage_with() as storage, pytest.raises(InputError, match=r"1\.h5: No such file"):
        dataset_in(storage, tmp_path / "a.h5").read_all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": 1},
        {"shuffle": True},
        {"compression": 1, "shuffle": True, "fletcher32": True},
    ],
)
def test_whole_chunks_stored_out_of_order_or_not_at_all(tmp_path, storage, options):
    values = pattern("d", (12, 5000), "i4")
    with h5py.File(tmp_path / "a.h5", "w", rdcc_nbytes=0) as file:
        stored = file.create_dataset(
            "d", values.shape, "i4", chunks=(1, 5000), fillvalue=7, **options
        )
        for row in (0, 1, 2, 4, 5, 8, 7, 9, 11):
            stored[row] = values[row]
        whole = stored[:].tobytes()
    dataset = dataset_in(storage, tmp_path / "a.h5")
    for offset in (0, 3, 20000, 39999):
        assert dataset.read_bytes(offset, 200_001) == whole[offset : offset + 200_001]
    with pytest.raises((TypeError, BufferError)):
        dataset.read_into(11 * 20000, memoryview(bytes(20000)))
