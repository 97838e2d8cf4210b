"""What every target works with: its data, the stopwatch, and the rows that it reports."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.data.store import Recipe, generated
from benchmarks.pages import files_below, warm
from benchmarks.processes import runfs_mount
from vfs.base.errors import RunfsError
from vfs.base.options import Options
from vfs.bench.pages import PRIMED_BYTES, prime_memory, read_through

T = TypeVar("T")
MIB = 2**20
MOST_MIB = Options().memory // MIB + 200  # that a mount with the default --memory may take


class Goal(NamedTuple):
    """A bound on runfs's figure divided by the peer's."""

    relation: Literal["≥", "≤"]
    ratio: float


def at_least(ratio: float) -> Goal:
    return Goal("≥", ratio)


def at_most(ratio: float) -> Goal:
    return Goal("≤", ratio)


@dataclass(frozen=True)
class Row:
    """One comparison of runfs with a peer."""

    work: str
    peer: str
    unit: str
    ours: Sequence[float]  # a figure from each run
    theirs: Sequence[float]
    goal: Goal | None

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    @property
    def is_met(self) -> bool | None:
        if self.goal is None:
            return None
        relation, ratio = self.goal
        return self.ratio >= ratio if relation == "≥" else self.ratio <= ratio


@dataclass(frozen=True)
class Bench:
    """The data directory, scale and stopwatch that a target is given."""

    directory: Path
    scale: float
    repeats: int
    skip: Callable[[str], None]  # says why a part of a target is left out

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def data(self, recipe: Recipe) -> Path:
        """Return the directory of a recipe's files, once they exist and are in the page cache."""
        directory = generated(self.directory, recipe)
        warm(files_below(directory))
        return directory

    def prime(self) -> None:
        gc.collect(0)
        prime_memory(round(PRIMED_BYTES * min(self.scale, 1)))

    def seconds(self, work: Callable[[], object]) -> float:
        self.prime()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    def rate(self, work: Callable[[], int]) -> float:
        """Time `work`, which returns a count, and return that count in millions a second."""
        counts: list[int] = []
        seconds = self.seconds(lambda: counts.append(work()))
        return counts[0] / seconds / 1e6

    def stream(self, input: Path, paths: Sequence[str], *options: str) -> float:
        """Read these files from a fresh mount, and return the rate in MB/s."""
        with runfs_mount(input, *options) as mount:
            return self.rate(partial(read_through, *(mount.path / path for path in paths)))

    def race(
        self, ours: Callable[[], float], theirs: Callable[[], float]
    ) -> tuple[list[float], list[float]]:
        """Run both contenders in turns, and return the figures of each."""
        figures = self.alternate({"runfs": ours, "peer": theirs})
        return figures["runfs"], figures["peer"]

    def alternate(self, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Run the contenders in turns, and return their figures by name.

        Every other round runs backwards, so that no contender always follows the same one.
        """
        figures: dict[str, list[T]] = {name: [] for name in contenders}
        for round in range(self.repeats):
            for name in list(contenders)[:: -1 if round % 2 else 1]:
                figures[name].append(contenders[name]())
        return figures


def verify(what: object, found: ArrayLike, expected: ArrayLike) -> None:
    if not np.array_equal(found, expected, equal_nan=np.asarray(expected).dtype.kind == "f"):
        raise RunfsError(f"{what}: wrong values, so no figure is given")


def size_text(nbytes: int) -> str:
    power = min(4, max(2, (nbytes.bit_length() - 1) // 10))
    return f"{nbytes / 1024**power:.4g} {'MGT'[power - 2]}iB"
