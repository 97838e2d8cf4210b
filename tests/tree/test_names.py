"""What is listed, what a name means, and what it costs."""

import os
import re
import subprocess

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.support.mounts import need_program
from tests.support.runs import TEXT, Key, Source, expected, expected_whole, write_file, write_run
from tests.support.trees import reading
from vfs.arrays.dataset import Dataset
from vfs.base.errors import InputError
from vfs.formats import content
from vfs.storage.storage import Storage
from vfs.tree.nodes import File

TRAINS = range(9998, 10003)
MOTOR = Source(
    "A/MOTOR",
    [Key("x.value"), Key("x.timestamp", "u8"), Key("state.value", TEXT)],
    run_values={"classId.value": "Motor"},
)
CAMERA = Source(
    "A/CAM:out",
    [Key("image.data", "u2", (2, 3, 4)), Key("image.cell", "u2"), Key("head.id", "i4")],
    counts={9999: 0, 10000: 3},
    group_counts={"head": {10001: 0}},
    legacy="OLD/CAM:out",
)
ALIASES = ["x=A/MOTOR/x", "motor=A/MOTOR", "cam=OLD/CAM:out/image.data"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    write_run(directory, [MOTOR, CAMERA], TRAINS, trains_per_file=2)
    return directory


@pytest.fixture(scope="module")
def tree(run):
    with reading(run, alias=ALIASES) as tree:
        yield tree


def test_each_word_lists_its_own_views(tree):
    def of_images(words):
        return [name for name in tree.names(f".as/{words}/A/CAM:out") if "image.data" in name]

    assert of_images("trains") == of_images("by-train") == ["image.data"]
    assert of_images("frames") == ["image.data.frames", "image.data.frames.csv"]
    endings = ["csv", "f32.tif", "json", "npy", "trains.txt", "tsv"]
    assert of_images("whole,npy,f32.tif") == [f"image.data.{ending}" for ending in endings]
    assert tree.names("A") == ["CAM:out", "MOTOR"]
    assert tree.names(".as/whole/OLD") == [f"CAM:out{e}" for e in ("", ".csv", ".json", ".tsv")]
    assert {"A", "alias", "by-train", "alias.csv"} & {*tree.names()} == {"A", "alias"}
    assert {"A", "alias", "by-train"} & {*tree.names(".as/by-train")} == {"by-train"}
    assert tree.names("A/CAM:out/image.data") == ["9998.tif", "10000.tif", "10001.tif", "10002.tif"]


@pytest.mark.parametrize("words", ["trains", "whole", "frames,edf", "by-train,shape.txt"])
def test_every_path_opens_under_every_view(tree, words):
    top = ".as/trains,whole,frames,by-train,auto,f32.npy"
    for path in tree.walk(top):
        elsewhere = f".as/{words}{path.removeprefix(top)}"
        if isinstance(tree.tree.resolve(path), File):
            assert tree.read(elsewhere) == tree.read(path)
        else:
            assert tree.exists(elsewhere)


@pytest.mark.parametrize("ending", [".npy", ".csv", ".json", ".trains.txt", "/9999.txt"])
def test_a_control_key_opens_without_value(tree, ending):
    assert tree.read(f"A/MOTOR/x{ending}") == tree.read(f"A/MOTOR/x.value{ending}")
    assert tree.read(f"alias/x{ending}") == tree.read(f"A/MOTOR/x.value{ending}")


def test_so_it_does_by_train(tree):
    assert_array_equal(tree.npy("by-train/9999/A/MOTOR/x.npy"), expected(MOTOR, "x.value", 9999))


def test_links_take_extensions(tree):
    assert tree.link("OLD/CAM:out.csv") == "../A/CAM:out.csv"
    assert tree.link("alias/motor.json") == "../A/MOTOR.json"
    assert tree.link("alias/cam.frames") == "../A/CAM:out/image.data.frames"
    assert tree.exists("by-train/10000/OLD/CAM:out/image.data.tif")


@pytest.mark.parametrize(
    "path",
    [
        *(
            f"A/CAM:out/image.data.frames/{n}.tif"
            for n in ("00000000", "00000013", "1", "-0000001")
        ),
        *(f"A/CAM:out/image.data/{n}" for n in ("9999", "10000/0007.tif", "10000/0000.tif")),
        *("A/CAM:out/image.data.edf", "A/CAM:out/image.cell.frames", "A/CAM:out/image.cell/9998"),
        *("A/MOTOR/x.tif", "A/MOTOR.npy", "A.csv", "alias/x.tif", "alias/motor.npy", "alias/.csv"),
        *("by-train/9997", "by-train/09998", f"by-train/{2**64}", "by-train/10003"),
        "by-train/9999/A/CAM:out/image.data.npy",
    ],
)
def test_what_is_not_there(tree, path):
    assert not tree.exists(path)


def test_a_table_has_nan_where_a_key_lacks_a_train(tmp_path):
    keys = [Key("a.n", "u8"), Key("b.s", TEXT), Key("c.several", "u1"), Key("d.never")]
    counts = {"a": {2: 0, 4: 0}, "b": {1: 0, 4: 0}, "c": 2, "d": 0}
    source = Source("S:out", keys, group_counts=counts)
    write_run(tmp_path, [source], [1, 2, 3, 4])
    with h5py.File(next(tmp_path.iterdir()), "r+") as file:
        file["INSTRUMENT/S:out/a/n"][:] = [2**64 - 1, 7]
        file["INSTRUMENT/S:out/b/s"][:] = ["=1,2", "ON"]
    with reading(tmp_path) as tree:
        assert tree.text("S:out.csv").splitlines() == [
            "trainId,a.n,b.s,d.never",
            "1,18446744073709551615,NaN,NaN",
            '2,NaN,"\'=1,2",NaN',
            "3,7,ON,NaN",
        ]
        assert tree.text("S:out/d.never.csv") == "trainId,value\n"
        assert tree.text("S:out/d.never.trains.txt") == ""


def test_a_table_of_many_blocks_in_little_memory(tmp_path):
    trains = range(1, 40_001)
    source = Source("S:out", [Key("a.n", "u4"), Key("b.n", "u4")])
    path = write_file(tmp_path / "RAW-R0001-DA01-S00000.h5", [source], [1])
    with h5py.File(path, "r+") as file:
        replaced = {"INDEX/trainId": trains, "INDEX/flag": [1] * len(trains)}
        for group, step in (("a", 2), ("b", 3)):
            count = (np.array(trains) % step == 0).astype(int)
            replaced[f"INDEX/S:out/{group}/count"] = count
            replaced[f"INDEX/S:out/{group}/first"] = np.cumsum(count) - count
            replaced[f"INSTRUMENT/S:out/{group}/n"] = [t * step for t in trains if t % step == 0]
        for name, values in replaced.items():
            del file[name]
            file[name] = values
    rows = [
        f"{t},{'NaN' if t % 2 else t * 2},{'NaN' if t % 3 else t * 3}"
        for t in trains
        if not (t % 2 and t % 3)
    ]
    with reading(tmp_path, memory="1M") as tree:
        assert tree.text("S:out.csv").splitlines()[1:] == rows


@settings(max_examples=15)
@given(
    st.dictionaries(st.integers(0, 19).flatmap(lambda n: st.sampled_from([10**n, 10**n + 1])),
                    st.integers(0, 3), min_size=1, max_size=6),
    st.integers(0, 60),
)  # fmt: skip
def test_train_ids_of_any_width_at_any_offset(tmp_path_factory, counts, offset):
    directory = tmp_path_factory.mktemp("run")
    write_run(directory, [Source("S:out", [Key("a.n")], counts)], sorted(counts))
    lines = "".join(f"{train}\n" * counts[train] for train in sorted(counts)).encode()
    with reading(directory) as tree:
        content = tree.tree.resolve("S:out/a.n.trains.txt").content()
        assert (content.nbytes, content.read_bytes(offset)) == (len(lines), lines[offset:])


def test_real_names_win_and_ours_get_second_names(tmp_path):
    names = ["a", "a.csv", "a.shape", "a.trains", "RUN", "deep"]
    source = Source("S/T", [Key(name, path=name) for name in names], run_values={"id.value": 5})
    others = [Source(name, [Key("v.value")]) for name in ("S/T/deep", "S/T.csv", "by-train")]
    write_run(tmp_path, [source], [1, 2])
    write_run(tmp_path, others, [1, 2], aggregator="DA02")
    with h5py.File(tmp_path / "RAW-R0001-DA01-S00000.h5", "r+") as file:
        file["CONTROL/S/T/a.shape"][:] = [8, 9]
    with reading(tmp_path, alias=["a=S/T/a", "t=S/T"], list="trains,whole,by-train") as tree:
        paths = list(tree.walk())
        assert len(paths) == len(set(paths))
        assert {"S/T/a.csv~2", "S/T/a.trains.txt~2", "S/T.csv~2", "by-train~2/1"} <= set(paths)
        assert tree.names("S/T/a.csv") == tree.names("S/T/RUN") == ["1.txt", "2.txt"]
        assert tree.text("S/T/RUN~2/id.txt") == "5\n"
        assert_array_equal(tree.npy("S/T/deep~2/1.npy"), expected(source, "deep", 1))
        assert list(map(float, tree.text("S/T/a.shape.txt").split())) == [8, 9]
        assert tree.text("S/T/a.shape.txt~2") == "2\n"
        assert float(tree.text("by-train~2/2/S/T/a.shape.txt")) == 9
        assert tree.text("by-train~2/2/S/T/a.shape.txt~2") == "1\n"
        assert tree.link("alias/a.csv") == "../S/T/a.csv~2"
        assert tree.link("alias/t.csv") == "../S/T.csv~2"


def test_names_that_no_directory_could_hold(tmp_path):
    long = "k" * 300
    write_run(tmp_path, [Source("S/..", [Key(f"{long}.value")])], [1])
    with reading(tmp_path) as tree:
        (name,) = tree.names("S/%2E%2E")
        assert re.fullmatch("k{200}~[0-9a-f]{16}", name)
        assert tree.text(f"S/%2E%2E/{name}.trains.txt") == "1\n"
        assert tree.text("S/%2E%2E.csv").startswith(f"trainId,{name}\n1,")


def test_a_key_that_changes_shape_is_an_error_whole_and_readable_by_train(tmp_path):
    for sequence, width in enumerate([4, 5]):
        source = Source("S:out", [Key("a.image", "u2", (3, width)), Key("a.n")])
        write_file(tmp_path / f"RAW-R0001-DA01-S0000{sequence}.h5", [source], [sequence + 1])
    with reading(tmp_path, list="whole,frames") as tree:
        assert {"a.image.tif", "a.image.frames"} <= set(tree.names("S:out"))
        for ending in (".tif", ".csv", ".frames/00000001.tif", ".trains.txt"):
            with pytest.raises(InputError, match="can only be read by train"):
                tree.read(f"S:out/a.image{ending}")
        assert_array_equal(tree.npy("S:out/a.image/2/0001.npy"), expected(source, "a.image", 2)[0])
        assert_array_equal(tree.npy("S:out/a.n.npy"), expected_whole(source, "a.n", [1, 2]))
        assert "A European XFEL run" in tree.text("README.txt")


def test_listing_reads_no_values_and_a_table_is_made_once(run, monkeypatch):
    monkeypatch.setattr(content, "_KEPT_BYTES", 0)  # or these tiny texts would skip the cache
    reads = []
    read_into = Dataset.read_into
    monkeypatch.setattr(Dataset, "read_into", lambda *args: reads.append(read_into(*args)))
    with reading(run, list="trains,whole,frames,by-train", alias=ALIASES) as tree:
        for path in tree.walk():
            if isinstance(node := tree.tree.resolve(path), File):
                node.listed_size()
        assert not reads
        tables = ["A/MOTOR.csv", "A/MOTOR/x.tsv", "alias.csv", "A/MOTOR/state.txt"]
        first = list(map(tree.read, tables))
        needed = len(reads)
        assert list(map(tree.read, tables)) == first
        assert len(reads) - needed < needed


def test_the_readme_opens_few_files_of_a_long_run(tmp_path, monkeypatch):
    write_run(tmp_path, [MOTOR, CAMERA], range(1, 21), trains_per_file=1)
    opened = set()
    run_job = Storage.run

    def spy(storage, file, *arguments):
        opened.add(file)
        return run_job(storage, file, *arguments)

    with reading(tmp_path) as tree:
        monkeypatch.setattr(Storage, "run", spy)
        paths = [word for word in tree.text("README.txt").split() if word.startswith("A/")]
        assert len(opened) == 4
        assert {"A/MOTOR.csv", "A/CAM:out/image.data.frames/00000001.tif"} < set(paths)
        assert all(map(tree.exists, paths))


def test_millions_of_frames_are_listed_lazily(tmp_path):
    source = Source("S:out", [Key("a.image", "u2", (2, 8, 8))])
    with h5py.File(write_run(tmp_path, [source], [1, 2])[0], "r+") as file:
        del file["INSTRUMENT/S:out/a/image"]
        images = file.create_dataset(
            "INSTRUMENT/S:out/a/image", (10**9, 2, 8, 8), "u2", chunks=(1, 2, 8, 8)
        )
        images[600_000_000, 1] = 77
        file["INDEX/S:out/a/first"][:] = [0, 5 * 10**8]
        file["INDEX/S:out/a/count"][:] = 5 * 10**8
    with reading(tmp_path) as tree:
        names = tree.tree.resolve("S:out/a.image.frames").names()
        assert (len(names), names[0], names[-1]) == (2 * 10**9, "00000001.tif", "2000000000.tif")
        assert (tree.npy("S:out/a.image.frames/1200000002.npy") == 77).all()
        assert b"trainId = 2 ;" in tree.read("S:out/a.image.frames/1200000002.edf")
        assert tree.tree.resolve("S:out/a.image.trains.txt").size() == 2 * 10**9


@pytest.mark.parametrize("lists", ["trains", "whole", "trains,whole,frames,by-train"])
def test_copies_of_a_mount_equal_it(run, mount, tmp_path, lists):
    need_program("rsync")
    top = mount(run, "--list", lists, *(f"--alias={alias}" for alias in ALIASES)).path
    script = """
        trap 'chmod -R u+w .' EXIT
        mkdir tar && tar -C "$0" -cf - . | tar -C tar -xf -
        rsync -a "$0/" rsync
        cp -r "$0" cp
        for copy in tar rsync cp; do diff -r -x browse "$0" $copy; done
        rsync -ai "$0/" rsync
    """
    command = ["bash", "-eo", "pipefail", "-c", script, top]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    newest = max(file.stat().st_mtime_ns for file in run.iterdir())
    assert (top / "A/MOTOR/x.csv").stat().st_mtime_ns == newest
    assert os.readlink(tmp_path / "cp/alias/motor") == "../A/MOTOR"
