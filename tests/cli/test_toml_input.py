"""A TOML file as the INPUT of each command, and through a real mount."""

import contextlib
import json

import numpy as np
import pytest

from tests.support import analysis
from tests.support.analysis import TOML, TRAINS, assert_curve, write_analysis
from tests.support.mounts import need_fuse, runfs, wait_until
from tests.support.sharing import ask
from tests.support.writers import age
from vfs.base.errors import UsageError
from vfs.cli.flags import input_with_options, split_option_list
from vfs.cli.fstab import fstab_line
from vfs.storage.storage import Storage
from vfs.tree.snapshot import open_tree


@pytest.fixture
def toml(tmp_path):
    return write_analysis(tmp_path)


@pytest.mark.slow
def test_commands_take_it(toml):
    need_fuse()
    here = {"cwd": toml.parent}
    assert runfs("cp", "scan.toml", "alias/curve.csv", ".", **here).stderr == ""
    assert_curve(toml.with_name("curve.csv").read_text())
    assert_curve(runfs("exec", toml, "--", "cat", "{}/alias/curve.csv").stdout)
    report = json.loads(runfs("check", "--json", toml).stdout)
    assert [run["path"][-5:] for run in report["runs"]] == ["r0042", "r0041"]
    assert "the input's files" in runfs("cp", toml, "alias/x.npy", "flat.npy", **here).stderr


def test_an_fstab_line_names_the_file_and_waits_for_what_it_names(toml):
    toml.write_text('format = "npy"\nallow-other = true\n' + TOML)
    given = [("format", "auto"), ("allow_other", "no"), ("alias", "a=roi@by=x,0.5@mean")]
    source, _, _, listed, _, _ = fstab_line(str(toml), "/mnt", given).split(" ")
    settings = split_option_list(listed.replace(r"\134", "\\"))  # as libmount reads it
    awaited = [path for name, path in settings if name == "x-systemd.requires-mounts-for"]
    names = ["scan.toml", "raw/r0042", "raw/r0041", "flat.npy"]
    assert (source, awaited) == (str(toml), [str(toml.parent / name) for name in names])
    assert "dark" not in listed
    assert input_with_options(source, settings) == input_with_options(source, given)


@pytest.mark.slow
def test_a_mount_follows_edits_and_says_why_it_does_not(toml, mount):
    age(*toml.parent.rglob("*"))
    mounted = mount(toml, "--watch", "0.1")
    curve, frame = (mounted.path / "alias" / name for name in ("curve.csv", "signal/1001.npy"))
    assert_curve(curve.read_text())
    np.testing.assert_allclose(np.load(frame), analysis.signal([1001]), 1e-6)
    assert runfs(toml, mounted.path, "--watch", "0.1").returncode == 0  # it is there already

    toml.write_text(TOML.replace("/ gain", "/ gian"))
    wait_until(lambda: "gian" in (ask(mounted, "status")["watch"]["failure"] or ""), "the failure")
    assert "did you mean gain?" in runfs("status", mounted.path).stdout
    assert_curve(curve.read_text())

    toml.write_text(TOML.replace("/ gain", "* 0"))
    wait_until(lambda: not np.load(frame).any(), "the edit")
    before = curve.read_text()
    toml.write_text('trains = "1000-1005"\n' + TOML)
    wait_until(lambda: curve.read_text() != before, "the second edit")
    assert_curve(curve.read_text(), TRAINS[:6])


def test_a_mount_point_must_not_hide_another_input(toml):
    input, options = input_with_options(str(toml), [])
    storage = Storage(options, in_process=True)
    with contextlib.closing(storage), pytest.raises(UsageError, match="the mount would hide it"):
        open_tree(input, options, storage, mountpoint=str(toml.parent / "raw/r0041"))
