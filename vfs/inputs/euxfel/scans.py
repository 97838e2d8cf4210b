"""Chooses how much of a source to scan: all of it, some of its keys, or those in one file.

A source can have thousands of keys in hundreds of files, and a program that knows its path needs
few of either. A partial scan gives the same answers as the full one, since it is used only where it
meets no error. Otherwise the full scan decides, and reports the error.
"""

from collections.abc import Collection, Iterator
from typing import TypeVar

import numpy as np

from vfs.inputs.euxfel.companions import CELL_ID, MASK
from vfs.inputs.euxfel.files import RunFile
from vfs.inputs.euxfel.jobs import first_word
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.source import Source
from vfs.model.variable import PULSE_ID
from vfs.storage.input_file import InputFile

T = TypeVar("T")

# A program that asks for more of one source is served sooner by one larger scan.
_MOST_WORDS, _MOST_TRAINS = 3, 32


class _Requests:
    """What partial scans of each of a run's sources have been made for."""

    def __init__(self, run: Run) -> None:
        self.words: dict[str, set[str]] = {}
        self.trains: dict[str, set[int]] = {}


def _admit(request: T, admitted: set[T], most: int) -> bool:
    if len(admitted) < most:
        admitted.add(request)
    return request in admitted


class Scans(Collection[str]):
    """The scans of one source. As a collection, it has the names of the selected keys."""

    def __init__(self, run: Run, name: str) -> None:
        self._run = run
        self._name = name
        self._entry = run.sources[name]
        # One lookup asks about each reading of its name, and those share their first word.
        self._partials: dict[tuple[str, InputFile | None], Source | None] = {}

    def __contains__(self, key: object) -> bool:
        assert isinstance(key, str)
        first = self._partial(key, self._entry.files[0])
        return bool(first and key in first.key_names) or key in self.for_key(key).key_names

    def __iter__(self) -> Iterator[str]:
        return iter(self.full().key_names)

    def __len__(self) -> int:
        return len(self.full().key_names)

    def full(self) -> Source:
        source = self._run.source(self._name)
        if not source.key_names:
            source.check_complete()
        return source

    def for_key(self, key: str) -> Source:
        """Return a scan of all files that has this key, if there is one, and its companions."""
        return self._partial(key) or self.full()

    def for_train(self, key: str, train_id: int) -> Source | None:
        """Return a scan of the one file that holds a train of a key, or None if it won't do."""
        entry = self._entry
        if len(entry.sections) > 1 or self._run.is_scanned(self._name, entry):
            return None
        admitted = self._run.once(_Requests).trains.setdefault(self._name, set())
        if not _admit(train_id, admitted, _MOST_TRAINS):
            return None
        holders = [file for file in entry.files if np.uint64(train_id) in file.summary.train_ids]
        source = self._partial(key, holders[0]) if len(holders) == 1 else None
        if source is None or key not in source.key_names:
            return None
        # A dataset named `a.b` would yield its name to an `a/b` in any other file.
        return source if source.path_of(key) == key.replace(".", "/") else None

    def _partial(self, key: str, file: RunFile | None = None) -> Source | None:
        """Scan the keys that start with the same word as this one, in one file or in all."""
        word = first_word(key)
        request = word, file.file if file else None
        if request not in self._partials:
            self._partials[request] = self._scan(word, file)
        source = self._partials[request]
        return None if source is None or source.has_met_problem else source

    def _scan(self, word: str, file: RunFile | None) -> Source | None:
        run, entry = self._run, self._entry
        if entry.unread or not word or run.is_scanned(self._name, entry):
            return None
        if not _admit(word, run.once(_Requests).words.setdefault(self._name, set()), _MOST_WORDS):
            return None
        entry = entry._replace(first_words=(word, MASK, PULSE_ID, CELL_ID))
        if file:
            entry = entry._replace(files=[file], origin=file.origin)
        return run.scanned(self._name, entry)
