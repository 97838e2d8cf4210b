"""Groups and datasets, of a lone HDF5 file or of a merged set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vfs.arrays.base import Array
from vfs.storage.files import Origin


class Group(ABC):
    """Making one reads nothing."""

    origin: Origin
    path: str

    @abstractmethod
    def members(self) -> "Mapping[str, Member]": ...

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...


class Data(NamedTuple):
    origin: Origin
    array: Array
    describe: Callable[[], dict[str, Any]]


class Alias(NamedTuple):
    """Another name for the group at `path`."""

    path: str


Member = Group | Data | Alias
