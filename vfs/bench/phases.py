"""Timing one reader on a sample: every call by itself, with its errors counted."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from tqdm import tqdm

from vfs.base.errors import cause_of, one_line
from vfs.bench.host import now
from vfs.bench.pages import PRIMED_BYTES, prime_memory
from vfs.bench.readers import Reader
from vfs.bench.sample import SampledFile

PHASES = ("open", "list", "exists", "stat", "first", "second")
MAX_MESSAGES = 20
Opener = Callable[[], contextlib.AbstractContextManager[Reader]]


class Stopwatch:
    """Times one reader. `checksums` holds the first reader's, which each later one must match."""

    def __init__(self, name: str, items: Sequence[SampledFile], checksums: dict[str, int]) -> None:
        self._name = name
        self._items = items
        self._checksums = checksums
        self._seconds: dict[str, list[float | None]] = {phase: [] for phase in PHASES}
        self._bytes = {"first": 0, "second": 0}
        self._errors = 0
        self._messages: list[str] = []

    def run(self, open_reader: Opener) -> dict[str, Any]:
        """Take the reader through all phases, and return its times and errors."""
        started = now()
        with contextlib.ExitStack() as stack:
            if reader := self._time("open", "", lambda: stack.enter_context(open_reader())):
                self._run_phases(reader)
        return {
            "started": started,
            "finished": now(),
            "seconds": self._seconds,
            "bytes": self._bytes,
            "errors": self._errors,
            "messages": self._messages,
        }

    def _run_phases(self, reader: Reader) -> None:
        def exists(item: SampledFile) -> None:
            if not reader.exists(item):
                raise ValueError("it is not there")

        def compare(item: SampledFile) -> None:
            found = reader.checksum(item)
            if found is not None and found != self._checksums.setdefault(item.path, found):
                raise ValueError("its values differ from an earlier reader's")

        one_of_each_directory = {os.path.dirname(item.path): item for item in self._items}
        self._each("list", reader.listing, list(one_of_each_directory.values()))
        self._each("exists", exists, self._items)
        self._each("stat", reader.stat, self._items)
        for phase in self._bytes:
            prime_memory(min(PRIMED_BYTES, 4 * sum(item.nbytes for item in self._items)))
            self._bytes[phase] = sum(filter(None, self._each(phase, reader.read, self._items)))
        readable = zip(self._items, self._seconds["second"], strict=True)
        self._each("check", compare, [item for item, seconds in readable if seconds is not None])

    def _each(
        self, phase: str, call: Callable[[SampledFile], Any], items: Sequence[SampledFile]
    ) -> list[Any]:
        bar = tqdm(items, f"{self._name}: {phase}", unit="file", leave=False, disable=None)
        return [self._time(phase, item.path, call, item) for item in bar]

    def _time(
        self, phase: str, path: str, call: Callable[..., Any], *arguments: SampledFile
    ) -> Any:
        """Time a call and return its result. If it fails, the time and the result are None."""
        value, seconds = None, None
        started = time.perf_counter()
        try:
            value = call(*arguments)
            seconds = time.perf_counter() - started
        except Exception as error:  # other libraries raise whatever they like
            self._errors += 1
            if len(self._messages) < MAX_MESSAGES:
                self._messages.append(one_line(f"{phase} {path}".strip() + f": {cause_of(error)}"))
        if phase in self._seconds:
            self._seconds[phase].append(seconds)
        return value
