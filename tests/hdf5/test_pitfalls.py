"""Where HDF5 makes up values without a word, and where it finds files that are easily missed."""

import errno
import os
import resource
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.support.core import dataset_in, read_entries, storage_with
from tests.support.faulty import faulty
from tests.support.mounts import need_fuse
from tests.support.values import pattern
from vfs.base.errors import BadData, InputError
from vfs.hdf5.filters import check_chunk_sizes
from vfs.hdf5.inventory import take_inventory
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.values import read_attributes

ROW = 2**18  # of int32, one block


@pytest.fixture
def storage():
    with storage_with() as storage:
        yield storage


def write(path, shape, name="s"):
    values = pattern(path.name, shape, "i4")
    with h5py.File(path, "w") as file:
        file[name] = values
    return values


def write_virtual(path, sources, shape, name="s", where=None, is_odd=False):
    """An odd one has another byte order than its sources, so only HDF5 can read it."""
    layout = h5py.VirtualLayout((len(sources), *shape), ">i4" if is_odd else "<i4")
    for row, source in enumerate(sources):
        whole = h5py.VirtualSource(source, name, shape)
        layout[row] = whole if where is None else whole[where]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("d", layout, fillvalue=-1)


def assert_as_h5py(storage, path):
    with h5py.File(path) as file:
        wanted = file["d"][...]
    assert (wanted != -1).any()
    assert np.array_equal(dataset_in(storage, path).read_all(), wanted)


@pytest.mark.parametrize(
    "options",
    [
        hdf5plugin.Zstd(),
        {**hdf5plugin.Zstd(), "shuffle": True, "fletcher32": True},
        hdf5plugin.Blosc(),
        hdf5plugin.LZ4(),
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Bitshuffle(cname="zstd"),
        hdf5plugin.Bitshuffle(cname="none"),
        {**hdf5plugin.LZ4(), "shuffle": True, "fletcher32": True},
    ],
)
def test_a_chunk_that_unpacks_short_fails_alone(tmp_path, storage, options):
    values = pattern("d", (2, 2048), "i4") % 16
    with h5py.File(tmp_path / "a.h5", "w") as file:
        half = file.create_dataset("half", data=values[0, :1024], chunks=(1024,), **options)
        stored = file.create_dataset("d", (3, 2048), "i4", chunks=(1, 2048), **options)
        stored[1] = values[1]
        skipped, packed = half.id.read_direct_chunk((0,))
        stored.id.write_direct_chunk((0, 0), packed, skipped)
    dataset = dataset_in(storage, tmp_path / "a.h5")
    with pytest.raises(InputError, match="holds 4096 bytes instead of 8192"):
        read_entries(dataset, 0, 1)
    assert np.array_equal(read_entries(dataset, 1, 3), [values[1], np.zeros(2048)])


def test_an_inventory_takes_no_numbers_from_a_short_chunk(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("whole", "short"):
            file.create_dataset(name, data=[3, 1, 2], compression=1)
        file["short"].id.write_direct_chunk((0,), zlib.compress(bytes(8)))
    with h5py.File(tmp_path / "a.h5") as file:
        items = take_inventory(file)
    assert (items["/whole"].value.numbers, items["/short"].value.numbers) == ((3, 1, 2), None)


def test_a_corrupt_zstandard_frame(tmp_path, storage):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        values = pattern("d", (2048,), "i4") % 16
        stored = file.create_dataset("d", data=values, chunks=2048, **hdf5plugin.Zstd())
        stored.id.write_direct_chunk((0,), stored.id.read_direct_chunk((0,))[1][:-9])
    with pytest.raises(InputError, match="Zstandard frame is corrupt"):
        dataset_in(storage, tmp_path / "a.h5").read_all()


@pytest.mark.parametrize("codes", [(3, 32004), (32004, 2), (32004, 1), (32004, 32015)])
def test_sound_chunks_pass_in_any_order_of_filters(tmp_path, storage, codes):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for code in codes:
        creation.set_filter(code, h5py.h5z.FLAG_OPTIONAL, (1,) if code == 1 else ())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=pattern("d", (3000,), "i4") % 16, chunks=1024, dcpl=creation)
    assert_as_h5py(storage, tmp_path / "a.h5")


