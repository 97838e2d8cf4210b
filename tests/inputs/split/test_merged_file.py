"""The merged file as HDF5: what it keeps, who can read it, and that its bytes never vary."""

import os
import shutil
import subprocess
import time

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.support.mounts import need_program, runfs
from tests.support.splits import counting, write_ares, write_cholla, write_dedalus2
from tests.support.trees import reading

OPTIONS = {"parts": "out.h5_{}", "split": "joined/*:0"}
TEXT = h5py.string_dtype()
PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", ">f8"], "offsets": [0, 8]})


def ragged(dtype):
    values = np.empty(5, h5py.vlen_dtype(np.dtype(dtype)))
    values[:] = [np.arange(n, dtype=dtype) for n in range(1, 6)]
    return values


def joined_values():
    return {
        "complex": counting((5, 2), "c8") * 1j,
        "big": counting((5, 3), ">i2"),
        "half": counting((5,), "f2"),
        "bool": np.arange(5) % 2 == 0,
        "enum": np.array([0, 7, 7, 0, 7], h5py.enum_dtype({"ON": 7, "OFF": 0}, ">i2")),
        "record": np.array([(n, n / 4) for n in range(5)], PADDED),
        "fixed": np.array([b"a", b"bc", b"", b"def", b"g"]),
        "text": np.array(["a", "", "μs", "a much longer one", "e"], TEXT),
        "labelled": np.array([(n, "x" * n) for n in range(5)], [("n", "i4"), ("s", TEXT)]),
        "ragged": ragged("i4"),
    }


def write_big_endian_lists(file):
    """Through HDF5's own structure of a length and an address."""
    stored, values = h5py.h5t.vlen_create(h5py.h5t.STD_I32BE), counting((3,), ">i4", 1)
    lists = np.array([[2, values.ctypes.data], [3, values.ctypes.data]], "u8")
    dataset = h5py.h5d.create(file.id, b"lists", stored, h5py.h5s.create_simple((2,)))
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, lists, dataset.get_type())


def write_everything(path, rows, **keywords):
    with h5py.File(path, "w", **keywords) as file:
        file["type"] = PADDED
        file["type"].attrs["about"] = "named"
        for name, values in joined_values().items():
            dtype = file["type"] if name == "record" else values.dtype
            file.create_dataset(f"joined/{name}", data=values[rows], dtype=dtype)
        vectors = file.create_dataset("joined/vectors", (len(range(5)[rows]),), ("f4", 3))
        vectors[...] = counting((5, 3))[rows]
        file["scalar"], file["one"], file["word"] = 2.5, [2.5], "naïve"
        file["null"], file["none"] = h5py.Empty("f4"), np.zeros((0, 3))
        file.create_dataset("never_set", (2,), TEXT)
        file["wide"] = np.array([1], h5py.enum_dtype({"A": 1, "B": 2**40}, "i8"))
        write_big_endian_lists(file)
        file.create_group("empty/inner")
        ordered = file.create_group("ordered", track_order=True)
        ordered["z"], ordered["a"] = 1, 2
        file["soft"], file["dangling"] = h5py.SoftLink("/joined/big"), h5py.SoftLink("/nowhere")
        file["twin"], file["empty/loop"] = file["joined/big"], file["empty"]
        file["references"] = np.array([file["one"].ref, file["empty"].ref], h5py.ref_dtype)
        file["x"] = counting((3,))
        file["x"].make_scale("x")
        file["joined/big"].dims[1].attach_scale(file["x"])
        large = file.create_dataset("large", data=[1], track_order=True)
        large.attrs["table"] = counting((20_000,))
        file.attrs.update(title="ünï", nothing=h5py.Empty("i4"), points_at=file["one"].ref)
        file.attrs.update(record=joined_values()["record"], words=["a", "bc"], on=True)
        file.attrs["region"] = file["x"].regionref[1:]


