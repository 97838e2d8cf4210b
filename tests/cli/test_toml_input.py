"""A TOML file as the INPUT of each command, and through a real mount."""

import contextlib
import json
from argparse import Namespace

import h5py
import numpy as np
import pytest

from tests.support import analysis
from tests.support.analysis import TOML, TRAINS, assert_curve, write_analysis
from tests.support.mounts import need_fuse, runfs, wait_until
from tests.support.sharing import ask
from tests.support.splits import write_ares
from tests.support.trees import Reader, reading
from tests.support.writers import age
from vfs.base.errors import RunfsError, UsageError
from vfs.cli.copying import copy_out
from vfs.cli.flags import input_with_options, split_option_list
from vfs.cli.fstab import fstab_line
from vfs.cli.opening import unmounted_input
from vfs.inputs import waiting
from vfs.storage.storage import Storage
from vfs.tree.snapshot import LiveTree, open_tree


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


def test_a_refresh_keeps_to_the_relative_paths_of_the_command_line(toml, monkeypatch):
    monkeypatch.chdir(toml.parent)
    np.save("ones.npy", np.ones_like(analysis.FLAT))
    toml.with_name("hits.txt").write_text("1001\n")
    with reading("scan.toml", with_="flat=ones.npy", trains="@hits.txt", scratch="out") as first:
        monkeypatch.chdir("/")  # as the daemon does
        tree = Reader(LiveTree(first.tree).refresh())
        assert tree.trains("alias/signal") == [1001] and (tree.array("with/flat") == 1).all()


def test_an_edit_must_not_make_the_mount_its_own_input(toml):
    input, options = input_with_options(str(toml), [])
    with contextlib.closing(Storage(options, in_process=True)) as storage:
        live = LiveTree(open_tree(input, options, storage, mountpoint=str(toml.parent / "mnt")))
        toml.write_text('input = "mnt"')
        with pytest.raises(UsageError, match="the mount would hide it"):
            live.refresh()


def test_commands_that_do_not_mount_leave_out_no_new_file(toml, monkeypatch):
    monkeypatch.setattr(waiting, "STILL_SECONDS", 3600)
    toml.write_text("watch = 1\n" + TOML)
    input, options = unmounted_input(Namespace(input=str(toml), settings=[]))
    with contextlib.closing(Storage(options, in_process=True)) as storage:
        assert_curve(Reader(open_tree(input, options, storage)).text("alias/curve.csv"))


@pytest.mark.parametrize("name", ["other.h5", "hits.txt", "raw/r0042/restart.h5_1", "alias/x"])
def test_a_copy_overwrites_no_file_that_the_input_names(toml, see, name):
    top = toml.parent
    write_ares(top / "raw/r0042", 2)
    h5py.File(top / "other.h5", "w").close()
    (top / "hits.txt").write_text("1001\n")
    (top / "alias").mkdir()
    (top / "alias/x").write_text("motor: SPB/MOTOR/X\n")
    named = {"with_": f"other={top}/other.h5", "trains": f"@{top}/hits.txt"}
    tree = see(toml, aliases=top / "alias/x", **named).tree  # whose alias/x is a link
    before = (top / name).read_bytes()
    path, target = ("alias", top) if name == "alias/x" else ("trains.csv", top / name)
    with pytest.raises(RunfsError, match="one of the input's files"):
        copy_out(tree, [path], str(target))
    assert (top / name).read_bytes() == before


def test_a_run_rests_on_whatever_chooses_its_trains(toml, see):
    tree = see(toml, where="flux > 100 * `with/flat@0,0`").tree
    assert str(toml.with_name("flat.npy")) in [file.path for file in tree.root.origin.files]


def test_no_link_leads_the_scratch_directory_into_another_input(toml, see):
    toml.with_name("out").symlink_to("raw/r0041")
    with pytest.raises(RunfsError, match="is inside this input"):
        see(toml, scratch=toml.with_name("out") / "results")


def test_a_pattern_may_be_meant_for_another_input(toml, see):
    write_ares(toml.parent / "raw/r0041", 2)
    assert not [line for line in see(toml, parts="restart.h5_{}").problems() if "--parts" in line]