def test_a_record_whose_fields_h5py_makes_overlap(tmp_path, storage):
    short = h5py.h5t.IEEE_F32LE.copy()
    short.set_fields(15, 7, 8, 0, 7)
    short.set_precision(16)
    short.set_size(2)
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 6)
    record.insert(b"x", 0, short)
    record.insert(b"n", 2, h5py.h5t.STD_I32LE)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"d", record, h5py.h5s.create_simple((40,)))
        h5py.h5a.create(file.id, b"a", record, h5py.h5s.create_simple((40,)))
    with pytest.raises(AssertionError, match="fields would overlap"):
        dataset_in(storage, tmp_path / "a.h5")
    file = storage.stat(str(tmp_path / "a.h5"))
    assert storage.run(file, read_attributes, "/", LinkPolicy(str(tmp_path))) == {"a": None}


@pytest.mark.parametrize(("shape", "where"), [((4, 6), None), ((4, 5, 2), np.s_[:4, :5])])
def test_a_virtual_source_of_another_shape(tmp_path, storage, shape, where):
    write(tmp_path / "s.h5", shape)
    write_virtual(tmp_path / "a.h5", ["s.h5"], (4, 5), where=where)
    with pytest.raises(InputError, match="doesn't fit"):
        dataset_in(storage, tmp_path / "a.h5").read_all()


def test_an_unlimited_mapping(tmp_path, storage):
    layout = h5py.VirtualLayout((1, 5), "i4", maxshape=(None, 5))
    source = h5py.VirtualSource("s.h5", "s", (1, 5), maxshape=(None, 5))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("d", layout)
    write(tmp_path / "s.h5", (3, 5))
    assert_as_h5py(storage, tmp_path / "a.h5")
    write(tmp_path / "s.h5", (3, 4))
    with storage_with() as anew, pytest.raises(InputError, match="too short"):
        dataset_in(anew, tmp_path / "a.h5").read_all()


def test_sources_that_interleave_or_fill_the_whole(tmp_path, storage):
    layout = h5py.VirtualLayout((4, ROW), "i4")
    for first in (0, 1):
        write(tmp_path / f"{first}.h5", (2, ROW))
        layout[first::2] = h5py.VirtualSource(f"{first}.h5", "s", (2, ROW))
    write(tmp_path / "s.h5", ())
    scalar = h5py.h5s.create(h5py.h5s.SCALAR)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(scalar, b"s.h5", b"s", scalar)
    with h5py.File(tmp_path / "a.h5", "w") as file, h5py.File(tmp_path / "b.h5", "w") as other:
        file.create_virtual_dataset("d", layout)
        h5py.h5d.create(other.id, b"d", h5py.h5t.STD_I32LE, scalar, creation)
    assert_as_h5py(storage, tmp_path / "a.h5")
    assert_as_h5py(storage, tmp_path / "b.h5")


def test_percent_signs_in_the_names_of_a_source(tmp_path, storage):
    write(tmp_path / "5%.h5", (4,), "top 5%")
    write_virtual(tmp_path / "a.h5", ["5%%.h5"], (4,), "top 5%%")
    assert_as_h5py(storage, tmp_path / "a.h5")


def test_a_source_beside_the_target_of_a_symbolic_link(tmp_path, storage):
    (tmp_path / "real").mkdir()
    write(tmp_path / "real/s.h5", (4,))
    write_virtual(tmp_path / "real/a.h5", ["s.h5"], (4,))
    (tmp_path / "a.h5").symlink_to("real/a.h5")
    assert_as_h5py(storage, tmp_path / "a.h5")


def test_a_source_stored_outside_is_not_taken_from_the_working_directory(
    tmp_path, storage, monkeypatch
):
    (tmp_path / "in").mkdir()
    for folder in (tmp_path, tmp_path / "in"):
        pattern(folder.name, (4,), "i4").tofile(folder / "raw")
    with h5py.File(tmp_path / "in/s.h5", "w") as file:
        file.create_dataset("s", (4,), "i4", external=[("raw", 0, 16)])
    write_virtual(tmp_path / "in/a.h5", ["s.h5"], (4,))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="working directory"):
        dataset_in(storage, tmp_path / "in/a.h5").read_all()


