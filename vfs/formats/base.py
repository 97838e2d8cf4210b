"""What a format is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from vfs.arrays.base import Array, Shape
from vfs.arrays.content import Content
from vfs.storage.cache import MemoryCache


class Scope(Enum):
    TRAIN = auto()  # (entries, *entry_shape) of one train
    KEY = auto()  # the same, of all trains
    DATASET = auto()  # a merged or lone HDF5 dataset, of any rank
    FRAME = auto()  # one 2-D image


class Subject(NamedTuple):
    """An array, and what a format needs to know about it."""

    array: Array
    scope: Scope
    cache: MemoryCache
    train_id: int | None = None

    @property
    def image_axes(self) -> Shape:
        """The axes among which images lie: in a run, never the axis of entries."""
        shape = self.array.shape
        return shape[1:] if self.scope in (Scope.TRAIN, Scope.KEY) else shape


def _always(subject: Subject) -> bool:
    return True


@dataclass(frozen=True)
class Format:
    """`accepts` and `is_arithmetic` run for each entry of a listing, and never read values."""

    extension: str
    build: Callable[[Subject], Content]
    accepts: Callable[[Subject], bool] = _always
    # Whether `build(subject).nbytes` comes without reading values, variable text aside.
    is_arithmetic: Callable[[Subject], bool] = _always
    # The values that the file holds.
    shown: Callable[[Subject], Array] = lambda subject: subject.array
