"""Where the 2-D images of an array lie."""

from functools import lru_cache

from vfs.arrays.base import Shape
from vfs.formats.base import Subject


@lru_cache(maxsize=1024)
def long_axes(axes: Shape) -> Shape:
    """The axes that remain once those of length 1 are dropped."""
    return tuple(length for length in axes if length != 1)


def image_shape(subject: Subject) -> tuple[int, int] | None:
    """Height and width of each image; None for scalars, vectors and empty images."""
    axes = subject.image_axes
    if len(axes) < 2:
        return None
    long = long_axes(axes)
    height, width = long[-2:] if len(long) >= 2 else axes[-2:]
    return (height, width) if height and width else None
