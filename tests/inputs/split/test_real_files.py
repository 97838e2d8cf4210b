"""Files that the simulation codes themselves wrote. data/README.md says what each must give."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.splits import set_attribute
from tests.support.trees import reading

DATA = Path(__file__).parent / "data"


def contents(file):
    """Each dataset by its path, and each attribute by PATH@NAME, but for references."""
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[()]
        names = set(item.attrs) - {"DIMENSION_LIST", "REFERENCE_LIST"}
        found.update({f"{name}@{key}": item.attrs[key] for key in names})

    visit("", file)
    file.visititems(visit)
    return found


def read(path):
    with h5py.File(path) as file:
        return contents(file)


def assert_holds(tree, name, expected, but=(), compare=np.testing.assert_array_equal):
    with tree.hdf5(name) as merged:
        found = contents(merged)
    assert sorted(found.keys() - but) == sorted(expected.keys() - but)
    for key in expected.keys() - but:
        compare(found[key], expected[key], err_msg=key, strict=True)


def rows_in_order(parts):
    each = [read(part) for part in parts]
    paths = {key for part in each for key in part if "@" not in key}
    return {p: np.concatenate([part[p] for part in each if p in part]) for p in paths}


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("gadget4/snapdir_001", "snapshot_001"),
        ("arepo/snapdir_001", "snap_001"),
        ("gadget4/groups_001", "subhalo_desc_001"),
        ("gadget4/groups_002", "subhalo_prog_002"),
    ],
)
def test_rows_are_joined_in_order(directory, name):
    expected = rows_in_order(sorted((DATA / directory).glob(f"{name}.*")))
    with reading(DATA / directory) as tree, tree.hdf5(f"{name}.hdf5") as merged:
        for path, values in expected.items():
            np.testing.assert_array_equal(merged[path], values, strict=True)
        header = merged["Header"].attrs
        [here] = [key for key in header if key.endswith("_ThisFile")]
        np.testing.assert_array_equal(header[here], header[here.replace("ThisFile", "Total")])
        assert expected and tree.checked() == []


@pytest.mark.parametrize("number", ["000", "001", "002"])
def test_halo_catalogue(number):
    name = f"fof_subhalo_tab_{number}.hdf5"
    with reading(DATA / f"gadget4/groups_{number}") as tree:
        expected = read(DATA / "gadget4/expected" / name)
        with tree.hdf5(name) as merged:
            settings = [key for key in contents(merged) if key.startswith(("Config", "Parameters"))]
        assert_holds(tree, name, expected, but=settings)
        assert {name, f"{name}.d", name.replace(".", ".1.")} <= set(tree.names())
        assert tree.problems() == []


def test_catalogue_with_the_counters_of_arepo_and_a_wrong_total(tmp_path):
    for part in (DATA / "gadget4/groups_002").glob("fof*"):
        with h5py.File(shutil.copy(part, tmp_path), "r+") as file:
            header = file["Header"].attrs
            for end in ("ThisFile", "Total"):
                header[f"Nsubgroups_{end}"] = np.int32(header.pop(f"Nsubhalos_{end}"))
    with reading(tmp_path) as tree, tree.hdf5("fof_subhalo_tab_002.hdf5") as merged:
        assert (
            merged["Header"].attrs["Nsubgroups_ThisFile"] == len(merged["Subhalo/SubhaloCM"]) == 12
        )
    for part in tmp_path.iterdir():
        set_attribute(part, "Header", "Ngroups_Total", 12)
    with reading(tmp_path) as tree:
        assert "Ngroups_Total is 12, but the parts have 11 rows" in tree.problems()[0]


def test_catalogue_by_split_needs_rules_for_its_counters(tmp_path):
    directory = shutil.copytree(DATA / "gadget4/groups_002", tmp_path / "groups")
    options = {"parts": "fof_subhalo_tab_002.{}.hdf5", "split": ["Group:0", "Subhalo:0"]}
    with reading(directory, **options) as tree:
        [problem] = tree.problems()
        assert "--split Header@Nsubhalos_ThisFile:sum" in problem
    options["split"].append("Header@*_ThisFile:sum")
    with reading(directory, **options) as tree, tree.hdf5("fof_subhalo_tab_002.hdf5") as merged:
        assert (
            len(merged["Subhalo/SubhaloLen"]) == merged["Header"].attrs["Nsubhalos_ThisFile"] == 12
        )
        [empty] = tree.problems()
        assert "002.1.hdf5: warning: it lacks /Group/" in empty and "no rows" in empty
    with h5py.File(directory / "fof_subhalo_tab_002.2.hdf5", "r+") as file:
        del file["Group/GroupLen"]
    with reading(directory, **options) as tree:
        [problem] = tree.problems()
        assert "002.2.hdf5: /Group/GroupLen is missing, though this part has rows of" in problem


@pytest.mark.parametrize("folder", ["swift", "swift-type-off"])
def test_swift_equals_its_own_virtual_file(folder):
    with reading(DATA / folder) as tree:
        expected = read(DATA / folder / "snap_0001/snap_0001.hdf5")
        its_own = ["Header@Virtual", "Header@SnapshotDate"]  # it is written a moment later
        assert_holds(tree, "snap_0001/snap_0001.hdf5", expected, but=its_own)
        assert tree.problems() == []


@pytest.mark.parametrize("kind", ["", "_slice", "_proj"])
def test_cholla_equals_the_run_on_one_rank(kind):
    def nearly(found, expected, **keywords):  # a sum depends on its order
        np.testing.assert_allclose(found, expected, rtol=1e-14, **keywords)

    compare = nearly if kind == "_proj" else np.testing.assert_array_equal
    with reading(DATA / "cholla") as tree:
        expected = read(DATA / f"cholla/expected/one_rank{kind}.h5")
        assert_holds(tree, f"2{kind}.h5", expected, ["@dims_local", "@offset"], compare)
        assert tree.problems() == []


def test_dedalus_sets_of_a_restarted_job():
    sets = [read(DATA / f"dedalus3-restarted/snap/snap_s{n}.h5") for n in (1, 2, 3, 4)]
    with reading(DATA / "dedalus3-restarted") as tree, tree.hdf5("snap/snap.h5") as merged:
        for path in ("tasks/u", "scales/iteration", "scales/wall_time"):
            kept = [each[path][:rows] for each, rows in zip(sets, (4, 1, 4, 2), strict=True)]
            np.testing.assert_array_equal(merged[path], np.concatenate(kept), strict=True)
        assert merged["tasks/u"].dims[0]["sim_time"][()].tolist() == [n / 8 for n in range(11)]
        assert merged["scales/write_number"][()].tolist() == list(range(1, 12))
        assert dict(merged.attrs) == {"handler_name": "snap", "writes": 11}
        assert [row["dropped"] for row in tree.json("snap/snap.h5.json")["rows"]] == [0, 2, 0, 0]
        assert tree.checked(deep=True) == []


def test_dedalus_set_that_is_missing_or_gathered(tmp_path):
    directory = shutil.copytree(DATA / "dedalus3-restarted/snap", tmp_path / "snap")
    with reading(directory) as tree:
        gathered = {number: tree.read(f"snap_s{number}.h5") for number in (1, 2, 4)}
    shutil.rmtree(directory)
    directory.mkdir()
    for number, content in gathered.items():
        (directory / f"snap_s{number}.h5").write_bytes(content)
    with reading(directory) as tree:
        assert (8 * tree.array("snap.h5.d/scales/sim_time")).tolist() == [*range(7), 9, 10]
        [warning] = tree.problems()
        assert "snap_s3.h5: warning: set 3 is missing; snap.h5" in warning


def test_dedalus_job_that_was_killed():
    whole = read(DATA / "dedalus3-restarted/snap/snap_s2.h5")
    in_time = [key for key, values in whole.items() if "@" not in key and len(values) == 3]
    expected = whole | {key: whole[key][:2] for key in in_time} | {"@writes": np.int64(2)}
    with reading(DATA / "dedalus3-killed") as tree:
        assert_holds(tree, "snap_s2.h5", expected)
        np.testing.assert_array_equal(tree.array("snap.h5.d/tasks/u"), expected["tasks/u"])
        [warning] = tree.problems()
        assert "snap_s2_p1.h5: warning" in warning and "snap_s2.h5 has the 2 that all" in warning


PYNBODY = """
import pynbody
snapshot = pynbody.load("snapdir_001/snapshot_001.hdf5")
print([len(halo) for halo in snapshot.halos(filename="groups_001/fof_subhalo_tab_001.hdf5")])
"""


@pytest.mark.slow
def test_pynbody_reads_haloes_through_a_mount_that_lists_parts(mount):
    mounted = mount(DATA / "gadget4", "--list", "parts")
    command = [sys.executable, "-W", "ignore", "-c", PYNBODY]
    printed = subprocess.check_output(command, cwd=mounted.path, timeout=120)
    sizes = read(DATA / "gadget4/expected/fof_subhalo_tab_001.hdf5")["Group/GroupLen"]
    assert json.loads(printed) == sizes.tolist()
    assert len(list(mounted.path.glob("snapdir_001/snapshot_001.*.hdf5"))) == 3
    assert not list(mounted.path.glob(".as/trains/snapdir_001/snapshot_001.*.hdf5"))
