"""From ranges of a flattened array to boxes in N dimensions."""

from collections.abc import Iterator
from math import prod

from vfs.arrays.base import Shape


def boxes_of_range(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a range of elements into at most 2N - 1 boxes, each as (first corner, shape), in order.

    Each box is consecutive in C order: one long on the first axes, and whole on the last.
    """
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape and start < stop:
        yield (), ()
        return
    while start < stop:
        corner = tuple(start // stride % n for stride, n in zip(strides, shape, strict=True))
        axis = next(a for a, s in enumerate(strides) if start % s == 0 and start + s <= stop)
        steps = min((stop - start) // strides[axis], shape[axis] - corner[axis])
        yield corner, (1,) * axis + (steps, *shape[axis + 1 :])
        start += steps * strides[axis]
