"""External links, virtual datasets and external storage, inside the input and outside it."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.core import storage_with
from tests.support.runs import Key, Source, write_run
from vfs.base.errors import InputError
from vfs.base.options import Options
from vfs.tree.snapshot import open_tree

VALUES = np.arange(4, dtype="<i8") + 70


def link(file, name, target):
    if target.suffix == ".bin":
        file.create_dataset(name, (4,), "<i8", external=[(str(target), 0, 32)])
    elif target.stem == "virtual":
        layout = h5py.VirtualLayout((4,), "<i8")
        layout[:] = h5py.VirtualSource(str(target), "x", (4,))
        file.create_virtual_dataset(name, layout)
    else:
        file[name] = h5py.ExternalLink(str(target), "x")


def read(input, path, **options):
    """The bytes, or None and the reason that the user is given."""
    with storage_with() as storage:
        tree = open_tree(str(input), Options(**options), storage)
        try:
            return tree.resolve(path).content().read_bytes(), ""
        except (InputError, FileNotFoundError) as error:
            return None, " ".join(map(str, [error, *tree.context.problems.so_far()]))


@pytest.fixture(params=["linked.h5", "virtual.h5", "stored.bin"])
def name(request):
    return request.param


@pytest.fixture(params=["lone file", "run"])
def make(request, tmp_path, name):
    """`make(real, as_written)` gives the input and the path of a dataset that leads to `real`."""

    def make(real, as_written):
        input = tmp_path / "input"
        for directory in (input, real.parent):
            directory.mkdir(parents=True, exist_ok=True)
        if real.suffix == ".bin":
            VALUES.tofile(real)
        else:
            with h5py.File(real, "w") as file:
                file["x"] = VALUES
        if request.param == "run":
            (holder,) = write_run(input, [Source("A/B/C", [Key("x.value", "i8")])], range(10, 14))
            inner, path = "CONTROL/A/B/C/x/value", "A/B/C/x.value.raw"
        else:
            holder, inner, path = input / "lone.h5", "x", "lone.h5.d/x.raw"
        with h5py.File(holder, "a") as file:
            file.pop(inner, None)
            link(file, inner, as_written)
        return input, path

    return make


def test_inside_the_input_they_are_followed(tmp_path, make, name):
    input, path = make(tmp_path / "input/sub" / name, Path("sub", name))
    assert read(input, path)[0] == VALUES.tobytes()
    assert read(input, path, allow_other=True)[0] == VALUES.tobytes()


@pytest.mark.parametrize("way", ["absolute", "dots", "symlink"])
def test_outside_only_on_request(tmp_path, make, name, way):
    real = tmp_path / "input-not" / name
    written = {"absolute": real, "dots": Path("../input-not", name), "symlink": Path("sub", name)}
    input, path = make(real, written[way])
    if way == "symlink":
        (input / "sub").symlink_to(real.parent)
    data, reason = read(input, path)
    assert data is None
    assert "--follow-external" in reason
    assert read(input, path, follow_external=True)[0] == VALUES.tobytes()


@pytest.mark.parametrize("closed", ["file", "directory"])
def test_a_shared_mount_follows_none_to_what_fewer_may_read(tmp_path, make, name, closed):
    real = tmp_path / "input/sub" / name
    input, path = make(real, Path("sub", name))
    for each in (input, *input.rglob("*")):
        each.chmod(0o755)
    (real if closed == "file" else real.parent).chmod(0o700)
    data, reason = read(input, path, allow_other=True)
    assert data is None
    assert "fewer users may read" in reason
    assert read(input, path)[0] == VALUES.tobytes()
