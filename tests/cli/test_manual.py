"""What runfs install writes, as man and the shells read it."""

import os
import pty
import select
import subprocess
import time

import pytest

from tests.support.mounts import need_program, runfs
from tests.support.small_run import assert_one_line, write_small_run
from vfs.base.options import OPTIONS
from vfs.cli.main import COMMANDS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    result = runfs("install", "--prefix", directory)
    assert result.returncode == 0, result.stderr
    return directory


def typed(shell, setup, keys, directory):
    """The words that an interactive shell gives runfs after these keys."""
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "TERM": "dumb", "HOME": str(directory)}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["setsid", "--ctty", need_program(shell[0]), *shell[1:], "-i"]
    said = b""

    def send(text, until):
        nonlocal said
        said = b""
        os.write(ours, text.encode())
        deadline = time.monotonic() + 30
        while until not in said:
            assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], said
            said += os.read(ours, 4096)

    with subprocess.Popen(command, cwd=directory, env=environment, **streams) as process:
        try:
            recorder = 'runfs() { printf "%s\\n" "$@" >typed; }'
            send(f"{setup}; {recorder}; PS1=prompt$((1+1))\n", b"prompt2")
            results = []
            for line in keys:
                send(f"runfs {line}; PS1=done$((0+{len(results)}))\n", b"done%d" % len(results))
                results.append((directory / "typed").read_text().splitlines())
            return results
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


COMPLETED = {
    "fst\t": ["fstab"],
    "some\t": ["some dir"],
    "in mnt --skip\t": ["in", "mnt", "--skip-suspect"],
    "exec --format np\t": ["exec", "--format", "npy"],
    "exec --list=by\t": ["exec", "--list=by-train"],
    "bench rep\t": ["bench", "report"],
    "check --dee\t": ["check", "--deep"],
    "ls --scr\t": ["ls", "--scr"],
}


@pytest.mark.parametrize("shell", [("bash", "--norc"), ("zsh", "-f")], ids=["bash", "zsh"])
def test_completion(prefix, tmp_path, shell, mount):
    (tmp_path / "some dir").mkdir()
    cases = dict(COMPLETED)
    if shell[0] == "bash":
        setup = f"source {prefix}/share/bash-completion/completions/runfs"
        path = str(mount(write_small_run(tmp_path / "run")).path)
        cases[f"unmount {path}\t"] = ["unmount", f"{path}/"]
        cases["a b -o ro,max_o\t8"] = ["a", "b", "-o", "ro,max_open_files=8"]
        cases["some\t"] = ["some dir/"]
        (tmp_path / "DET:xtdf/image").mkdir(parents=True)
        cases["ls DET\\:xtdf/im\t"] = ["ls", "DET:xtdf/image/"]
        cases["ls DET:xtdf/im\t"] = ["ls", "DET:xtdf/image/"]
    else:
        setup = f"fpath+={prefix}/share/zsh/site-functions; autoload compinit; compinit -uD"
    assert typed(shell, setup, cases, tmp_path) == list(cases.values())


@pytest.mark.parametrize("name", ["runfs", "mount.runfs"])
def test_man_shows_every_command_and_option(prefix, name):
    environment = {"PATH": os.defpath, "MANWIDTH": "100", "LC_ALL": "C.UTF-8"}
    man = (need_program("man"), "--warnings", "-M", prefix / "share/man")
    result = runfs(name, command=man, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    page = " ".join(result.stdout.split())
    for command in COMMANDS:
        assert f"runfs {command} " in page
    for option in OPTIONS.values():
        assert option.flag in page
        assert option.help in page


def test_installing_again_removing_and_sparing_other_files(tmp_path):
    for _ in range(2):
        assert runfs("install", "--prefix", tmp_path).returncode == 0
    assert runfs("--version", command=[tmp_path / "bin/runfs"]).stdout.startswith("runfs ")
    assert "-N" in runfs("--help", command=[tmp_path / "sbin/mount.runfs"]).stdout
    assert runfs("install", "--prefix", tmp_path, "--remove").returncode == 0
    assert all(path.is_dir() for path in tmp_path.rglob("*"))
    (tmp_path / "bin/runfs").write_text("another")
    assert_one_line(runfs("install", "--prefix", tmp_path), 1, "another installation")
    assert (tmp_path / "bin/runfs").read_text() == "another"
