"""Mutated files and option strings give a right answer or a clean error."""

import os
import random

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.core import options_from_keywords, storage_with
from tests.support.runs import TEXT, Key, Source, write_run
from vfs.base.errors import InputError, RunfsError, UsageError
from vfs.base.options import OPTIONS, Options, parse_options, settings_of
from vfs.cli.flags import split_option_list
from vfs.tree.nodes import Directory, File
from vfs.tree.snapshot import open_tree

MOTOR = Source("A/B/C", [Key("x.value", "f4"), Key("s.value", TEXT)], run_values={"id.value": "m"})
CAMERA = Source(
    "A/B/C:out",
    [
        Key("data.packed", "u2", (6, 5), chunks=(2, 3, 5), compression="gzip", shuffle=True),
        Key("data.plain", "i4", (6, 5), chunks=(1, 6, 5)),
    ],
    counts={11: 2},
)


def read_everything(directory, path=""):
    """Each file that can be read, by path. Any error but InputError fails the test."""
    try:
        names = directory.names()[:50]
    except InputError:
        return
    for name in names:
        try:
            node = directory.lookup(name)
            if isinstance(node, Directory):
                yield from read_everything(node, f"{path}/{name}")
            elif isinstance(node, File) and node.size() < 10**6:
                yield f"{path}/{name}", node.content().read_bytes()
        except InputError as error:
            assert len(str(error).splitlines()) == 1


def h5py_reads(file, key, train):
    """None where h5py can't. Only called for what runfs has read without a crash."""
    try:
        with h5py.File(file, "r") as opened:
            position = opened["INDEX/trainId"][:].tolist().index(train)
            first, count = (
                int(opened[f"INDEX/{CAMERA.name}/data/{n}"][position]) for n in ("first", "count")
            )
            values = opened[f"INSTRUMENT/{CAMERA.name}/data/{key}"][first : first + count]
    except (OSError, KeyError, ValueError, RuntimeError):
        return None
    return values.astype(values.dtype.newbyteorder("<")).tobytes()


@pytest.mark.slow
def test_mutated_files(tmp_path):
    (original,) = write_run(tmp_path / "sound", [MOTOR, CAMERA], range(10, 14))
    sound = original.read_bytes()
    used = np.flatnonzero(np.frombuffer(sound, "u1")).tolist()
    options = options_from_keywords({"format": "raw", "io_timeout": 3, "no_cache": True})
    compared = refused = 0
    with storage_with(in_process=False, io_timeout=3, no_cache=True) as storage:
        for seed in range(int(os.environ.get("RUNFS_MUTATIONS", "120"))):
            rng, data = random.Random(seed), bytearray(sound)
            for _ in range(rng.choice([1, 3, 10])):
                data[min(rng.choice(used) + rng.randrange(3), len(data) - 1)] = rng.randrange(256)
            file = tmp_path / str(seed) / original.name
            file.parent.mkdir()
            file.write_bytes(data)
            try:
                tree = open_tree(str(file), options, storage)
            except RunfsError as error:
                assert str(file) in str(error)
                refused += 1
                continue
            for path, got in dict(read_everything(tree.root)).items():
                folder, _, name = path.rpartition("/")
                if folder.startswith(f"/{CAMERA.name}/data.p"):
                    wanted = h5py_reads(file, folder.rpartition(".")[2], int(name.split(".")[0]))
                    assert wanted in (got, None), f"seed {seed}: {path}"
                    compared += wanted is not None
    assert compared > 300
    assert refused


NAMES = st.sampled_from([*OPTIONS, "max-open-files", "formats", ""])
VALUES = st.sampled_from(["1", "64", "-1", "2G", "1.5 MiB", "1e999", "nan", "npy", "yes", "٣"])
ITEMS = st.builds(
    "".join, st.tuples(NAMES, st.sampled_from(["", "="]), VALUES | st.text(max_size=6))
)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(ITEMS | NAMES, max_size=3))
def test_option_strings(items):
    try:
        options = parse_options(split_option_list(",".join(items)))
    except UsageError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert parse_options(settings_of(options)) == options


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("memory=1.5GiB", Options(memory=3 * 2**29)),
        ("memory=512mb,max-open-files=8", Options(memory=2**29, max_open_files=8)),
        ("format=.TIFF,format=npy", Options(format=("tif", "npy"))),
        ("io_timeout=2min,direct_io,direct_io=no", Options(io_timeout=120)),
    ],
)
def test_options_as_people_type_them(text, wanted):
    assert parse_options(split_option_list(text)) == wanted
