"""Virtual datasets and external links, against what h5py reads."""

import os
import random

import h5py
import numpy as np
import pytest

import vfs
from tests.support.core import dataset_in, storage_with
from tests.support.values import pattern
from vfs.base.errors import InputError
from vfs.storage.storage import Storage

FRAME = (40, 64)


@pytest.fixture
def jobs(monkeypatch):
    """The names of the h5py jobs that have run."""
    names, run = [], Storage.run

    def counted(self, file, job, *args):
        names.append(job.__name__)
        return run(self, file, job, *args)

    monkeypatch.setattr(Storage, "run", counted)
    return names


def write_source(path, shape, dtype="<i4", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("s", data=pattern(path.name, shape, dtype), **options)
    return h5py.VirtualSource(path.name, "s", shape, dtype)


def write_virtual(path, layout, fill=-1):
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("d", layout, fillvalue=fill)
    with h5py.File(path) as file:
        return file["d"][...]


def random_selection(draw, lengths):
    """A shape, and a selection in it with these lengths among axes of length 1."""
    shape, selection = [], []
    for length in lengths:
        start, block = (
            draw.randrange(3),
            draw.choice([n for n in (1, 2, length) if length % n == 0]),
        )
        stride = block + draw.choice([0, 0, 1, 3])
        selection.append(h5py.MultiBlockSlice(start, stride, length // block, block))
        shape.append(start + length // block * stride + draw.randrange(2))
    return shape, selection


@pytest.mark.parametrize("seed", range(24))
def test_any_mappings_read_as_in_h5py_and_only_gaps_fail(tmp_path, jobs, seed):
    draw = random.Random(seed)
    rank = draw.randint(1, 3)
    wanted_lengths = [[draw.choice([1, 2, 3, 4]) for _ in range(rank)] for _ in range(3)]
    targets = [random_selection(draw, lengths) for lengths in wanted_lengths]
    inner = np.max([shape for shape, _ in targets], axis=0).tolist()
    axis, is_converted = draw.randint(0, rank), seed % 4 == 3
    layout = h5py.VirtualLayout((*inner[:axis], 3, *inner[axis:]), "<i4")
    lost = np.zeros(layout.shape, bool)
    for number, (lengths, (_, selection)) in enumerate(zip(wanted_lengths, targets, strict=True)):
        path, dtype = tmp_path / f"{number}.h5", {1: ">u2", 3: "<i8"}.get(seed % 4, "<i4")
        if draw.random() < 0.3:
            source = write_source(path, tuple(lengths), dtype, compression=1)
        else:
            shape, taken = random_selection(draw, lengths)
            source = write_source(path, (2, *shape), dtype)[(1, *taken)]
        layout[(*selection[:axis], number, *selection[axis:])] = source
    wanted = write_virtual(tmp_path / "a.h5", layout)
    if seed % 2:
        with h5py.File(tmp_path / "1.h5", "r+") as file:
            file["s"][...] = ~file["s"][...]
        lost = write_virtual(tmp_path / "a.h5", layout) != wanted
        assert lost.any()
        (tmp_path / "1.h5").write_bytes(b"junk") if seed % 3 else (tmp_path / "1.h5").unlink()
    with storage_with() as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        for _ in range(30):
            start = draw.randrange(wanted.nbytes)
            stop = min(start + draw.choice([1, 9, 60, 5000]), wanted.nbytes)
            if lost.ravel()[start // 4 : -(-stop // 4)].any():
                with pytest.raises(InputError, match=r"a\.h5: d: its data is in .*1\.h5: "):
                    dataset.read_bytes(start, stop - start)
            else:
                assert dataset.read_bytes(start, stop - start) == wanted.tobytes()[start:stop]
            corner = tuple(map(draw.randrange, wanted.shape))
            box = tuple(
                slice(a, draw.randint(a + 1, n)) for a, n in zip(corner, wanted.shape, strict=True)
            )
            out = np.zeros_like(wanted)[box]
            if lost[box].any():
                with pytest.raises(InputError):
                    dataset.read_box(corner, out)
            else:
                dataset.read_box(corner, out)
                assert np.array_equal(out, wanted[box])
    assert jobs.count("locate") > 1 or is_converted


def test_frames_come_from_the_sources_own_paths_within_the_bound_on_open_files(tmp_path, jobs):
    """As Odin writes them: frames dealt out to several files, behind a NeXus file's links."""
    layout = h5py.VirtualLayout((24 * 70, *FRAME), "<u2")
    for number in range(24):
        options = {"chunks": (1, *FRAME), "compression": 1} if number == 3 else {}
        layout[number::24] = write_source(tmp_path / f"{number}.h5", (70, *FRAME), "<u2", **options)
    wanted = write_virtual(tmp_path / "vds.h5", layout, 0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["elsewhere"] = h5py.ExternalLink("3.h5", "/")
        file["soft"] = h5py.SoftLink("/elsewhere/s")
        file["d"] = h5py.ExternalLink("vds.h5", "d")
    before = len(os.listdir("/proc/self/fd"))
    with storage_with(max_open_files=6) as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), wanted)
        assert np.array_equal(
            dataset_in(storage, tmp_path / "a.h5", "soft").read_all(), wanted[3::24]
        )
        assert len(os.listdir("/proc/self/fd")) <= before + 6
    assert "read_block" not in jobs


@pytest.mark.parametrize("dtype", ["<i4", "<i8", ">i4"])
def test_the_gap_of_a_source_that_is_virtual_itself(tmp_path, dtype):
    inner, outer = h5py.VirtualLayout((2, 5), "<i4"), h5py.VirtualLayout((3, 5), dtype)
    inner[0], inner[1] = write_source(tmp_path / "0.h5", (5,)), h5py.VirtualSource("no", "s", (5,))
    write_virtual(tmp_path / "inner.h5", inner)
    outer[:2] = h5py.VirtualSource("inner.h5", "d", (2, 5))
    outer[2] = write_source(tmp_path / "2.h5", (5,))
    wanted = write_virtual(tmp_path / "a.h5", outer)
    with storage_with() as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        assert dataset.read_bytes(wanted[:2].nbytes) == wanted[2].tobytes()
        assert dtype == ">i4" or dataset.read_bytes(0, wanted[0].nbytes) == wanted[0].tobytes()
        with pytest.raises(InputError, match="no: No such file"):
            dataset.read_bytes(wanted[0].nbytes, 1)


def test_sources_in_the_same_file_of_other_shapes_and_in_a_cycle(tmp_path):
    layout, cycle = h5py.VirtualLayout((3, 2, 3), "<i4"), h5py.VirtualLayout((9,), "<i4")
    layout[0] = h5py.VirtualSource(".", "flat", (6,))
    layout[1, 1, 1] = h5py.VirtualSource(".", "scalar", ())
    layout[2] = h5py.VirtualSource(".", "flat", (6,))
    for index in range(9):
        cycle[index] = h5py.VirtualSource(".", "/" * (index + 1) + "cycle", (9,))[index]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["flat"], file["scalar"] = pattern("flat", (6,), "<i4"), np.int32(77)
        wanted = file.create_virtual_dataset("d", layout, fillvalue=-1)[...]
        file.create_virtual_dataset("cycle", cycle)
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), wanted)
        with pytest.raises(InputError, match="in a cycle"):
            dataset_in(storage, tmp_path / "a.h5", "cycle").read_all()


@pytest.mark.parametrize("frames", [(5, 4), (1, 0), (2, 7), (0, 3)])
@pytest.mark.parametrize("block", [1, 2, None])
def test_mappings_that_grow_with_their_sources(tmp_path, jobs, frames, block):
    unlimited, h5s = h5py.h5s.UNLIMITED, h5py.h5s
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for number, count in enumerate(frames):
        write_source(tmp_path / f"{number}.h5", (count, 3))
        ours, theirs = (
            h5s.create_simple((0, 6), (unlimited, 6)),
            h5s.create_simple((0, 3), (unlimited, 3)),
        )
        if block:
            ours.select_hyperslab((number * block, 1), (unlimited, 1), (2 * block, 1), (block, 3))
        else:
            ours.select_hyperslab((0, 3 * number), (1, 1), (1, 1), (unlimited, 3))
        theirs.select_hyperslab((0, 0), (1, 1), (1, 1), (unlimited, 3))
        creation.set_virtual(ours, b"%d.h5" % number, b"s", theirs)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"d", h5py.h5t.STD_I32LE, ours, creation)
    with h5py.File(tmp_path / "a.h5") as file:
        wanted = file["d"][...]
    assert np.count_nonzero(wanted) == 3 * sum(frames)
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), wanted)
    assert jobs.count("locate") > 1


