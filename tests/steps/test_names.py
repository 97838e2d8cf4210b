"""Which names with steps open, what kind each gives, and what is said of the others."""

import io
import random

import fsspec
import h5py
import numpy as np
import pytest

import vfs
from tests.support.mounts import runfs
from tests.support.runs import TEXT, Key, Source, expected, expected_whole, write_file, write_run
from tests.support.splits import counting
from tests.support.trees import reading
from vfs.base.errors import InputError
from vfs.steps.registry import STEPS
from vfs.tree.names import ENDINGS
from vfs.tree.nodes import File
from vfs.tree.snapshot import NoSuchPath

TRAINS = range(10, 16)
CAMERA = Source(
    "A/CAM:out",
    [
        Key("image.data", "u2", (4, 5), units="adu"),
        Key("image.mask", "u1", (4, 5)),
        Key("x.y", "f4"),
    ],
    counts={11: 3, 12: 0, 14: 2},
)
MOTOR = Source("A/MOTOR", [Key("state.value", TEXT), Key("x.value"), Key("x@sum.value", "i2")])
DATA, CUBE = "A/CAM:out/image.data", "lone.h5.d/cube"
WHOLE = expected_whole(CAMERA, "image.data", TRAINS)


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("names")
    write_run(directory, [CAMERA, MOTOR], TRAINS, trains_per_file=3)
    with h5py.File(directory / "lone.h5", "w") as file:
        file["cube"], file["cube@1"] = counting((3, 4, 5)), counting((2, 2), "i4")
        file["deep"] = np.ones((1,) * 20)
        file.create_dataset("vast", (2, 2**20, 2**20), "f4", chunks=(1, 256, 256))
        file.create_dataset("endless", (2**57,), "u1", chunks=(2**16,))
    return directory


@pytest.fixture(scope="module")
def tree(input):
    with reading(input, alias=[f"cam={DATA}", "motor=A/MOTOR"]) as tree:
        yield tree


@pytest.mark.parametrize(
    ("name", "of_its_kind"),
    [
        (f"{DATA}@::2,1:", DATA),
        (f"{DATA}@masked/11", f"{DATA}/11"),
        (f"{DATA}/11@1:,:3", f"{DATA}/11"),
        (f"{DATA}/11/0002@::2", f"{DATA}/11/0002"),
        (f"{DATA}@max", f"{CUBE}@1"),
        (f"{DATA}/11@0", f"{CUBE}@1"),
        (f"{CUBE}@:,:,2", f"{CUBE}@1"),
    ],
)
def test_a_result_takes_the_endings_of_its_kind(tree, name, of_its_kind):
    def endings(stem):
        return [end for end in sorted(ENDINGS) if "cbf" not in end and tree.exists(stem + end)]

    assert endings(name) == endings(of_its_kind)
    for ending in {*endings(name)} - {"", ".frames"}:
        assert tree.read(name + ending), ending


def test_tables_and_descriptions(tree):
    rows = tree.text(f"{DATA}@1:,1:3,2@total.csv").splitlines()
    assert rows == ["trainId,entry,value"] + [
        f"{train},{entry},{values[1:3, 2].sum()}"
        for train in TRAINS
        for entry, values in enumerate(expected(CAMERA, "image.data", train)[1:], 1)
    ]
    assert tree.text(f"{DATA}@-1.frames.csv").split()[1:3] == ["1,10,0", "2,11,2"]
    key, mean = tree.json(f"{DATA}@1,::2.json"), tree.json(f"{DATA}@mean.json")
    wanted = {"entry_shape": [2, 5], "entries": 2, "first_train": 11, "steps": "@1,::2"}
    assert wanted.items() <= key.items()
    assert {"shape": [4, 5], "dtype": "float32", "units": "adu"}.items() <= mean.items()
    assert "entries" not in mean
    assert b"trainId = 14 ;" in tree.read(f"{DATA}@1.frames/00000002@masked.edf")


def test_an_alias_is_a_link_that_carries_the_steps(tree):
    assert tree.link("alias/cam@...,0@mean.txt") == f"../{DATA}@...,0@mean.txt"
    assert tree.trains("alias/cam@1") == [11, 14]
    assert tree.array("alias/motor/x@max") == expected_whole(MOTOR, "x.value", TRAINS).max()
    assert not any(map(tree.exists, ["alias/cam@mean", "alias/motor@mean.csv", "alias/cam@9,9"]))


