"""Installed away from the checkout, runfs writes the demo and mounts it."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.support.mocks import open_with_extra_data
from tests.support.mounts import mounted, need_fuse, runfs
from vfs.base.version import VERSION
from vfs.demo import run as demo

CHECKOUT = Path(__file__).parent.parent
# Only the copy has this version, which tells it from the checkout.
COPY_VERSION = f"{VERSION}+copy"


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(project):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", project / "dist", project)
    [wheel] = (project / "dist").glob("runfs-*.whl")
    return wheel


def install(package, directory):
    """Into a new venv that borrows this one's libraries, so that nothing has to be compiled."""
    venv.create(directory, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", directory / "bin/python"]
    call(*pip, "install", "--no-deps", package)
    # Python reads no .pth files in directories added this way, so the editable install stays out.
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
    (libraries / "borrowed.pth").write_text(str(Path(np.__file__).parents[1]))


@pytest.mark.slow
def test_installed_command_mounts_the_demo(tmp_path, monkeypatch):
    need_fuse()
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)

    project, environment = tmp_path / "project", tmp_path / "venv"
    leftovers = (".git", ".venv*", ".*_cache", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(CHECKOUT, project, symlinks=True, ignore=shutil.ignore_patterns(*leftovers))
    (project / "vfs/base/version.py").write_text(f'VERSION = "{COPY_VERSION}"\n')
    install(build_wheel(project), environment)
    shutil.rmtree(project)

    command = [environment / "bin/runfs"]
    assert COPY_VERSION in runfs("--version", command=command).stdout
    imported = call(environment / "bin/python", "-c", "import vfs; print(vfs.__file__)")
    assert Path(imported.strip()).is_relative_to(environment)

    assert runfs("demo", "run", command=command).returncode == 0
    run = open_with_extra_data("run")
    train = demo.TRAIN_IDS[10]

    def recorded(source, key):
        return run[source, key].train_from_id(train, keep_dims=True)[1]

    with mounted("run", "mnt", command=command) as mount:
        assert Path(mount.daemon.cmdline()[0]).is_relative_to(environment)
        raw = np.load(mount.path / demo.AGIPD / f"image.data/{train}.npy")
        corrected = tifffile.imread(mount.path / demo.JUNGFRAU / f"data.adc/{train}.tif")
        state = (mount.path / demo.MOTOR_X / f"state.value/{train}.txt").read_text()
    np.testing.assert_array_equal(raw, recorded(demo.AGIPD, "image.data"), strict=True)
    np.testing.assert_array_equal(corrected.squeeze(), recorded(demo.JUNGFRAU, "data.adc")[0, 0])
    assert state == "MOVING\n"
