"""The command that messages give for a missing extra."""

import shlex
import sys
import tomllib
from pathlib import Path

from vfs.base.extras import REQUIREMENTS, install_command


def test_the_command_installs_what_the_project_declares(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]
    del declared["test"]
    assert declared == REQUIREMENTS
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    for extra, requirements in declared.items():
        words = shlex.split(install_command(extra))
        assert words == ["/my env/bin/python", "-m", "pip", "install", *requirements]