def test_a_real_name_keeps_its_meaning(tree):
    assert tree.array(f"{CUBE}@1").tolist() == counting((2, 2), "i4").tolist()
    assert tree.array(f"{CUBE}@1@0").tolist() == counting((2, 2), "i4")[0].tolist()
    assert tree.array(f"{CUBE}@1,").tolist() == counting((3, 4, 5))[1].tolist()
    assert (
        tree.array("A/MOTOR/x@sum").tolist()
        == expected_whole(MOTOR, "x@sum.value", TRAINS).tolist()
    )


def test_every_ending_opens_under_scratch(see, input, tmp_path):
    tree = see(input, scratch=tmp_path)
    assert tree.exists(f"{DATA}@1.frames/00000001.cbf") and tree.exists(f"{DATA}@total.nc")
    assert tree.exists(f"{DATA}.frames/00000001.cbf")


@pytest.mark.parametrize(
    ("path", "said"),
    [
        (f"{DATA}@maen.tif", "@maen: no such step; did you mean @mean?"),
        (f"{DATA}@:,0@Average1.tif", "@Average1: no such step; did you mean @mean1?"),
        (f"{DATA}@.npy", "@: no such step; give an index"),
        (f"{DATA}@[0].npy", "leave out the brackets"),
        (f"{DATA}@0,,1.npy", "nothing is no index"),
        (f"{DATA}@1-3.npy", "1-3 is no index"),
        (f"{DATA}@0.5.npy", "0.5 is no index"),
        (f"{DATA}@::-1.npy", "the stride in ::-1 must be above 0"),
        (f"{DATA}@:,4/11.npy", "4 is out of range: axis 1 has length 4"),
        (f"{DATA}@0,0,0,0.npy", "it indexes 4 axes, and the shape is (entries, 4, 5)"),
        (f"{DATA}@...,0,....npy", "only once"),
        (f"{DATA}@None.npy", "first axis is its entries"),
        (f"{DATA}/11@3.npy", "3 is out of range: axis 0 has length 3"),
        (f"{DATA}@9@max.npy", "@max: axis 0 is empty"),
        (f"{DATA}@mean-1.npy", "axes are counted from 0"),
        (f"{DATA}.tif@mean.tif", "image.data.tif is a file; put the steps before its ending"),
        ("A/CAM:out@mean.tif", "CAM:out is no key or dataset"),
        (f"{DATA}/11@:,0.nc", "takes no .nc (it holds whole keys"),
        (f"{DATA}/@mean.tif", "with no slash"),
        (f"{DATA}@total2.npy", "@total2: this step takes no axis"),
        (f"{DATA}@mean@masked.npy", "put @masked first"),
        (f"{DATA}@mean.tiff", "no such ending as .tiff; did you mean .tif"),
        (f"{DATA}@mean", "float32 (4, 5), which needs an ending"),
        (f"{DATA}@total.frames", "uint64 (entries,), which takes no .frames"),
        ("alias/cam@sum3.npy", "there is no axis 3"),
        ("A/CAM:out/image.dta@mean.tif", "did you mean image.data@mean.tif?"),
        ("A/CAM:out/x.y@masked.npy", "the same group has no mask"),
        ("A/MOTOR/x@0:10:2.csv", "choose trains with @where"),
        ("A/MOTOR/x@-1.csv", "each has only one"),
        ("A/MOTOR/state@mean.txt", "it takes numbers, and the values are text"),
        ("lone.h5.d/vast@mean.npy", "over a quarter of --memory"),
        ("lone.h5.d/endless@total.npy", "too large for a file"),
        (f"{CUBE}{'@:' * 17}.npy", "up to 16 steps"),
        (f"{CUBE}{'@' * 5000}.npy", "up to 16 steps"),
        (f"{CUBE}@{'None,' * 30}.npy", "over 32 axes"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_wrong_step_is_absent_and_says_why(tree, path, said):
    with pytest.raises(NoSuchPath) as caught:
        tree.read(path)
    assert said in caught.value.hint()


def test_any_typed_name_opens_or_is_absent(tree):
    words = [*STEPS, *"@@@@::,,,0119-", "...", "None", "9" * 18, "9" * 30, " ", "\n", "٣", "."]
    stems = [DATA, f"{DATA}/11", f"{DATA}/11/0001", "alias/cam", "A/MOTOR/state", CUBE]
    rng, opened = random.Random(0), 0
    for _ in range(1500):
        chain = "@".join("".join(rng.choices(words, k=rng.choice([1, 1, 3]))) for _ in "ab")
        path = f"{rng.choice(stems)}@{chain}{rng.choice([*sorted(ENDINGS), '/11.txt'])}"
        try:
            node = tree.tree.resolve(path)
        except NoSuchPath as missing:
            assert rng.random() < 0.9 or missing.hint() or path.endswith("/11.txt"), path
            continue
        opened += 1
        if isinstance(node, File):
            assert len(node.content().read_bytes()) == node.size(), path
        else:
            assert all(map(node.lookup, node.names())), path
    assert opened > 30


def test_the_longest_chain(tree):
    assert tree.array("lone.h5.d/deep" + "@sum1" * 16).tolist() == [[[[1]]]]


def test_the_command_python_and_fsspec(input):
    wanted = np.concatenate([expected(CAMERA, "image.data", train)[::2] for train in TRAINS])
    path = f"{DATA}@::2@sum.npy"
    done = runfs("cat", input, path, f"{DATA}@sun.npy", text=False)
    assert np.load(io.BytesIO(done.stdout)).tolist() == wanted.sum(0).tolist()
    assert done.stderr.count(b"\n") == 1 and done.stderr.endswith(b"did you mean @sum?\n")
    with vfs.open(input) as tree:
        assert tree.array(f"{DATA}@::2").tolist() == wanted.tolist()
        assert tree.train_ids(f"{DATA}@1:").tolist() == [11, 11, 14]
        with pytest.raises(FileNotFoundError, match="did you mean @sum"):
            tree.array(f"{DATA}@sun")
    system = fsspec.filesystem("runfs", fo=input)
    assert system.cat(path) == done.stdout
    assert system.glob(f"{DATA}@1::1/*.tif") == [f"{DATA}@1::1/{n}.tif" for n in (11, 14)]
    with fsspec.open(f"runfs://{path.replace('::', ': :')}::{input}") as file:
        assert file.read() == done.stdout


def test_trains_that_cant_be_joined_stay_readable(see, tmp_path):
    sources = [
        Source("A/B:c", [Key("d.e", "i2", (width,)), Key("d.mask", "?", (width,))], counts=2)
        for width in (3, 5)
    ]
    for number, source in enumerate(sources):
        write_file(tmp_path / f"RAW-R0001-DA01-S0000{number}.h5", [source], [number + 1])
    tree, key = see(tmp_path), "A/B:c/d.e@masked@1,1:@total"
    assert tree.names(key) == ["1.txt", "2.txt"]
    for train, source in enumerate(sources, 1):
        values, mask = (expected(source, name, train)[1, 1:] for name in ("d.e", "d.mask"))
        wanted = np.nan if mask.all() else values[~mask].sum()
        np.testing.assert_array_equal(tree.array(f"{key}/{train}"), [wanted])
    for path in (f"{key}.npy", f"{key}.csv", f"{key}@sum.npy"):
        with pytest.raises(InputError, match="only be read by train"):
            tree.read(path)


def test_a_file_out_of_reach_is_an_error_and_the_rest_readable(see, tmp_path):
    paths = write_run(tmp_path, [CAMERA], TRAINS, trains_per_file=3)
    tree, key = see(tmp_path), f"{DATA}@1@total"
    paths[1].unlink()
    assert tree.trains(key) == [11, 13, 14, 15]
    assert tree.array(f"{key}/11") == [expected(CAMERA, "image.data", 11)[1].sum()]
    for path in (f"{key}/14.txt", f"{key}.csv", f"{DATA}@mean.npy", f"{DATA}@mean.json"):
        with pytest.raises(InputError):
            tree.read(path)


def test_a_mask_that_one_file_lacks(see, tmp_path):
    paths = write_run(tmp_path, [CAMERA], TRAINS, trains_per_file=3)
    with h5py.File(paths[1], "r+") as file:
        del file[f"INSTRUMENT/{CAMERA.name}/image/mask"]
    tree = see(tmp_path)
    assert np.isnan(tree.array(f"{DATA}@masked/11")).any()
    for path in ("@masked/14", "/14@masked", "@masked", ".frames/00000001@masked"):
        with pytest.raises(InputError, match=f"{paths[1].name}.*mask"):
            tree.array(DATA + path)
