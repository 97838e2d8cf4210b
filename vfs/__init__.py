"""runfs: HDF5 runs and split restart files as a tree of plain files."""

import importlib
from typing import TYPE_CHECKING

from vfs.base.version import VERSION as __version__

if TYPE_CHECKING:
    from vfs import dask as dask
    from vfs import fsspec as fsspec
    from vfs import ray as ray
    from vfs.api.tree import Tree as Tree
    from vfs.api.tree import open as open
    from vfs.base.errors import InputChanged as InputChanged
    from vfs.base.errors import InputError as InputError
    from vfs.base.errors import InputUnavailable as InputUnavailable
    from vfs.base.errors import RunfsError as RunfsError
    from vfs.base.errors import UsageError as UsageError

# Without `open`, so that a star import doesn't hide the built-in.
__all__ = ["__version__"]

# Loaded on first use: the command starts without numpy, and never loads an engine.
_ENGINES = ("dask", "fsspec", "ray")
_HOMES = {
    **dict.fromkeys(("open", "Tree"), "vfs.api.tree"),
    **dict.fromkeys(
        ("RunfsError", "UsageError", "InputError", "InputChanged", "InputUnavailable"),
        "vfs.base.errors",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _ENGINES:
            return importlib.import_module(f"vfs.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'vfs' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
