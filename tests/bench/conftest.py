import os

import pytest

from tests.support.mounts import mount_points, need_fuse, need_program


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The commands' TMPDIR, where they must leave no mount and no file."""
    need_fuse()
    directory = tmp_path / "scratch"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    yield directory
    assert [point for point in mount_points() if point.startswith(str(directory))] == []
    assert os.listdir(directory) == []


@pytest.fixture
def bare_environment(tmp_path, scratch):
    """One in which bindfs, EXtra-data and matplotlib can't be found."""
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    for name in ("extra_data", "matplotlib"):
        (stubs / f"{name}.py").write_text("raise ImportError")
    (stubs / "fusermount3").symlink_to(need_program("fusermount3"))
    return os.environ | {"PYTHONPATH": str(stubs), "PATH": str(stubs)}
