"""The tasks of Dask and Ray: the reference that each carries, and how the work is cut up."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.api.process import mismatch, status_now, this_process
from vfs.api.request import Request, StrPath
from vfs.api.tree import Tree
from vfs.base.errors import InputError, UsageError
from vfs.storage.input_file import InputFile
from vfs.tree.snapshot import Snapshot

# How far above an even share a piece may grow so that it can end where a file does.
_IMBALANCE_FOR_A_SEAM = 1.5
_SINCE = "since the read was planned; plan it anew"


class ReadPlan(Protocol):
    """What an engine has worked out from a snapshot, before any value is read."""

    @property
    def digest(self) -> bytes:
        """A digest of the files behind the plan, and of what it takes from them."""

    @property
    def weight(self) -> int:
        """The number of bytes that the plan holds in memory."""


P = TypeVar("P", bound=ReadPlan)


@dataclass(frozen=True)
class Pinned(Generic[P]):
    """A reference to a plan. In any process, `make(snapshot, *arguments)` must give the same."""

    request: Request
    make: Callable[..., P]
    arguments: tuple[object, ...]
    digest: bytes

    def find(self) -> tuple[Snapshot, P]:
        """Return the plan. A process indexes the input once, however many tasks ask."""
        snapshot = this_process().snapshot(self.request, self._is_in)
        try:
            plan = _plan(snapshot, self.make, self.arguments)
        except FileNotFoundError as error:
            raise mismatch(snapshot, f"{error.filename} has gone {_SINCE}") from None
        if plan.digest != self.digest:
            raise mismatch(snapshot, f"the files or trains to be read have changed {_SINCE}")
        return snapshot, plan

    def _is_in(self, snapshot: Snapshot) -> bool:
        try:
            return _plan(snapshot, self.make, self.arguments).digest == self.digest
        except (FileNotFoundError, InputError):
            return False


def pin(
    input: StrPath | Tree, options: Mapping[str, object], make: Callable[..., P], *arguments: object
) -> tuple[Pinned[P], P]:
    if not isinstance(input, Tree):
        request = Request.of(input, options)
        snapshot = this_process().snapshot(request)
    elif given := [name for name, value in options.items() if value is not None]:
        raise UsageError(f"option {given[0]}: an open tree has its options; give it to vfs.open")
    else:
        request, snapshot = input.request, input.snapshot()
    plan = _plan(snapshot, make, arguments)
    return Pinned(request, make, arguments, plan.digest), plan


def _plan(snapshot: Snapshot, make: Callable[..., P], arguments: tuple[object, ...]) -> P:
    build = partial(make, snapshot, *arguments)
    plan: P = snapshot.context.cache.get(
        (make, arguments), build, attrgetter("weight"), pinned=True
    )
    return plan


def check_files(snapshot: Snapshot, files: Iterable[InputFile]) -> None:
    """Raise if a file has changed, even if its data are cached or an old copy is still open."""
    for file in files:
        file.check_unchanged(status_now(snapshot.context.storage, file.path))


def as_task(snapshot: Snapshot) -> AbstractContextManager[None]:
    """Decode on this thread alone, unless `threads` is given: an engine runs a task a core."""
    context = snapshot.context
    return nullcontext() if context.options.threads else context.storage.decoders.paused()


def running_total(weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the weight before each row, and then the total."""
    return np.concatenate([[0], np.cumsum(weights)]).astype(np.int64)


def bounded_cuts(before: NDArray[np.int64], start: int, stop: int, limit: int) -> list[int]:
    """Return the edges of pieces that weigh at most `limit`. A heavier row is a piece by itself."""
    edges = [start]
    while (at := edges[-1]) < stop:
        reach = min(before.item(at) + limit, before.item(stop))
        edges.append(min(stop, max(at + 1, int(before.searchsorted(reach, "right")) - 1)))
    return edges


def balanced_cuts(before: NDArray[np.int64], seams: NDArray[np.int64], pieces: int) -> list[int]:
    """Return the edges of `pieces` pieces of about equal weight, or of one for each row.

    They are cut at the sorted `seams` wherever that keeps them near an even share.
    """
    rows = len(before) - 1
    pieces = max(1, min(pieces, rows))
    tolerated = _IMBALANCE_FOR_A_SEAM * before[-1] / pieces
    edges = {0, rows}
    pending = [(0, rows, pieces)]
    while pending:
        start, stop, count = pending.pop()
        if count == 1:
            continue
        inside = seams[seams.searchsorted(start, "right") : seams.searchsorted(stop)]
        best = _best_cut(before, start, stop, count, inside) if len(inside) else None
        if best is None or best[0] > tolerated:
            even = before[start] + (before[stop] - before[start]) * (count // 2 / count)
            near = before.searchsorted(even) + np.array([-1, 0])
            best = _best_cut(before, start, stop, count, near.clip(start + 1, stop - 1))
        _, cut, on_left = best
        edges.add(cut)
        pending += [(start, cut, on_left), (cut, stop, count - on_left)]
    return sorted(edges)


def _best_cut(
    before: NDArray[np.int64], start: int, stop: int, count: int, places: NDArray[np.int64]
) -> tuple[float, int, int]:
    """Return the best cut's heaviest piece, its place, and the number of pieces before it."""
    places = np.tile(places, 2)
    left, right = before[places] - before[start], before[stop] - before[places]
    share = left / max(before[stop] - before[start], 1) * count
    on_left = np.floor(share) + (np.arange(len(places)) >= len(places) // 2)
    fewest = np.maximum(1, count - (stop - places))
    on_left = on_left.clip(fewest, np.minimum(count - 1, places - start))
    load = np.maximum(left / on_left, right / (count - on_left))
    best = np.lexsort((abs(on_left - count / 2), load))[0]
    return float(load[best]), int(places[best]), int(on_left[best])


def lengths(edges: list[int]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(edges))
