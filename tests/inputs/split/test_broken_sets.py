"""A set that isn't whole gives no merged file, and a line that names the part and the cause."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.mounts import runfs
from tests.support.splits import (
    counting,
    replace,
    set_attribute,
    write_ares,
    write_cholla,
    write_dedalus2,
    write_gadget,
)
from tests.support.trees import AT_ONCE, reading
from vfs.base.errors import InputChanged, InputUnavailable
from vfs.storage.storage import Storage

DEDALUS = Path(__file__).parent / "data/dedalus3/parts/snap"
WRITERS = {
    "restart.h5": lambda d: write_ares(d, 3),
    "snap_010.hdf5": lambda d: write_gadget(d, [(3, 5), (0, 4), (6, 1)]),
    "3.h5": lambda d: write_cholla(d, [(0, 2, 5), (0, 3, 4), (0, 6)]),
    "snap_s1.h5": lambda d: shutil.copytree(DEDALUS, d, dirs_exist_ok=True),
}
P1 = "snap_s1/snap_s1_p1.h5"
DATA = "scalars/galaxy_data_0"


def truncate(path):
    os.truncate(path, 1000)


def copy_part_0(path):
    shutil.copy(path.with_name("restart.h5_0"), path)


def new(name, values):
    return lambda path: replace(path, name, values)


def attribute(*arguments):
    return lambda path: set_attribute(path, *arguments)


def without(name):
    def delete(path):
        with h5py.File(path, "r+") as file:
            del file[name]

    return delete


# fmt: off
FAULTS = [
    ("restart.h5", "restart.h5_0", os.remove, "part 0 is missing"),
    ("restart.h5", "restart.h5_1", os.remove, "part 1 is missing"),
    ("restart.h5", "restart.h5_2", os.remove, "4 of the 5 planes"),
    ("restart.h5", "restart.h5_0", truncate, "truncated"),
    ("restart.h5", "restart.h5_2", truncate, "truncated"),
    ("restart.h5", "restart.h5_0", new("scalars/MCMC_STEP", [8]), "is 8 here but 7"),
    ("restart.h5", "restart.h5_1", new("scalars/s_field", counting((2, 4, 7))), "(2, 4, 7)"),
    ("restart.h5", "restart.h5_1", new("scalars/s_field", counting((2, 4, 6), ">f8")), ">f8"),
    ("restart.h5", "restart.h5_2", new("scalars/s_field", counting((2, 4, 6))), "localN0 is 1"),
    ("restart.h5", "restart.h5_2", new(DATA, counting((2, 4, 6), ">i4")), "6 planes"),
    ("restart.h5", "restart.h5_1", new("scalars/s_field", counting((1, 4, 6))), "localN0 is 2"),
    ("restart.h5", "restart.h5_1", new("scalars/s_field", counting((3, 4, 6))), "localN0 is 2"),
    ("restart.h5", "restart.h5_1", copy_part_0, "startN0 is 0"),
    ("restart.h5", "restart.h5_1", new("scalars/startN0", [1]), "overlap"),
    ("restart.h5", "restart.h5_1", new("scalars/powerspectrum", [1.0]), "shape"),
    ("restart.h5", "restart.h5_1", without("scalars/s_hat_field"), "s_hat_field is missing"),
    ("snap_010.hdf5", "snap_010.2.hdf5", os.remove, "part 2 is missing"),
    ("snap_010.hdf5", "snap_010.1.hdf5", attribute("Header", "Time", 0.6), "different steps"),
    ("snap_010.hdf5", "snap_010.2.hdf5", new("PartType0/Masses", [1.0]), "NumPart_ThisFile is 6"),
    ("snap_010.hdf5", "snap_010.2.hdf5", without("PartType0"), "is missing"),
    ("3.h5", "3.h5.3", os.remove, "part 3 is missing"),
    ("3.h5", "3.h5.1", attribute("/", "n_step", np.array([31], ">i4")), "different steps"),
    ("3.h5", "3.h5.3", attribute("/", "offset", [1, 0, 0]), "hole at (0, 0, 0)"),
    ("3.h5", "3.h5.1", attribute("/", "offset", [3, 0, 0]), "outside"),
    ("3.h5", "3.h5.1", new("density", counting((3, 3, 5), ">f8")), "dims_local"),
    ("snap_s1.h5", P1, os.remove, "hole"),
    ("snap_s1.h5", "snap_s1/snap_s1_p2.h5", os.remove, "part 2 is missing"),
    ("snap_s1.h5", P1, new("tasks/dye", counting((4, 16, 5))), "its local_shape is"),
    ("snap_s1.h5", P1, attribute("tasks/dye", "local_start", [0, 3]), "overlaps"),
]
# fmt: on


@pytest.mark.parametrize(("name", "part", "damage", "cause"), FAULTS)
def test_fault_is_named_and_the_rest_stays_readable(tmp_path, name, part, damage, cause):
    WRITERS[name](tmp_path)
    damage(tmp_path / part)
    if not (tmp_path / name).exists():
        h5py.File(tmp_path / name, "w").close()  # an old merge
    (tmp_path / "notes.txt").write_text("kept")
    with reading(tmp_path) as tree:
        [problem] = tree.problems()
        assert problem.startswith(f"{tmp_path / part}: ") and cause in problem
        names = set(tree.names()) - {"snap.h5.json", f"{name}~2.d"}  # Dedalus has a series
        assert names == {
            "README.txt",
            "browse",
            "notes.txt",
            "problems.txt",
            f"{name}.json",
            f"{name}~2",
        }
        assert name in problem.partition(": ")[2]
        for path in (name, f"{name}.d"):
            with pytest.raises(FileNotFoundError):
                tree.read(path)
        assert json.loads(tree.read(f"{name}.json"))["whole"] is False
        assert tree.read("problems.txt").decode() == f"{problem}\n"
        assert tree.read("notes.txt") == b"kept"


def test_hole_between_parts_that_are_all_there(tmp_path):
    write_dedalus2(tmp_path, counting((2, 6)), [((0,), (2,)), ((3,), (3,))])
    with reading(tmp_path) as tree:
        [problem] = tree.problems()
        assert "snap_s1_p0.h5: /tasks/u: the blocks leave a hole at (0, 2)" in problem


@pytest.mark.parametrize("old_step", [3, 7])
def test_stale_higher_ranks_are_left_out(tmp_path, old_step):
    write_ares(tmp_path, 5, step=old_step)
    whole = write_ares(tmp_path, 2)
    truncate(tmp_path / "restart.h5_4")
    write_gadget(tmp_path, [(1, 1)] * 4)
    whole |= write_gadget(tmp_path, [(2, 3)] * 2)
    with reading(tmp_path) as tree:
        for path in ("restart.h5.d/scalars/s_field", "snap_010.hdf5.d/PartType1/Masses"):
            np.testing.assert_array_equal(tree.array(path), whole[path.partition("/")[2]])
        ares, gadget = tree.problems()
        assert "restart.h5_2: warning" in ares and "restart.h5_4" in ares
        assert "snap_010.2.hdf5: warning" in gadget


def test_no_family_is_guessed_while_the_parts_do_not_answer(tmp_path, monkeypatch):
    def run(self, file, job, *args):
        if job.__name__ == "first_marked":
            raise InputUnavailable(file.path, "no answer")
        return real(self, file, job, *args)

    real = Storage.run
    (tmp_path / "sim").mkdir()
    write_gadget(tmp_path / "sim", [(4, 2), (6, 2)], swift=True)
    offsets = "sim/snap_010.hdf5.d/Cells/OffsetsInFile/PartType0"
    with reading(tmp_path, rechecks=AT_ONCE) as tree:
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "run", run)
            with pytest.raises(InputUnavailable):
                tree.array(offsets)
            assert "no answer" in tree.problems()[0]
        assert tree.array(offsets).tolist() == [4, 7, 0, 2]


@pytest.mark.parametrize("local_n0", [2, 5])
def test_parts_that_all_carry_the_slab_of_one_rank(tmp_path, local_n0):
    whole = write_ares(tmp_path, 4)
    for part in list(tmp_path.iterdir()):
        replace(part, "scalars/startN0", [0])
        replace(part, "scalars/localN0", [local_n0])
    with reading(tmp_path) as tree:
        assert np.array_equal(tree.array(f"restart.h5.d/{DATA}"), whole[DATA])
        assert tree.problems() == []
    replace(tmp_path / "restart.h5_1", "scalars/s_field", counting((1, 4, 6)))
    with reading(tmp_path) as tree:
        assert "restart.h5_1: /scalars/s_field has 1 plane here" in tree.problems()[0]


def test_copied_part_is_refused_where_every_start_is_0(tmp_path):
    write_ares(tmp_path, 3, grid=(4, 4, 6))
    copy_part_0(tmp_path / "restart.h5_1")
    with reading(tmp_path) as tree:
        assert "restart.h5_1: startN0 is 0" in tree.problems()[0]
        assert "restart.h5" not in tree.names()


@pytest.mark.parametrize("path", ["u_pos", "step_0/positions"])
@pytest.mark.parametrize("rows", [50, 7])
def test_particles_are_compared_with_np(tmp_path, path, rows):
    write_ares(tmp_path, 2)
    add_to_each_rank(tmp_path, path, [(70, 3), (rows, 3)])
    for rank in range(2):
        with h5py.File(tmp_path / f"restart.h5_{rank}", "r+") as file:
            file["scalars/Np"] = [120.0]
    with reading(tmp_path) as tree:
        lost = f"restart.h5_2: part 2 is missing: /{path} has 77 rows in all parts together, but Np"
        assert [lost in each for each in tree.problems()] == [True] * (rows == 7)
        assert tree.exists("restart.h5") == (rows == 50)
    with reading(tmp_path, part_count=2) as tree:
        joined = np.concatenate([counting((70, 3)), counting((rows, 3), start=1)])
        assert np.array_equal(tree.array(f"restart.h5.d/{path}"), joined)
        assert tree.problems() == []


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (["field/*:0"], "field/*:0 matches no dataset; did you mean fields"),
        ([], "no --split says"),
        (["zzz:0"], "zzz:0 matches no dataset; h5ls"),
        (["fields/*:2"], "has an axis 2 (/fields/a has the axes 0 to 1)"),
        (["fields:0", "step:0"], "has an axis 0 (/step is a scalar)"),
        (["fields:0", "fields/a:1"], "fields/a:1 fits only datasets that an earlier"),
    ],
)
def test_split_without_effect_says_why(tmp_path, split, cause):
    for rank in (1, 2):
        with h5py.File(tmp_path / f"out.h5_{rank}", "w") as file:
            file.update({"fields/a": counting((2, 3)), "step": 4})
    with reading(tmp_path, parts="out.h5_{1}", split=split) as tree:
        [problem] = tree.problems()
        assert cause in problem
        assert ("out.h5" in tree.names()) == (len(split) == 2)


def add_to_each_rank(directory, path, shapes):
    for rank, shape in enumerate(shapes):
        with h5py.File(directory / f"restart.h5_{rank}", "r+") as file:
            file[path] = counting(shape, start=rank)


@pytest.mark.parametrize(("path", "shape"), [("final_density", (2, 9, 9)), ("u_pos", (2, 3))])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (new("scalars/MCMC_STEP", [8]), "is 8 here but 7"),
        (new("scalars/MCMC_STEP", [6]), "is 6 here but 7"),
        (truncate, "truncated"),
        (os.remove, "part 3 is missing"),
    ],
)
def test_rank_without_planes_is_needed_for_its_other_data(tmp_path, path, shape, damage, cause):
    write_ares(tmp_path, 5, grid=(3, 4, 6))
    add_to_each_rank(tmp_path, path, [shape] * 5)
    damage(tmp_path / "restart.h5_3")
    with reading(tmp_path) as tree:
        [problem] = tree.problems()
        assert problem.startswith(f"{tmp_path}/restart.h5_3: ") and cause in problem
        assert "restart.h5" not in tree.names()


@pytest.mark.parametrize(
    ("planes", "said"),
    [
        ((2, 2, 2), "part 3 is missing: /final_density has 6 of the box's 10 planes"),
        ((4, 4, 4), "would go unnoticed"),
        ((3, 3, 2), None),
        ((4, 3, 3), None),
    ],
)
def test_output_field_is_compared_with_the_box(tmp_path, planes, said):
    write_ares(tmp_path, 3)
    add_to_each_rank(tmp_path, "final_density", [(count, 8, 8) for count in planes])
    with reading(tmp_path) as tree:
        assert [said in each for each in tree.problems()] == [True] * bool(said)
        if sum(planes) == 6:
            assert not tree.exists("restart.h5")
        else:
            assert len(tree.array("restart.h5.d/final_density")) == sum(planes)


@pytest.mark.parametrize("is_truncated", [False, True])
def test_stale_rank_without_planes_is_left_out_of_a_whole_output(tmp_path, is_truncated):
    write_ares(tmp_path, 4, step=9)
    add_to_each_rank(tmp_path, "final_density", [(2, 8, 8)] * 4)
    write_ares(tmp_path, 3)
    add_to_each_rank(tmp_path, "final_density", [(3, 8, 8), (3, 8, 8), (2, 8, 8)])
    if is_truncated:
        truncate(tmp_path / "restart.h5_3")
    with reading(tmp_path) as tree:
        assert len(tree.array("restart.h5.d/final_density")) == 8
        [warning] = tree.problems()
        assert "restart.h5_3: warning" in warning and "stale" in warning


def test_stale_rank_never_stands_in_for_a_missing_one(tmp_path):
    write_ares(tmp_path, 5, step=3)
    shutil.copy(tmp_path / "restart.h5_2", tmp_path / "old")
    write_ares(tmp_path, 3)
    os.replace(tmp_path / "old", tmp_path / "restart.h5_2")
    with reading(tmp_path) as tree:
        assert "restart.h5" not in tree.names()
        assert "restart.h5_2: /scalars/MCMC_STEP is 3 here but 7" in tree.problems()[0]


def test_save_of_the_same_step_is_whole_until_the_first_rename(tmp_path):
    write_ares(tmp_path, 3)
    for part in tmp_path.iterdir():
        os.utime(part, (1e9, 1e9))
    write_ares(tmp_path, 3, suffix="_build")
    for rank, is_whole in [(1, True), (0, False), (2, False), (None, True)]:
        with reading(tmp_path) as tree:
            assert ("restart.h5" in tree.names()) == is_whole
            assert is_whole or "a save is under way" in tree.problems()[0]
        if rank is not None:
            os.replace(tmp_path / f"restart.h5_{rank}_build", tmp_path / f"restart.h5_{rank}")


@pytest.mark.parametrize("read_before", [False, True])
def test_replaced_part_gives_the_old_bytes_or_an_error(tmp_path, read_before):
    old = write_ares(tmp_path, 3)["scalars/s_field"]
    with reading(tmp_path) as tree:
        if read_before:
            tree.read("restart.h5")
        write_ares(tmp_path, 3, step=8, suffix="_build")
        os.replace(tmp_path / "restart.h5_1_build", tmp_path / "restart.h5_1")
        try:
            with tree.hdf5("restart.h5") as merged:
                np.testing.assert_array_equal(merged["scalars/s_field"], old)
        except InputChanged as error:
            assert "restart.h5_1: replaced" in str(error)


def test_new_step_under_a_mount_shows_after_a_refresh(tmp_path, mount):
    def save(step, suffix=""):
        return write_ares(tmp_path, 3, grid=(6, 128, 256), step=step, suffix=suffix)

    old = save(7)["scalars/s_field"]
    mounted = mount(tmp_path, "--max-open-files", "4")
    raw = mounted.path / "restart.h5.d/scalars/s_field.raw"
    with raw.open("rb", buffering=0) as stream:
        assert stream.read(8) == old.tobytes()[:8]
        new = save(8, "_build")["scalars/s_field"]
        for part in tmp_path.glob("*_build"):
            os.replace(part, str(part).removesuffix("_build"))
        with pytest.raises(OSError, match="Input/output error"):
            os.pread(stream.fileno(), 8, old.nbytes - 8)  # in a part that was never opened
    assert runfs("refresh", mounted.path).returncode == 0
    assert raw.read_bytes() == new.tobytes()


def test_damaged_chunk_costs_only_its_own_values(tmp_path, mount):
    whole = write_ares(tmp_path, 2, grid=(4, 32, 32), compression="gzip")
    with h5py.File(tmp_path / "restart.h5_0") as part:
        offset = part["scalars/galaxy_data_0"].id.get_chunk_info(0).byte_offset
    with open(tmp_path / "restart.h5_0", "r+b") as part:
        os.pwrite(part.fileno(), b"damage", offset + 10)
    mounted = mount(tmp_path)
    with h5py.File(mounted.path / "restart.h5") as merged:
        np.testing.assert_array_equal(merged["scalars/s_field"], whole["scalars/s_field"])
        with pytest.raises(OSError, match="Input/output error"):
            merged["scalars/galaxy_data_0"][0]
    check = runfs("check", tmp_path, "--deep")
    assert check.returncode == 1 and "restart.h5_0" in check.stdout
