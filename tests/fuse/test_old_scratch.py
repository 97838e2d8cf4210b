"""A scratch directory holds users' results, so one that release 006585b wrote must open whole."""

import os
import stat

from vfs.demo import restart
from vfs.demo.run import CAMERA, XGM

FRAMES = f"{CAMERA}:daqOutput/data.image.pixels.frames"
# What that release left in the directory, as (mode, content), after programs wrote in a mount.
FILES = {
    "notes.txt": (0o644, b"at the top\n"),
    "results/empty": (0o644, b""),
    "results/fit/peak é.dat": (0o644, b"1 2 3\n"),
    "restart.h5.d/scalars/plot.gp": (0o644, b"plot x\n"),
    f"{XGM}/pulseEnergy.photonFlux.value/mean.txt": (0o644, b"1500\n"),
    f"{FRAMES}/profile.dat": (0o644, b"0.5 17\n"),
    # The private copy of an unlisted file that a program changed.
    f"{FRAMES}/00000001.edf": (0o600, b"{ header } and more\n"),
    # Names that were free then, and that the tree has now.
    f"{FRAMES}/00000001.cbf": (0o644, b"a program's own\n"),
    f"{XGM}.nc": (0o644, b"converted by hand\n"),
}
LINKS = {"results/latest": "fit/peak é.dat", "results/flux.csv": f"../{XGM}.csv"}
EMPTY_DIRECTORY = "results/later"


def write_scratch(top):
    for path, (mode, content) in FILES.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(content)
        (top / path).chmod(mode)
    for path, target in LINKS.items():
        (top / path).symlink_to(target)
    (top / EMPTY_DIRECTORY).mkdir()


def test_it_shows_whole_through_a_mount(demo_run, tmp_path, mount):
    run, scratch = tmp_path / "r0042", tmp_path / "scratch"
    run.mkdir()
    for file in demo_run.glob("*.h5"):
        (run / file.name).hardlink_to(file)
    restart.write_restart(run)
    write_scratch(scratch)
    stored = sorted(scratch.rglob("*"))

    top = mount(run, "--scratch", scratch).path
    for path in stored:
        shown = top / path.relative_to(scratch)
        is_unlisted_in_the_tree = path.is_dir() and path.name.endswith(".frames")
        assert shown.name in os.listdir(shown.parent) or is_unlisted_in_the_tree
    for path, (mode, content) in FILES.items():
        assert (top / path).read_bytes() == content
        assert stat.S_IMODE((top / path).stat().st_mode) == mode
    assert {path: os.readlink(top / path) for path in LINKS} == LINKS
    assert (top / "results/latest").read_bytes() == b"1 2 3\n"
    assert (top / "results/flux.csv").read_text().startswith("trainId,")
    assert os.listdir(top / EMPTY_DIRECTORY) == []
    assert "00000001.tif" in os.listdir(top / FRAMES)
    assert (top / "problems.txt").read_text() == ""
    assert sorted(scratch.rglob("*")) == stored
