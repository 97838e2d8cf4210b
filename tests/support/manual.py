"""Read the manual's Markdown, and follow its examples as a reader would.

A code block is an example if the word `run` follows its language:

    ```sh run         commands for bash
    ```console run    commands after `$ `, each followed by what it prints; `...` is any text
    ```python run     a script

The examples of a page run in order, starting in an empty directory. Each one inherits the shell
variables, the working directory and the mounts that the ones before it left.
"""

import contextlib
import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.mounts import detach, mount_points, unavailable, wait_or_kill

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]

_TIMEOUT = 90
_COMMAND_NOT_FOUND = 127
_EXAMPLE = re.compile(r"^```(\w+) run\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_PROMPTED = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
_TABLE = re.compile(r"^\|(.*)\n\|[-:| ]+\n((?:\|.*\n)+)", re.MULTILINE)


class Example(NamedTuple):
    language: str
    text: str


def examples_in(markdown):
    return [Example(*found) for found in _EXAMPLE.findall(markdown)]


def rows_headed(heading):
    """Return the code spans in each first cell of the tables that start with this heading."""

    def first_cell(line):
        return re.split(r"(?<!\\)\|", line.removeprefix("|"))[0].replace(r"\|", "|").strip()

    return [
        re.findall(r"`(.+?)`", first_cell(row))
        for page in PAGES
        for header, rows in _TABLE.findall(page.read_text())
        if first_cell(header).lower() == heading
        for row in rows.splitlines()
    ]


class Terminal:
    """Runs examples in `home`, with this environment's `runfs` and `python` on PATH."""

    def __init__(self, directory):
        self.home = directory / "home"
        self.home.mkdir()
        self._state = directory / "shell-state"
        self._state.touch()
        self._output = directory / "output"

    def follow(self, example):
        if example.language == "sh":
            self._succeed(example.text)
        elif example.language == "python":
            self._succeed(shlex.join(["python", "-c", example.text]))
        elif example.language == "console":
            self._compare(example.text)
        else:
            raise ValueError(f"there is no way to run {example.language}")

    def _succeed(self, commands):
        status, printed = self._run(commands)
        assert status == 0, f"{commands}\nexited with {status}, and printed:\n{printed}"

    def _compare(self, transcript):
        """Check what each command prints, not its status, since a page may show an error."""
        before, *parts = _PROMPTED.split(transcript)
        assert parts and not before, f"start with a command after '$ ':\n{transcript}"
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        for command, shown in zip(parts[::2], parts[1::2], strict=True):
            _, printed = self._run(command)
            is_as_shown = doctest.OutputChecker().check_output(shown, printed, flags)
            assert is_as_shown, f"$ {command}printed:\n{printed}\nThe page shows:\n{shown}"

    def _run(self, commands):
        """Return the exit status, and all that was printed."""
        state = shlex.quote(str(self._state))
        save_state = f'{{ export -p; printf "cd %q\\n" "$PWD"; }} > {state}'
        script = f"source {state}; trap {shlex.quote(save_state)} EXIT; set -ae\n{commands}"
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "LC_ALL": "C.UTF-8",
        }
        # A file, because a pipe would stay open for as long as any background process lives.
        with self._output.open("wb") as output:
            status = subprocess.call(
                ["timeout", "-k", "5", str(_TIMEOUT), "bash", "-o", "pipefail", "-c", script],
                cwd=self.home,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_TIMEOUT + 10,
            )
        printed = self._output.read_text(errors="replace")
        if status == _COMMAND_NOT_FOUND:
            unavailable(printed)
        return status, printed

    def close(self):
        """Unmount whatever the examples left mounted, and wait for those daemons to end."""
        processes = []
        for path in map(Path, mount_points()):
            if path.is_relative_to(self.home):
                with contextlib.suppress(OSError):
                    daemon = psutil.Process(json.loads((path / ".runfs-status").read_text())["pid"])
                    processes += [daemon, *daemon.children(recursive=True)]
                detach(path)
        assert wait_or_kill(processes) == []
