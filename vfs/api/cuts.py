"""Cutting a sequence of weighted rows into pieces, for chunks, tasks and batches."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# How far above an even share a piece may grow so that it can end where a file does.
_IMBALANCE_FOR_A_SEAM = 1.5


def running_total(weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """The weight before each row, and then the total."""
    return np.concatenate([[0], np.cumsum(weights)]).astype(np.int64)


def bounded_cuts(before: NDArray[np.int64], start: int, stop: int, limit: int) -> list[int]:
    """Edges of pieces of at most `limit`, from `start` to `stop`. A heavier row stands alone."""
    edges = [start]
    while (at := edges[-1]) < stop:
        reach = min(before.item(at) + limit, before.item(stop))
        edges.append(min(stop, max(at + 1, int(before.searchsorted(reach, "right")) - 1)))
    return edges


def balanced_cuts(before: NDArray[np.int64], seams: NDArray[np.int64], pieces: int) -> list[int]:
    """Edges of `pieces` pieces, or of one for each row, of about equal weight.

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
    """The heavier side's weight for each piece, the place, and how many pieces go left of it."""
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