def test_external_storage_is_read_in_place(tmp_path, jobs):
    values, raw = pattern("d", (5, 7), "<i4"), str(tmp_path / "raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "d", data=values, external=[(raw, 200, 13), (raw + "2", 0, 7), (raw, 3, 150)]
        )
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), values)
    assert "read_block" not in jobs


def test_hdf5_decodes_a_large_chunk_of_a_source_once(tmp_path, jobs):
    layout, shape = h5py.VirtualLayout((2, 1024, 768), ">i4"), (2, 1024, 768)
    layout[:] = write_source(tmp_path / "0.h5", shape, chunks=(1, 1024, 768))
    wanted = write_virtual(tmp_path / "a.h5", layout)
    with storage_with(in_process=False) as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), wanted)
    assert jobs.count("read_block") == 2


@pytest.mark.parametrize("late", ["1.h5", "sub/1.h5"])
def test_opening_anew_takes_in_a_source_that_has_arrived(tmp_path, late):
    layout = h5py.VirtualLayout((2, 5), "<i4")
    layout[0], layout[1] = (
        write_source(tmp_path / "0.h5", (5,)),
        h5py.VirtualSource(late, "s", (5,)),
    )
    write_virtual(tmp_path / "a.h5", layout)
    (tmp_path / "sub").mkdir()
    with pytest.raises(InputError, match=r"1\.h5: No such file"):
        vfs.open(tmp_path, no_cache=True).array("a.h5.d/d")
    write_source(tmp_path / late, (5,))
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(vfs.open(tmp_path, no_cache=True).array("a.h5.d/d"), file["d"])


