"""How the numbers on disk stand for physical values."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from vfs.arrays.array import DType

Bounds = tuple[Any, Any]  # the lowest and the highest valid value; either may be None


class Encoding(NamedTuple):
    """The packing and the missing values of a variable. `vfs.steps.decoding` applies them."""

    dtype: DType | None = None  # of the physical values; None if the stored values are those
    integer_type: DType | None = None  # what the stored bits really are, after `_Unsigned`
    missing: tuple[Any, ...] = ()  # stored values that mean "no value"
    valid_stored: Bounds = (None, None)
    valid_physical: Bounds = (None, None)
    scale: Any = None
    offset: Any = None
    # Integers by which a detector means "no value". Arrays and images keep them, since the
    # field's programs expect them there.
    marks: tuple[int, ...] = ()
    # The attributes that say all this, as the file has them.
    attributes: Mapping[str, Any] = MappingProxyType({})
    fault: str = ""  # why one of those can't be applied


PLAIN = Encoding()
