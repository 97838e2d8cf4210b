"""The command that installs the packages of an optional feature."""

import shlex
import sys

# The extras of pyproject.toml. A test keeps the two equal.
REQUIREMENTS = {
    "dask": ["dask[array]>=2024.2"],
    "fsspec": ["fsspec>=2024.2"],
    "geometry": ["extra-geom>=1.13,<2"],
    "plot": ["matplotlib>=3.7"],
    "ray": ["ray[data]>=2.61"],
}


def install_command(extra: str) -> str:
    """Return a shell command that installs an extra's packages.

    It names the packages themselves, because runfs is in no package index and its source
    directory may be gone.
    """
    return pip_install(*REQUIREMENTS[extra])


def pip_install(*requirements: str) -> str:
    """Return a shell command that installs packages for the running Python."""
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
