"""What an array format is, its float32 variant, and where an array's images lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vfs.arrays.array import Shape, cast
from vfs.arrays.content import Content
from vfs.base.spec import ArraySpec
from vfs.model import Variable

_FLOAT32 = np.dtype("<f4")


def _always(variable: Variable) -> bool:
    return True


@dataclass(frozen=True)
class Format:
    """A way to turn a variable into the bytes of a file.

    `accepts` and `is_arithmetic` run for each entry of a listing, and go by the spec alone.
    """

    extension: str
    build: Callable[[Variable], Content]
    accepts: Callable[[Variable], bool] = _always
    # Whether `build(variable).nbytes` comes without reading values, variable text aside.
    is_arithmetic: Callable[[Variable], bool] = _always
    holds: str = ""  # for the hint where it doesn't accept a variable
    shown: Callable[[Variable], Variable] = lambda variable: variable  # the values in the file
    is_recent: bool = False  # as for a `Form`


@lru_cache(maxsize=1024)
def long_axes(axes: Shape) -> Shape:
    """The axes that remain once those of length 1 are dropped."""
    return tuple(length for length in axes if length != 1)


def image_shape(variable: Variable) -> tuple[int, int] | None:
    """Height and width of each image; None for scalars, vectors and empty images."""
    axes = variable.image_axes
    if len(axes) < 2:
        return None
    long = long_axes(axes)
    height, width = long[-2:] if len(long) >= 2 else axes[-2:]
    return (height, width) if height and width else None


def _as_float32(variable: Variable) -> Variable:
    spec = ArraySpec(variable.spec.shape, _FLOAT32)
    return variable.derived("f32", spec, lambda: cast(variable.array(), _FLOAT32))


def float32_variant(plain: Format) -> Format:
    """`.f32.EXT`: the format, of the array cast to float32."""

    def accepts(variable: Variable) -> bool:
        return variable.spec.dtype.kind in "biuf" and plain.accepts(_as_float32(variable))

    return Format(
        f"f32.{plain.extension}",
        lambda variable: plain.build(_as_float32(variable)),
        accepts,
        lambda variable: plain.is_arithmetic(_as_float32(variable)),
        plain.holds,
        _as_float32,
    )