def test_text_beside_a_gap(tmp_path):
    text = h5py.string_dtype()
    with h5py.File(tmp_path / "0.h5", "w") as file:
        file.create_dataset("s", data=["a", "bcd"], dtype=text)
    layout = h5py.VirtualLayout((4,), text)
    layout[:2], layout[2:] = (h5py.VirtualSource(f"{n}.h5", "s", (2,), text) for n in (0, 1))
    write_virtual(tmp_path / "a.h5", layout, None)
    with storage_with() as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        assert dataset.read_elements(0, 2).tolist() == [b"a", b"bcd"]
        with pytest.raises(InputError, match=r"1\.h5: No such file"):
            dataset.read_elements(2, 3)


@pytest.mark.parametrize("dtype", ["<i4", "<i8", "<f4"])
@pytest.mark.parametrize("is_dealt_out", [False, True])
def test_a_source_that_ends_early_gives_what_it_has(tmp_path, dtype, is_dealt_out):
    layout = h5py.VirtualLayout((8, 5), dtype)
    places = (
        [slice(0, None, 2), slice(1, None, 2)] if is_dealt_out else [slice(0, 4), slice(4, None)]
    )
    for number, place in enumerate(places):
        layout[place] = write_source(tmp_path / f"{number}.h5", (4, 5), maxshape=(None, 5))[:4]
    wanted = write_virtual(tmp_path / "a.h5", layout)
    with h5py.File(tmp_path / "1.h5", "r+") as file:
        file["s"].resize(2, axis=0)
    lost = range(8)[places[1]][2:]
    with storage_with() as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        for row in range(8):
            if row in lost:
                with pytest.raises(InputError, match=r"1\.h5: s, which is too short"):
                    dataset.read_elements(5 * row, 5 * row + 5)
            else:
                assert np.array_equal(dataset.read_elements(5 * row, 5 * row + 5), wanted[row])


def write_patterns(path, *names):
    """Each name's blocks of three rows take turns with those of the others."""
    creation, unlimited = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.UNLIMITED
    space = h5py.h5s.create_simple((0, 4), (unlimited, 4))
    for turn, (file_name, dataset) in enumerate(names):
        space.select_hyperslab((3 * turn, 0), (unlimited, 1), (3 * len(names), 1), (3, 4))
        creation.set_virtual(space, file_name, dataset, h5py.h5s.create_simple((3, 4)))
    with h5py.File(path, "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"d", h5py.h5t.STD_I32LE, space, dcpl=creation)


def test_sources_named_by_a_pattern(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        for number in range(3):
            write_source(tmp_path / f"100%-{number}.h5", (3, 4))
            file[f"s{number}"] = pattern(str(number), (3, 4), "<i4")
    write_patterns(tmp_path / "a.h5", (b"100%%-%b.h5", b"s"), (b"all.h5", b"s%b"))
    with h5py.File(tmp_path / "a.h5") as file:
        wanted = file["d"][...]
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), wanted)
    assert len(wanted) == 18


@pytest.mark.parametrize("lost", [0, 1])
def test_a_pattern_does_not_end_quietly_at_a_lost_file(tmp_path, see, lost):
    for number in {0, 1, 2} - {lost}:
        write_source(tmp_path / f"part{number}.h5", (3, 4))
    write_patterns(tmp_path / "a.h5", (b"part%b.h5", b"s"))
    with pytest.raises(InputError, match=rf"names before .*part{lost + 1}\.h5 is lost"):
        see(tmp_path).array("a.h5.d/d")
