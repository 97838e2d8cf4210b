"""A private mount namespace that looks like a distribution's machine, with ordinary users.

    with machine() as m:
        run = m.copy(demo_run)                        # where every user can reach it
        mountpoint = m.mkdir("mnt", owner=ALICE)
        assert m.runfs(run, mountpoint, user=ALICE).returncode == 0
        assert m.run("ls", mountpoint, user=BOB).returncode != 0

Inside, /dev, /run, /etc, /usr/sbin and /usr/local can be changed without touching the real ones:
`m.path("/etc/fstab")` is the way to them, and to root's mounts, from the test itself. /dev/fuse
is open to all, /etc/fuse.conf has user_allow_other, and there is no /dev/log. `m.directory` is
the same inside and outside. On leaving, all mounts and processes in the namespace end.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

import vfs
from tests.support.mounts import (
    is_running,
    need_fuse,
    need_program,
    runfs,
    unavailable,
    wait_until,
)
from vfs.base.mounts import all_mounts

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class User:
    name: str
    uid: int  # also the ID of the user's own group
    groups: tuple = ()


TEAM = 61100  # a supplementary group, named team
ROOT = User("root", 0)
ALICE = User("alice", 61001, (TEAM,))
BOB = User("bob", 61002, (TEAM,))
CAROL = User("carol", 61003)
USERS = (ALICE, BOB, CAROL)

_SET_UP = """
set -e
own=$1/.machine
mount -n -t tmpfs -o mode=755 tmpfs "$own"
mkdir "$own/dev" "$own/vfs" "$own/site"
mount -n -o bind,ro "$2" "$own/vfs"
mount -n -o bind,ro "$3" "$own/site"
for directory in /etc /usr/local $(realpath /sbin /usr/sbin | sort -u); do
    mkdir -p "$own/upper$directory" "$own/work$directory"
    layers="lowerdir=$directory,upperdir=$own/upper$directory,workdir=$own/work$directory"
    mount -n -t overlay -o "$layers" overlay "$directory"
done
mount -n -t tmpfs -o mode=755 tmpfs /run
mount -n -t tmpfs -o mode=755 tmpfs "$own/dev"
cd "$own/dev"
for node in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 fuse:10:229; do
    mknod -m 666 "${node%%:*}" c $(echo "${node#*:}" | tr : ' ')
done
mkdir -m 1777 shm
ln -s /proc/self/fd fd
ln -s fd/0 stdin; ln -s fd/1 stdout; ln -s fd/2 stderr
cd /
mount -n --bind "$own/dev" /dev
echo ready
read -r _
"""


class Machine:
    def __init__(self, directory, pid):
        self.directory = directory
        self.pid = pid
        self.bin = directory / "venv/bin"  # python, runfs and mount.runfs, which anyone can run
        self._namespace = os.readlink(f"/proc/{pid}/ns/mnt")

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def home(self, user):
        return self.directory / "home" / user.name

    def command(self, *args, user=ROOT, env=None):
        """The arguments that run `args` inside, for Popen. `env` replaces a login's variables."""
        if env is None:
            env = {"HOME": self.home(user), "PATH": PATH, "LANG": "C.UTF-8"}
        groups = f"--groups={','.join(map(str, user.groups))}" if user.groups else "--clear-groups"
        return [
            *("nsenter", f"--mount=/proc/{self.pid}/ns/mnt"),
            *("setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", groups),
            *("env", "-i", *(f"{name}={value}" for name, value in env.items())),
            *map(str, args),
        ]

    def run(self, *args, user=ROOT, env=None, **options):
        """Run a program inside, in `/`. Output is captured as text; `options` are subprocess's."""
        return runfs(command=self.command(*args, user=user, env=env), **options)

    def runfs(self, *args, **options):
        return self.run(self.bin / "runfs", *args, **options)

    def mkdir(self, name, owner=ROOT):
        path = self.directory / name
        path.mkdir(parents=True)
        path.chmod(0o755)
        os.chown(path, owner.uid, owner.uid)
        return path

    def copy(self, directory, name=None):
        """A copy that belongs to root and that all can read."""
        copy = shutil.copytree(directory, self.directory / (name or directory.name))
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        return copy

    def mounts(self):
        """The mount points of runfs, one for each mount."""
        return [m.mountpoint for m in all_mounts(self.pid) if m.fs_type == "fuse.runfs"]

    def processes(self):
        """Those that tests started in the namespace, and their descendants."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/mnt") == self._namespace:
                    found.append(process)
        return [process for process in found if process.pid != self.pid and is_running(process)]

    def clear(self):
        """Unmount and end whatever a test left, so that the next can use the same machine."""
        for mount in reversed(all_mounts(self.pid)):
            if mount.fs_type.startswith("fuse") and mount.mountpoint.startswith(_temporary()):
                self.run("umount", "-n", "-i", "-l", "-c", mount.mountpoint)

        def none_left():
            for process in (left := self.processes()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not left

        wait_until(none_left, "the namespace's processes to end")


def _temporary():
    return "/tmp/", tempfile.gettempdir()


def _python_for_all():
    """One that an ordinary user can run, and that can load the test environment's packages."""
    for python in (Path("/usr/bin", PYTHON), Path(sys.executable).resolve()):
        if python.exists() and all(p.stat().st_mode & 1 for p in (python, *python.parents)):
            return python
    return unavailable(f"there is no {PYTHON} that an ordinary user can run")


