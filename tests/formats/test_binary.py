"""npy, raw and unf."""

import struct

import h5py
import numpy as np
import pytest

from tests.formats.samples import DTYPES, Counting, content, encoded, run, sample, written
from vfs.formats import unf
from vfs.model.variable import Kind


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_npy_maps_into_numpy(tmp_path, dtype):
    for shape in [(), (0,), (3, 0), (5,), (2, 3, 4)]:
        values = sample(dtype, shape)
        loaded = np.load(written(tmp_path, "npy", values), mmap_mode="r", allow_pickle=False)
        assert loaded.offset % 64 == 0
        np.testing.assert_array_equal(np.asarray(loaded), values, strict=True)


def test_npy_of_h5pys_types_and_fields_out_of_order(tmp_path):
    formats = [h5py.enum_dtype({"ON": 1}, "i2"), h5py.string_dtype("utf-8", 4), (("u1", 2), 3)]
    dtype = np.dtype({"names": ["a", "b", "c"], "formats": formats, "offsets": [12, 0, 5]})
    values = sample(dtype, (3,))
    loaded = np.load(written(tmp_path, "npy", values))
    for name in dtype.names:
        np.testing.assert_array_equal(loaded[name], values[name])


def test_npy_with_a_header_past_64_kib(tmp_path):
    values = sample([(f"a_rather_long_field_name_{n}", "u1") for n in range(2000)], (2,))
    path = written(tmp_path, "npy", values)
    assert path.read_bytes()[6] == 2
    np.testing.assert_array_equal(np.load(path, max_header_size=10**6), values, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_raw_is_little_endian(dtype):
    values = sample(dtype, (3, 4))
    little = np.frombuffer(encoded("raw", values), values.dtype.newbyteorder("<"))
    np.testing.assert_array_equal(little, values.ravel())


@pytest.mark.parametrize(("shape", "text"), [((), b"\n"), ((0,), b"0\n"), ((1, 20), b"1 20\n")])
def test_shape(shape, text):
    assert encoded("shape.txt", np.zeros(shape)) == text


@pytest.mark.parametrize(
    ("kind", "shape", "lengths"),
    [
        (Kind.DATASET, (), [1]),
        (Kind.DATASET, (0, 3), []),
        (Kind.TRAIN, (2, 0), [0, 0]),
        (Kind.TRAIN, (2, 3), [3, 3]),
        (Kind.FRAME, (2, 3), [6]),
    ],
)
def test_unf_records(kind, shape, lengths):
    wanted = b"".join(struct.pack(f"<i{n}xi", n, n) for n in lengths)
    assert encoded("unf", np.zeros(shape, "u1"), kind) == wanted


WRITER = """
real(8), allocatable :: entry(:)
integer :: entries, length, i
open(1, file='data.shape.txt'); read(1, *) entries, length
allocate(entry(length))
open(2, file='data.raw', access='stream')
open(3, file='theirs.unf', form='unformatted')
do i = 1, entries
  read(2) entry
  write(3) entry
end do
end
"""


@pytest.mark.parametrize(
    ("length", "subrecord"), [(5, None), (9000, None), (9000, 36000), (9000, 30001)]
)
def test_unf_is_what_gfortran_writes(tmp_path, monkeypatch, length, subrecord):
    (tmp_path / "writer.f90").write_text(WRITER)
    options = []
    if subrecord:
        monkeypatch.setattr(unf, "_MAX_SUBRECORD", subrecord)
        options.append(f"-fmax-subrecord-length={subrecord}")
    run("gfortran", *options, "writer.f90", cwd=tmp_path)
    values = sample(">f8", (3, length))
    written(tmp_path, "raw", values)
    written(tmp_path, "shape.txt", values)
    run("./a.out", cwd=tmp_path)
    theirs, ours = (tmp_path / "theirs.unf").read_bytes(), content("unf", values)
    assert ours.read_bytes() == theirs
    for edge in (0, subrecord or 0, len(theirs) // 3):
        for offset in range(max(0, edge - 6), edge + 14):
            assert ours.read_bytes(offset, 3) == theirs[offset : offset + 3]


def test_unf_subrecords_past_2_gib():
    length, first = 2**31 + 100, 2147483639
    array = Counting("u1", (2, length))
    records = content("unf", array)
    assert records.nbytes == 2 * (length + 16)
    assert records.read_bytes(0, 4) == struct.pack("<i", -first)
    rest = array.expected(first, length).tobytes()
    wanted = struct.pack("<ii109sii", first, 109, rest, -109, -first)
    assert records.read_bytes(4 + first, len(wanted)) == wanted
