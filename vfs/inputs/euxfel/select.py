"""What --select, --trains, --where and --skip-suspect ask for."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import InputError, UsageError
from vfs.inputs.context import Context
from vfs.inputs.euxfel.jobs import Summary
from vfs.inputs.euxfel.trains import MAX_LIST_BYTES, Range, TrainSet, parse_file, parse_list
from vfs.steps.expression import Condition
from vfs.storage.input_file import Origin

_TOKEN = re.compile(r"\[!?(?:\][^\]]*|[^\]]+)\]|.", re.DOTALL)


class Pattern:
    """One glob of --select. A name also matches itself, so that any name can be pasted."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._glob = glob = text.strip().removeprefix("./").strip("/")
        # A key has no slash, so a source's name must use up the glob as far as its last one.
        ends = [token.end() for token in _TOKEN.finditer(glob)]
        self._heads = [glob[:end] for end in ends if end > glob.rfind("/")]

    def _matches(self, name: str) -> bool:
        return name == self._glob or fnmatchcase(name, self._glob)

    def takes_all_of(self, source: str) -> bool:
        return self._matches(source) or (self._glob.endswith("*") and self._matches(f"{source}/"))

    def may_take_keys_of(self, source: str) -> bool:
        """Return whether a key may match. If not, the source need not be scanned."""
        return any(
            self._glob.startswith(prefix) or any(fnmatchcase(prefix, h) for h in self._heads)
            for prefix in (f"{source}/", f"{source}/RUN/")
        )

    def takes_key(self, source: str, key: str) -> bool:
        """Return whether a key matches. A RUN value is `RUN/NAME`, and also goes by `NAME`."""
        spellings = {key, key.removeprefix("RUN/")}
        spellings |= {spelling.removesuffix(".value") for spelling in spellings}
        if key.startswith("RUN/") and self._glob == f"{source}/RUN":
            return True
        return any(self._matches(f"{source}/{spelling}") for spelling in spellings)


class Frames(NamedTuple):
    """The frames of a detector that --where keeps, in order."""

    train_ids: NDArray[np.uint64]
    entries: NDArray[np.int64]  # the position of each in its train


@dataclass(frozen=True)
class Selection:
    """The sources, keys and trains that the options ask for."""

    patterns: tuple[Pattern, ...]
    trains: TrainSet | None
    skip_suspect: bool
    digest: bytes  # differs between selections
    conditions: tuple[Condition, ...] = ()  # of --where; for each run, they narrow `trains`
    flaw: str | None = None  # why they don't suit that run
    frames: Mapping[str, Frames] = field(default_factory=dict)  # that they keep, by detector
    deciders: tuple[Origin, ...] = ()  # of the values that they compare

    @property
    def takes_all_trains(self) -> bool:
        return self.trains is None and not self.skip_suspect

    def takes(self, ids: NDArray[np.uint64], suspect: NDArray[np.bool_]) -> NDArray[np.bool_]:
        taken: NDArray[np.bool_] = ids != 0
        if self.trains is not None:
            taken &= self.trains.contains(ids)
        if self.skip_suspect:
            taken &= ~suspect
        return taken

    def trains_in(self, summary: Summary) -> NDArray[np.uint64]:
        return summary.train_ids[self.takes(summary.train_ids, summary.suspect)]


def selection_in(context: Context) -> Selection:
    """Return what the options ask for, or raise UsageError for a bad --trains or --where."""
    return context.once(_parse_selection)


def _parse_selection(context: Context) -> Selection:
    options = context.options
    ranges = [each for text in options.trains for each in _ranges(context, text)]
    trains = TrainSet(ranges) if options.trains else None
    chosen = options.select, ranges, options.skip_suspect, options.pulses, options.min_modules
    digest = hashlib.sha256(ascii(chosen).encode()).digest()
    return Selection(
        tuple(map(Pattern, options.select)),
        trains,
        options.skip_suspect,
        digest,
        conditions=tuple(map(Condition, options.where)),
    )


def _ranges(context: Context, text: str) -> list[Range]:
    def read() -> bytes:
        with open(text[1:], "rb") as file:
            return file.read(MAX_LIST_BYTES + 1)

    try:
        if text.startswith("@"):
            return parse_file(context.storage.call(text[1:], read))
        if ranges := parse_list(text):
            return ranges
        raise ValueError("give a train ID or a range")
    except InputError as error:
        raise UsageError(f"--trains {text}: {error.cause}") from None
    except ValueError as error:
        shown = text if text.startswith("@") or len(text) < 60 else f"{text[:60]}..."
        raise UsageError(f"--trains {shown}: {error}") from None