@pytest.mark.parametrize(
    ("kind", "target"),
    [("odd", "gone.h5"), *((kind, "new.h5") for kind in ("odd", "virtual", "link", "stored"))],
)
def test_a_symbolic_link_that_changes_between_reads(tmp_path, storage, kind, target):
    old = write(tmp_path / "old.h5", (2 * ROW,))
    write(tmp_path / "new.h5", (2 * ROW,))
    (tmp_path / "s.h5").symlink_to("old.h5")
    if kind in ("virtual", "odd"):
        write_virtual(tmp_path / "a.h5", ["s.h5"], (2 * ROW,), is_odd=kind == "odd")
    else:
        with h5py.File(tmp_path / "a.h5", "w") as file:
            if kind == "link":
                file["d"] = h5py.ExternalLink("s.h5", "s")
            else:
                file.create_dataset("d", (2 * ROW,), "i4", external=[("s.h5", 0, 8 * ROW)])
                old = np.fromfile(tmp_path / "old.h5", "i4", 2 * ROW)
    dataset = dataset_in(storage, tmp_path / "a.h5")
    dataset.read_bytes(0, 4)
    (tmp_path / "s.h5").unlink()
    (tmp_path / "s.h5").symlink_to(target)
    if kind != "odd":  # these are read by the path that the link led to
        assert np.array_equal(dataset.read_all().ravel(), old)
    else:
        with pytest.raises(InputError, match=r"s\.h5(: No such file| is now another file)"):
            dataset.read_all()


def test_more_sources_in_a_block_than_may_be_open(tmp_path, storage):
    names = [f"{number}.h5" for number in range(30)]
    values = [write(tmp_path / name, (4,)) for name in names]
    write_virtual(tmp_path / "a.h5", names, (4,), is_odd=True)
    dataset = dataset_in(storage, tmp_path / "a.h5")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = [os.open(os.devnull, os.O_RDONLY) for _ in range(15)]
    for fd in spare:
        os.close(fd)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(spare), limits[1]))
    try:
        with pytest.raises(InputError, match="Too many open files"):
            dataset.read_all()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert np.array_equal(dataset.read_all(), values)


def test_a_source_that_fails_to_open(tmp_path, storage):
    need_fuse()
    (tmp_path / "in").mkdir()
    values = [write(tmp_path / f"in/{row}.h5", (ROW,)) for row in range(3)]
    write_virtual(tmp_path / "in/a.h5", ["0.h5", "1.h5", "2.h5"], (ROW,), is_odd=True)
    with faulty(tmp_path / "in", tmp_path / "disk") as disk:
        dataset = dataset_in(storage, disk.path / "a.h5")
        dataset.read_bytes(0, 4)
        dataset_in(storage, disk.path / "2.h5", "s").read_bytes(0, 4)  # so that we have it open
        disk.fail("1.h5", errno.EIO, times=2, on="open")  # HDF5 tries two names for it
        disk.fail("2.h5", errno.EPERM, on="open")
        assert np.array_equal(read_entries(dataset, 1, 2)[0], values[1])
        with pytest.raises(InputError, match="not permitted"):
            read_entries(dataset, 2, 3)


def test_no_memory_is_taken_for_the_size_of_a_chunk_that_is_not_stored(tmp_path):
    class Unset:
        """As in builds where the size that HDF5 leaves unset happens to be huge."""

        def __getattr__(self, name):
            return getattr(dataset, name)

        def read_direct_chunk(self, corner, out=None):
            asked.append(corner)
            raise MemoryError if out is None else ValueError("out buffer is too small")

    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset, asked = file.create_dataset("d", (8,), "u2", chunks=(4,), compression=1).id, []
        check_chunk_sizes(Unset(), (0,), (8,))
        assert asked == [(0,), (4,)]
        dataset.write_direct_chunk((4,), bytes(5000))
        with pytest.raises(BadData, match="5000 stored bytes can't hold 8"):
            check_chunk_sizes(dataset, (0,), (8,))
