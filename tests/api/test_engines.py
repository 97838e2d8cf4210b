"""Ray and Dask on real local clusters. Each engine's tests run in one pytest of their own, so that
its cluster starts once, in a network namespace with nothing but loopback.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.mounts import need_program, unavailable, wait_until

TIMEOUT = 300


def unshare_command():
    as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = [need_program("unshare"), "--net", *as_user]
    if subprocess.run([*command, "true"], capture_output=True, timeout=60).returncode:
        unavailable("this user can't make a network namespace")
    return command


def processes_in(namespace):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{process.pid}/ns/net") == namespace:
                found.append(process)
    return found


def end_all_in(namespace):
    survivors = processes_in(namespace)
    for process in survivors:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return not survivors


@pytest.mark.slow
@pytest.mark.timeout(TIMEOUT + 60)
@pytest.mark.parametrize("engine", ["dask", "ray"])
def test_on_a_cluster(engine, run, demo_run, mount, tmp_path):
    tests = Path(__file__).with_name(f"on_{engine}.py")
    inner = [sys.executable, "-m", "pytest", "-q", "--durations=5", "-p", "no:cacheprovider", tests]
    script = 'ip link set lo up && readlink /proc/self/ns/net && read -r go && exec "$@"'
    command = [*unshare_command(), "sh", "-c", script, "sh", *inner, f"--basetemp={tmp_path}/in"]
    # A short path, since Ray's sockets go below it.
    with tempfile.TemporaryDirectory() as home, open(tmp_path / "log", "w+") as log:
        # Without this file Ray asks for a cloud's metadata, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "RAY_"))}
        environment |= {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HOME": home,
            "TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use the loopback address
            "RAY_worker_niceness": "0",  # at Ray's 15, the other tests starve its workers
            "SAMPLE_RUN": str(run),
            "SAMPLE_MOUNT": str(mount(run).path),
            "DEMO_RUN": str(demo_run),
        }
        child = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
        )
        wait_until(lambda: os.path.getsize(log.name), "the namespace")
        # Held open, so that no other namespace can get its number.
        with open(f"/proc/{child.pid}/ns/net") as handle:
            namespace = os.readlink(f"/proc/self/fd/{handle.fileno()}")
            assert namespace != os.readlink("/proc/self/ns/net")
            try:
                child.communicate(b"go\n", TIMEOUT)
            finally:
                wait_until(lambda: end_all_in(namespace), "the cluster to end")
                child.wait(60)
                print(Path(log.name).read_text(errors="replace"))
    assert child.returncode == 0
