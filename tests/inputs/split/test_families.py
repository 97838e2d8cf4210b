"""Each family's merge, compared with the arrays that were cut up, or with the code's own."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import vfs
from tests.support.mounts import need_program
from tests.support.splits import (
    counting,
    set_attribute,
    write_ares,
    write_cholla,
    write_dedalus2,
    write_gadget,
)
from tests.support.trees import reading
from vfs.base.errors import UsageError
from vfs.storage.storage import Storage

DEDALUS = Path(__file__).parent / "data" / "dedalus3"


def assert_merged(tree, name, whole):
    with tree.hdf5(name) as merged:
        for path, values in whole.items():
            np.testing.assert_array_equal(merged[path][()], values, strict=True)
            np.testing.assert_array_equal(tree.array(f"{name}.d/{path}"), values)


@pytest.mark.parametrize("storage", [{}, {"chunks": (1, 3, 2), "compression": "gzip"}])
@pytest.mark.parametrize("ranks", [1, 2, 4, 12])
def test_ares(tmp_path, ranks, storage):
    whole = write_ares(tmp_path, ranks, **storage)
    with reading(tmp_path) as tree:
        own = ["README.txt", "browse", "problems.txt"]
        assert tree.names() == [*own, "restart.h5", "restart.h5.d", "restart.h5.json"]
        assert_merged(tree, "restart.h5", whole)
        assert tree.read("restart.h5.d/scalars/MCMC_STEP.txt") == b"7\n"
        assert tree.read("restart.h5_0") == (tmp_path / "restart.h5_0").read_bytes()
        with tree.hdf5("restart.h5") as merged:
            assert list(merged["BORG_model"]) == []
            assert merged["scalars/ARES_version"][()].tolist() == [b"2.1"]
            assert merged["random_generator/generator_0/state"][()].tolist() == [0, 1, 2, 3]
        described = json.loads(tree.read("restart.h5.json"))
        assert described["parts"] == [f"restart.h5_{rank}" for rank in range(ranks)]
        datasets = described["datasets"]
        assert datasets["/scalars/s_field"]["rule"].startswith("joined along axis 0")
        assert datasets["/scalars/startN0"]["rule"] == "from rank 0"
        assert ("differs_by_rank" in datasets["/scalars/startN0"]) == (ranks > 1)
        assert "differs_by_rank" not in datasets["/scalars/powerspectrum"]
        assert tree.problems() == []


def test_borg_output_joins_particles_and_keeps_the_whole_velocity_field(tmp_path):
    whole = {
        "final_density": counting((4, 4, 4)),
        "u_pos": counting((7, 3)),
        "v_field": counting((3, 4, 4, 4)),
    }
    for rank, rows in enumerate([slice(0, 5), slice(5, 7)]):
        with h5py.File(tmp_path / f"output_0001.h5_{rank}", "w") as file:
            file["scalars/N0"] = file["scalars/N1"] = [4]
            file["final_density"] = whole["final_density"][2 * rank :][:2]
            file["u_pos"] = whole["u_pos"][rows]
            if rank == 0:
                file["v_field"] = whole["v_field"]
    with reading(tmp_path) as tree:
        assert_merged(tree, "output_0001.h5", whole)


def test_dedalus_3_equals_what_dedalus_gathered(tmp_path):
    merged, gathered = tmp_path / "merged.h5", DEDALUS / "whole.h5"
    with reading(DEDALUS / "parts") as tree, h5py.File(gathered) as whole:
        assert tree.names("snap")[3:6] == ["snap_s1.h5", "snap_s1.h5.d", "snap_s1.h5.json"]
        merged.write_bytes(tree.read("snap/snap_s1.h5"))
        assert tree.read("snap/snap_s1/snap_s1.h5") == merged.read_bytes()
        tasks = {f"tasks/{name}": task[()] for name, task in whole["tasks"].items()}
        assert len(tasks) == 5
        assert_merged(tree, "snap/snap_s1.h5", tasks)
        with h5py.File(merged) as file:
            for path in tasks:
                assert sorted(file[path].attrs) == sorted(whole[path].attrs)
                for ours, theirs in zip(file[path].dims, whole[path].dims, strict=True):
                    assert ours.label == theirs.label
                    assert [s.name for s in ours.values()] == [s.name for s in theirs.values()]
        assert tree.problems() == []
    command = [need_program("h5diff"), "-c", "--exclude-path", "/scales/wall_time"]
    with h5py.File(gathered) as whole:  # each scale lists its users, in any order
        command += [
            word for n in whole["scales"] for word in ("--exclude-attribute", f"/scales/{n}")
        ]
    result = subprocess.run([*command, merged, gathered], capture_output=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, b"")


def test_dedalus_3_without_its_joint_file_has_the_tasks(tmp_path):
    shutil.copytree(DEDALUS / "parts/snap/snap_s1", tmp_path / "snap_s1")
    with reading(tmp_path / "snap_s1") as tree, h5py.File(DEDALUS / "whole.h5") as whole:
        assert_merged(tree, "snap_s1.h5", {"tasks/wind": whole["tasks/wind"][()]})
        [warning] = tree.problems()
        assert "warning" in warning and "only the tasks" in warning


def test_dedalus_2(tmp_path):
    whole = counting((3, 4, 5))
    write_dedalus2(tmp_path, whole, [((0, 0), (4, 3)), ((0, 3), (4, 2)), ((0, 0), (4, 0))])
    h5py.File(tmp_path / "snap_s1.h5", "w").close()  # an old merge
    with reading(tmp_path) as tree:
        assert_merged(tree, "snap_s1.h5", {"tasks/u": whole})
        with tree.hdf5("snap_s1.h5") as merged:
            assert sorted(merged.attrs) == ["handler_name", "set_number", "writes"]
            assert not {"start", "count", "global_shape"} & set(merged["tasks/u"].attrs)
            assert merged["tasks/u"].dims[0]["sim_time"][()].tolist() == [0, 0.5, 1]
        assert tree.problems() == []


def test_pynbody_gets_the_same_particles_from_the_merge_as_from_the_parts(tmp_path):
    import pynbody

    (parts := tmp_path / "snapdir_010").mkdir()
    whole = write_gadget(parts, [(3, 5), (0, 4), (6, 1)])
    with reading(tmp_path) as tree:
        assert_merged(tree, "snapdir_010/snap_010.hdf5", whole)
        (tmp_path / "merged.hdf5").write_bytes(tree.read("snapdir_010/snap_010.hdf5"))
    with h5py.File(tmp_path / "merged.hdf5") as merged:
        header = merged["Header"].attrs
        expected = np.array([9, 10, 0, 0, 0, 0], "i4")
        np.testing.assert_array_equal(header["NumPart_ThisFile"], expected, strict=True)
        assert header["NumFilesPerSnapshot"] == 1
    with pytest.warns():  # that the file has no units
        ours, theirs = pynbody.load(tmp_path / "merged.hdf5"), pynbody.load(parts / "snap_010")
        assert (len(ours.gas), len(ours.dm)) == (9, 10)
        for key in ("pos", "vel", "iord", "mass"):
            np.testing.assert_array_equal(ours[key], theirs[key])


def test_gadget_count_gets_a_wider_type_when_it_needs_one(tmp_path):
    rows = 2**31 - 1
    for number in range(3):
        with h5py.File(tmp_path / f"snap.{number}.hdf5", "w") as file:
            header = file.create_group("Header").attrs
            header["NumPart_ThisFile"] = np.array([0, rows], "i4")
            header["NumPart_Total"] = np.array([0, 3 * rows % 2**32], "u4")
            header.update(NumPart_Total_HighWord=np.array([0, 1], "u4"), NumFilesPerSnapshot=3)
            file.create_dataset("PartType1/Flag", (rows,), "u1", chunks=(2**20,))[-1] = number + 1
    with reading(tmp_path) as tree:
        with vfs.open(tmp_path).open("snap.hdf5") as stream, h5py.File(stream) as merged:
            assert merged["Header"].attrs["NumPart_ThisFile"].tolist() == [0, 3 * rows]
            assert merged["PartType1/Flag"][2 * rows - 1] == 2
        assert tree.problems() == []


def test_swift_cell_index_selects_the_same_particles(tmp_path):
    whole = write_gadget(tmp_path, [(3, 5), (0, 4), (6, 1)], swift=True)
    h5py.File(tmp_path / "snap_010.hdf5", "w").close()  # as SWIFT's own virtual file

    def ids_in_cell(file, cell, kind):
        start = file[f"Cells/OffsetsInFile/{kind}"][cell]
        return file[f"{kind}/ParticleIDs"][start:][: file[f"Cells/Counts/{kind}"][cell]].tolist()

    with reading(tmp_path) as tree, tree.hdf5("snap_010.hdf5") as merged:
        assert_merged(tree, "snap_010.hdf5", whole | {"Cells/Files/PartType0": np.zeros(6, "i4")})
        assert merged.get("GasParticles", getlink=True).path == "/PartType0"
        assert tree.tree.resolve("snap_010.hdf5.d/GasParticles", follow=False).target == "PartType0"
        assert merged["PartType1"].attrs["NumberOfParticles"].tolist() == [10]
        assert merged["Header"].attrs["NumFilesPerSnapshot"].tolist() == [1]
        for cell in range(6):
            with h5py.File(tmp_path / f"snap_010.{2 - cell // 2}.hdf5") as part:
                for kind in ("PartType0", "PartType1"):
                    assert ids_in_cell(merged, cell, kind) == ids_in_cell(part, cell, kind)
        assert tree.problems() == []


@pytest.mark.parametrize("counts", [(3, 2), (2, 2), (0, 2)])
def test_swift_catalogue_has_the_haloes_of_every_rank(tmp_path, counts):
    ids = counting((sum(counts),), "i8", 1)
    for rank, own in enumerate(np.split(ids, counts[:1])):
        with h5py.File(tmp_path / f"fof_0001.{rank}.hdf5", "w") as file:
            header = file.create_group("Header").attrs
            header.update(NumFilesPerSnapshot=[2], ThisFile=[rank], NumPart_ThisFile=[0] * 7)
            header.update(NumGroups_ThisFile=[len(own)], NumGroups_Total=[len(ids)])
            file["Groups/GroupIDs"] = own
    with reading(tmp_path) as tree, tree.hdf5("fof_0001.hdf5") as merged:
        np.testing.assert_array_equal(merged["Groups/GroupIDs"], ids)
        assert merged["Header"].attrs["NumGroups_ThisFile"] == len(ids)


def test_cholla_fields_with_faces(tmp_path):
    whole = write_cholla(tmp_path, [(0, 2, 5), (0, 3, 4), (0, 1, 3, 6)])
    with h5py.File(tmp_path / "3.h5.6", "r+") as later:  # the last block of x from 0 to 2
        later["magnetic_x"][2, 0, 0] = whole["magnetic_x"][2, 3, 3] = -1
    with reading(tmp_path) as tree:
        assert_merged(tree, "3.h5", whole)
        with tree.hdf5("3.h5") as merged:
            assert sorted(merged.attrs) == ["dims", "n_step", "nprocs", "t"]
            assert merged.attrs["dims"].dtype == ">i4"
        assert tree.problems() == []


def test_cholla_particles_are_joined(tmp_path):
    write_cholla(tmp_path, [(0, 2, 5), (0, 4), (0, 6)], name="3_particles.h5")
    for rank, ids in enumerate([[5, 6, 7], [1]]):
        set_attribute(tmp_path / f"3_particles.h5.{rank}", "/", "n_particles_local", [len(ids)])
        with h5py.File(tmp_path / f"3_particles.h5.{rank}", "r+") as file:
            file["particle_IDs"] = ids
    with reading(tmp_path) as tree:
        assert_merged(tree, "3_particles.h5", {"particle_IDs": np.array([5, 6, 7, 1])})
        assert tree.problems() == []


def test_cholla_rotated_projections_are_summed_where_they_overlap(tmp_path):
    write_cholla(tmp_path, [(0, 2, 5), (0, 4), (0, 6)], name="3_rot_proj.h5")
    whole = np.zeros((6, 4))
    for rank, (x, x_end, z, z_end) in enumerate([(0, 4, 1, 3), (2, 6, 0, 3)]):
        with h5py.File(tmp_path / f"3_rot_proj.h5.{rank}", "r+") as file:
            file.clear()
            file.attrs.update(nxr=[6], nzr=[4], nx_min=x, nx_max=x_end, nz_min=z, nz_max=z_end)
            file["d_xzr"] = counting((x_end - x, z_end - z), start=100 * rank)
            whole[x:x_end, z:z_end] += file["d_xzr"]
    with reading(tmp_path) as tree:
        assert_merged(tree, "3_rot_proj.h5", {"d_xzr": whole})
        assert tree.problems() == []


@pytest.mark.parametrize(
    ("pattern", "name_of", "first", "merged"),
    [
        ("out.h5_{}", "out.h5_{}", 0, "out.h5"),
        ("out.{}.h5", "out.{:04}.h5", 0, "out.h5"),
        ("data/*_rank{1}.h5", "a+b_rank{}.h5", 1, "a+b_rank.h5"),
    ],
)
def test_parts_and_split_options(tmp_path, pattern, name_of, first, merged):
    whole = {"fields/u": counting((3, 11)), "ids": counting((11,), "i2")}
    for rank in range(11):
        with h5py.File(tmp_path / name_of.format(first + rank), "w") as file:
            file.update({path: values[..., rank : rank + 1] for path, values in whole.items()})
            file["rank"] = rank
    with reading(tmp_path, parts=pattern, split=["fields/*:1", "/ids:-1", "rank:first"]) as tree:
        assert_merged(tree, merged, whole | {"rank": np.int64(0)})
        assert json.loads(tree.read(f"{merged}.json"))["datasets"]["/rank"]["differs_by_rank"]
        assert tree.problems() == []
    with reading(tmp_path) as tree:
        assert merged not in tree.names()
        assert f"{name_of.format(1)}.d" in tree.names()


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2), (7,)])
def test_series_of_whole_snapshots_is_no_set(tmp_path, numbers):
    for number in numbers:
        write_gadget(tmp_path, [(4 + number, 2)])
        (tmp_path / "snap_010.0.hdf5").rename(tmp_path / f"snap.{number}.hdf5")
    with reading(tmp_path) as tree:
        wanted = [f"snap.{number}.hdf5{end}" for number in numbers for end in ("", ".d")]
        assert tree.names()[3:] == wanted and tree.problems() == []


def test_inventories_are_kept_for_each_set_until_a_part_changes(tmp_path, monkeypatch):
    def run(self, file, job, *args):
        if job.__name__ == "run_tracked":
            indexed.append(file.name)
        return real(self, file, job, *args)

    real, input = Storage.run, tmp_path / "sim"
    monkeypatch.setattr(Storage, "run", run)
    input.mkdir()
    write_ares(input, 3)
    write_cholla(input, [(0, 2, 5), (0, 4), (0, 6)])
    set_attribute(input / "3.h5.0", "/", "odd", np.array([np.nan, 1], np.longdouble))
    counts, merged = [], []
    for visit in range(3):
        if visit == 2:
            set_attribute(input / "restart.h5_1", "scalars", "more", 1)
        indexed = []
        with reading(input, no_cache=False, cache_dir=str(tmp_path / "cache")) as tree:
            merged.append([tree.read(name) for name in ("restart.h5", "3.h5", "3.h5.json")])
        counts.append(len(indexed))
    assert counts == [5, 0, 1] and merged[0] == merged[1]


@pytest.mark.parametrize("option", [{"parts": "out.h5"}, {"split": "u"}, {"split": "u:x"}])
def test_mistyped_options_are_refused(tmp_path, option):
    write_ares(tmp_path, 2)
    with pytest.raises(UsageError, match=r"^--(parts|split) "), reading(tmp_path, **option):
        pass
