"""Complex numbers and records, taken apart into the real numbers and text that they hold."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.base import DType


@lru_cache(maxsize=1024)
def field_counts(dtype: DType) -> Counter[DType]:
    """How many fields of each plain type one value has."""
    if dtype.subdtype:
        repeats = prod(dtype.shape)
        return Counter({part: n * repeats for part, n in field_counts(dtype.base).items()})
    if dtype.names is not None:
        return sum((field_counts(dtype[name]) for name in dtype.names), Counter())
    if dtype.kind == "c":
        return Counter({np.finfo(dtype.type).dtype: 2})
    return Counter({dtype: 1})


@lru_cache(maxsize=1024)
def is_printable(dtype: DType) -> bool:
    """Whether a value has fields, and each is a number or text."""
    parts = field_counts(dtype)
    return bool(parts) and all(part.kind in "biufS" for part in parts)


@lru_cache(maxsize=1024)
def has_text(dtype: DType) -> bool:
    return any(part.kind == "S" for part in field_counts(dtype))


def field_names(name: str, dtype: DType) -> Iterator[str]:
    """A name for each field, in the order of `split_fields`: `name.position.0`, `name.real`."""
    prefix = f"{name}." if name else ""
    if dtype.subdtype:
        for index in range(prod(dtype.shape)):
            yield from field_names(f"{prefix}{index}", dtype.base)
    elif dtype.names is not None:
        for field in dtype.names:
            yield from field_names(prefix + field, dtype[field])
    elif dtype.kind == "c":
        yield from (f"{prefix}real", f"{prefix}imag")
    else:
        yield name


def split_fields(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """2-D arrays of plain types that, side by side, hold all fields of each row of `values`."""
    values = values.reshape(len(values), prod(values.shape[1:]))
    if values.dtype.names is not None:
        for column in values.T:
            for name in values.dtype.names:
                yield from split_fields(column[name])
    elif values.dtype.kind == "c":
        yield from split_fields(np.stack([values.real, values.imag], axis=-1))
    elif values.shape[1]:
        yield values
