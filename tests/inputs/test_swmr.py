import h5py
import numpy as np
import pytest

from tests.support.runs import expected_whole, write_file
from tests.support.writers import LIVE, writer
from vfs.base.errors import InputChanged, InputError

IMAGE = f"{LIVE.name}/data.image"
SCAN = (
    "f = h5py.File({path!r}, 'w', libver='latest'); f['fixed'] = [4, 5]; "
    "x = f.create_dataset('x', data=np.arange({start}, {start} + {n}), maxshape=(None,)); "
    "y = f.create_dataset('y', data=np.arange(6).reshape(2, 3), maxshape=(None, None)); "
    "f.swmr_mode = True"
)


@pytest.fixture(scope="module")
def write():
    with writer() as run:
        yield run


def sequence(directory, number):
    return str(directory / f"RAW-R0001-DA01-S{number:05}.h5")


@pytest.mark.parametrize("name", ["scan.h5", "scan.nxs"])
@pytest.mark.parametrize("is_read_before", [False, True])
def test_what_was_shown_stays_while_the_file_grows(see, write, tmp_path, name, is_read_before):
    write(SCAN.format(path=str(tmp_path / name), start=1, n=5))
    tree = see(tmp_path)
    assert tree.names(f"{name}.d") == ["fixed.txt", "x.txt", "y.npy"]
    if is_read_before:
        assert tree.array(f"{name}.d/x").tolist() == [1, 2, 3, 4, 5]
    write("append(x, np.arange(6, 9000)); y.resize((3, 5)); y[2] = 7; y[:, 3:] = 8; y.flush()")
    assert tree.array(f"{name}.d/x").tolist() == [1, 2, 3, 4, 5]
    later = see(tmp_path)
    assert later.array(f"{name}.d/x").tolist() == list(range(1, 9000))
    with h5py.File(tmp_path / name, swmr=True) as file:
        np.testing.assert_array_equal(later.array(f"{name}.d/y"), file["y"])
    write("f.close()")
    assert tree.array(f"{name}.d/y").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert tree.array(f"{name}.d/fixed").tolist() == [4, 5]
    assert tree.problems() == []
    with pytest.raises(InputChanged):
        tree.read(name)  # its own bytes have changed


@pytest.mark.parametrize(
    "change",
    [
        SCAN.replace("{start}", "100").replace("{n}", "5000"),
        "f = h5py.File({path!r}, 'r+'); f['y'].resize((1, 3)); f.flush()",
    ],
    ids=["written anew", "shrunk"],
)
def test_another_file_in_its_place_is_not_taken_for_growth(see, write, tmp_path, change):
    path = str(tmp_path / "scan.h5")
    write(SCAN.format(path=path, start=1, n=5))
    tree = see(tmp_path)
    tree.names("scan.h5.d")
    write(f"f.close(); {change.format(path=path)}; f.close()")
    with pytest.raises(InputChanged):
        tree.read("scan.h5.d/y.npy")


def test_a_runs_file_has_its_trains_as_it_grows(see, write, tmp_path):
    write_file(sequence(tmp_path, 0), [LIVE], range(10, 15))
    write(f"f = start_sequence({sequence(tmp_path, 1)!r}, LIVE, [15, 16]); f.swmr_mode = True")
    trees = {}
    for last in range(16, 20):
        trees[last] = see(tmp_path, no_cache=False, cache_dir=tmp_path.parent / "cache")
        write(f"add_train(f, LIVE, {last + 1})")
    for last, tree in trees.items():
        tree.assert_holds(LIVE, "data.image", list(range(10, last + 1)))
        assert all(problem.is_warning for problem in tree.checked(deep=True))
    write("f.close()")


def test_a_file_that_a_dead_swmr_writer_left_is_sound(see, tmp_path):
    with writer() as write:
        write(f"f = start_sequence({sequence(tmp_path, 0)!r}, LIVE, [7]); f.swmr_mode = True")
        write("add_train(f, LIVE, 8)")
    tree = see(tmp_path)
    np.testing.assert_array_equal(tree.array(IMAGE), expected_whole(LIVE, "data.image", [7, 8]))
    assert tree.checked(deep=True) == []


def test_a_file_that_is_open_without_swmr_leaves_no_silent_gap(see, write, tmp_path):
    write_file(sequence(tmp_path, 0), [LIVE], [10, 11])
    write(f"f = start_sequence({sequence(tmp_path, 1)!r}, LIVE, [12])")
    tree = see(tmp_path)
    assert tree.array(f"{IMAGE}/11").shape == (2, 4, 6)
    with pytest.raises(InputError, match="marked as open for writing"):
        tree.array(IMAGE)
    write("f.close()")
    see(tmp_path).assert_holds(LIVE, "data.image", [10, 11, 12])
