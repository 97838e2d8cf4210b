"""Generated inputs in a directory, which later runs reuse."""

import hashlib
import shutil
from pathlib import Path
from typing import Protocol

from benchmarks.pages import files_below
from vfs.bench.output import note, write_atomically
from vfs.bench.pages import BLOCK_BYTES, flush
from vfs.bench.processes import temporary_directory

_GENERATION = 1  # raise it when a recipe's bytes change


class Recipe(Protocol):
    """An object that writes one generated input. Its repr names that input."""

    def write(self, directory: Path) -> None: ...


def generated(store: Path, recipe: Recipe) -> Path:
    """Return the directory of a recipe's files, and write them unless they are there in full."""
    name = f"{type(recipe).__name__}-{_digest((_GENERATION, recipe))[:12]}"
    directory, stamp = store / name, store / f"{name}.complete"
    if stamp.exists() and stamp.read_text() == _inventory(directory):
        return directory
    note(f"  generating {recipe}")
    with temporary_directory(store) as partial:
        (partial / name).mkdir()
        recipe.write(partial / name)
        for path in files_below(partial):
            if path.stat().st_blocks * 512 > 16 * BLOCK_BYTES:
                flush(path)  # or the kernel would write it out during a timing
        shutil.rmtree(directory, ignore_errors=True)
        (partial / name).rename(directory)
    write_atomically(stamp, _inventory(directory).encode())
    return directory


def _inventory(directory: Path) -> str:
    return _digest([(path.name, path.stat().st_size) for path in files_below(directory)])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