def _write_venv(directory):
    python, venv, own = _python_for_all(), directory / "venv", directory / ".machine"
    packages = venv / "lib" / PYTHON / "site-packages"
    packages.mkdir(parents=True)
    (packages / "tests.pth").write_text(f"{own}\n{own}/site\n")
    (venv / "pyvenv.cfg").write_text(f"home = {python.parent}\n")
    (venv / "bin").mkdir()
    (venv / "bin/python").symlink_to(python)
    for name, module in (("runfs", "main"), ("mount.runfs", "helper")):
        script = venv / "bin" / name
        script.write_text(
            f"#!{venv}/bin/python\nfrom vfs.cli.{module} import main\nraise SystemExit(main())\n"
        )
        script.chmod(0o755)


def _add_users(machine):
    with machine.path("/etc/passwd").open("a") as passwd:
        for user in USERS:
            passwd.write(f"{user.name}:x:{user.uid}:{user.uid}::{machine.home(user)}:/bin/sh\n")
    with machine.path("/etc/group").open("a") as group:
        group.writelines(f"{user.name}:x:{user.uid}:\n" for user in USERS)
        group.write(f"team:x:{TEAM}:{','.join(u.name for u in USERS if TEAM in u.groups)}\n")
    for user in (ROOT, *USERS):
        machine.mkdir(machine.home(user), user)
    machine.path("/etc/fuse.conf").write_text("user_allow_other\n")
    machine.path("/etc/fstab").write_text("")


@contextlib.contextmanager
def machine():
    need_fuse()
    for program in ("unshare", "nsenter", "setpriv"):
        need_program(program)
    if os.geteuid():
        unavailable("acting as other users takes root")
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        # Not under pytest's directory, which only its owner can enter.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory("", "machine-", "/tmp")))
        directory.chmod(0o755)
        (directory / ".machine").mkdir()
        _write_venv(directory)
        shared = (directory, Path(vfs.__file__).parent, Path(psutil.__file__).parents[1])
        holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation=private", "sh", "-c", _SET_UP, "sh", *shared],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        stack.enter_context(holder)
        stack.callback(holder.kill)
        if (said := holder.stdout.readline()) != "ready\n":
            unavailable(f"can't set up a mount namespace: {said}")
        made = Machine(directory, holder.pid)
        stack.callback(made.clear)
        # The namespace began with copies of other tests' mounts, which would keep those alive.
        made.clear()
        _add_users(made)
        yield made
