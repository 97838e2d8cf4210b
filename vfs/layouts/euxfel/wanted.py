"""What --select, --trains and --skip-suspect ask for."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vfs.errors import InputError, UsageError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.patterns import Pattern
from vfs.layouts.euxfel.summary import Summary
from vfs.layouts.euxfel.train_list import MAX_LIST_BYTES, parse_file, parse_list
from vfs.layouts.euxfel.train_set import Range, TrainSet


@dataclass(frozen=True)
class Wanted:
    patterns: tuple[Pattern, ...]
    trains: TrainSet | None
    skip_suspect: bool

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


# Not in the memory cache: a list file that was read again could change a snapshot.
_of_snapshot: WeakKeyDictionary[Context, Wanted] = WeakKeyDictionary()


def wanted_in(context: Context) -> Wanted:
    """Raises UsageError for a bad --trains."""
    if (wanted := _of_snapshot.get(context)) is None:
        options = context.options
        ranges = [each for text in options.trains for each in _ranges(context, text)]
        trains = TrainSet(ranges) if options.trains else None
        wanted = Wanted(tuple(map(Pattern, options.select)), trains, options.skip_suspect)
        _of_snapshot[context] = wanted
    return wanted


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
