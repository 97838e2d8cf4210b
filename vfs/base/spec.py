"""The shape and type of an array, which are known without reading its values."""

from typing import Any, NamedTuple

import numpy as np


class ArraySpec(NamedTuple):
    """An array's shape and type. The axes of an HDF5 array type count as the last axes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    has_variable_text: bool = False