@pytest.fixture(scope="module", params=["earliest", "latest"])
def everything(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("everything")
    (parts := directory / "parts").mkdir()
    write_everything(directory / "whole.h5", slice(None), libver="earliest")
    for rank, rows in enumerate([slice(0, 2), slice(2, 3), slice(3, 5)]):
        write_everything(parts / f"out.h5_{rank}", rows, libver=request.param)
    with reading(parts, **OPTIONS) as tree:
        (directory / "merged.h5").write_bytes(tree.read("out.h5"))
        assert tree.problems() == []
    return directory


def test_h5dump_shows_the_same_as_for_an_unsplit_file(everything):
    def dump(name):
        command = [need_program("h5dump"), name]
        text = subprocess.run(command, cwd=everything, capture_output=True, timeout=60, check=True)
        # Without the file's name, and the addresses that references show.
        # HDF5's versions differ in the type with which a scale lists its users' axes.
        words = text.stdout.replace(b'U32LE "dimension"', b'I32LE "dimension"').split()[2:]
        after = zip([b"", *words], words, strict=False)
        return [
            w
            for before, w in after
            if not (before in (b"DATASET", b"GROUP", b"(DATASET") and w.isdigit())
        ]

    assert dump("merged.h5") == dump("whole.h5")


def test_h5py_finds_types_links_and_order(everything):
    with h5py.File(everything / "merged.h5") as merged, h5py.File(everything / "whole.h5") as whole:
        for name, dataset in whole["joined"].items():
            assert merged["joined"][name].id.get_type() == dataset.id.get_type()
        assert merged["joined/record"].id.get_type().committed()
        assert (merged["scalar"].shape, merged["one"].shape) == ((), (1,))
        assert merged["twin"] == merged["joined/big"]
        assert list(merged["ordered"]) == ["z", "a"]
        assert [merged[each].name for each in merged["references"]] == ["/one", "/empty"]
        assert merged["joined/big"].dims[1][0].name == "/x"
        assert h5py.h5ds.is_attached(merged["joined/big"].id, merged["x"].id, 1)


def test_plain_files_of_every_type(everything):
    with reading(everything / "parts", **OPTIONS) as tree:
        with reading(everything / "whole.h5") as lone:
            for group in ("", "/joined"):
                names = tree.names(f"out.h5.d{group}")
                assert names == lone.names(f"whole.h5.d{group}")
                for name in (name for name in names if "." in name):
                    ours = tree.read(f"out.h5.d{group}/{name}")
                    assert ours == lone.read(f"whole.h5.d{group}/{name}"), name
        np.testing.assert_array_equal(tree.array("out.h5.d/joined/vectors"), counting((5, 3)))
        assert tree.array("out.h5.d/joined/text")[3] == b"a much longer one"


def test_bytes_are_the_same_in_another_process_at_another_time(everything, tmp_path):
    time.sleep(max(0, (everything / "merged.h5").stat().st_mtime + 1.1 - time.time()))
    options = [f"--{name}={value}" for name, value in OPTIONS.items()]
    environment = os.environ | {"MALLOC_PERTURB_": "85"}  # shows up memory that was never set
    copy = tmp_path / "copy.h5"
    result = runfs("cp", *options, everything / "parts", "out.h5", copy, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert copy.read_bytes() == (everything / "merged.h5").read_bytes()


def test_parts_behind_a_filter_plugin(tmp_path):
    whole = write_ares(tmp_path, 2, **hdf5plugin.Zstd())
    with reading(tmp_path) as tree, tree.hdf5("restart.h5") as merged:
        np.testing.assert_array_equal(merged["scalars/s_field"], whole["scalars/s_field"])


def random_blocks(random, corner, shape, depth):
    """Cuts that need not line up with those of a neighbour."""
    axis = random.integers(len(shape))
    if depth == 0 or shape[axis] < 2:
        return [(corner, shape)]
    step = np.eye(len(shape), dtype=int)[axis] * random.integers(1, shape[axis])
    low = random_blocks(random, corner, np.where(step, step, shape), depth - 1)
    return low + random_blocks(random, corner + step, shape - step, depth - 1)


@pytest.mark.parametrize("seed", range(25))
def test_random_blocks_merge_into_the_array_that_was_cut(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 9, random.integers(2, 6))
    dtype = np.dtype(random.choice(["u1", "<i2", "<f4", "<c16"]))
    whole = np.frombuffer(random.bytes(shape.prod() * dtype.itemsize), dtype).reshape(shape)
    blocks = random_blocks(random, 0 * shape[1:], shape[1:], random.integers(5))
    write_dedalus2(tmp_path, whole, [blocks[i] for i in random.permutation(len(blocks))])
    expected = whole.tobytes()
    with reading(tmp_path) as tree, tree.hdf5("snap_s1.h5") as merged:
        assert merged["tasks/u"][()].tobytes() == expected
        raw = tree.tree.resolve("snap_s1.h5.d/tasks/u.raw").content()
        for start, stop in np.sort(random.integers(len(expected) + 1, size=(30, 2))).tolist():
            assert raw.read_bytes(start, stop - start) == expected[start:stop]


FORTRAN = """
program total
  use hdf5
  integer(hid_t) :: file, dataset
  integer :: error
  real(8) :: field(6, 4, 5)
  call h5open_f(error)
  call h5fopen_f("restart.h5", H5F_ACC_RDONLY_F, file, error)
  call h5dopen_f(file, "scalars/s_field", dataset, error)
  call h5dread_f(dataset, H5T_NATIVE_DOUBLE, field, shape(field, hsize_t), error)
  print *, error, nint(field)
end
"""


def test_through_a_mount(tmp_path, mount):
    (simulation := tmp_path / "simulation").mkdir()
    field = write_ares(simulation, 4)["scalars/s_field"]
    density = write_cholla(simulation, [(0, 20, 50), (0, 30, 40), (0, 9, 60)])["density"]
    write_cholla(simulation, [(0, 2, 5), (0, 4), (0, 6)], name="4.h5")
    os.remove(simulation / "4.h5.1")
    (tmp_path / "total.f90").write_text(FORTRAN)
    compile = [need_program("h5fc"), "-shlib", "total.f90", "-o", "total"]
    subprocess.run(compile, cwd=tmp_path, check=True, timeout=120)

    mounted = mount(simulation, "--max-open-files", "6")
    assert "4.h5.1: part 1 is missing" in mounted.stderr
    assert not (mounted.path / "4.h5").exists()
    printed = subprocess.check_output([tmp_path / "total"], cwd=mounted.path, timeout=60)
    assert list(map(int, printed.split())) == [0, *field.ravel()]
    np.testing.assert_array_equal(np.load(mounted.path / "3.h5.d/density.npy", "r"), density)
    subprocess.run(["cp", mounted.path / "3.h5", tmp_path], check=True, timeout=60)
    held = [file.path for each in mounted.processes() for file in each.open_files()]
    assert 0 < sum(path.startswith(str(simulation)) for path in held) <= 6

    check = runfs("check", simulation, "--deep")
    assert check.returncode == 1
    assert (
        "4.h5.1: part 1 is missing" in check.stdout
        and "/restart.h5: ARES, 4 parts, whole" in check.stdout
    )
    shutil.rmtree(simulation)
    with h5py.File(tmp_path / "3.h5") as copy:
        np.testing.assert_array_equal(copy["density"], density)
