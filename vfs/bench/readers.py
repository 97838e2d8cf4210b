"""The ways to read a sample: as files, through h5py, and through EXtra-data."""

import contextlib
import io
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from vfs.bench.pages import BLOCK_BYTES, read_through
from vfs.bench.processes import TimedMount, extra_data
from vfs.bench.sample import Place, SampledFile, SampledKey, locate

_MAX_OPEN_FILES = 128


class Reader(ABC):
    """A way to get at a sample."""

    @abstractmethod
    def listing(self, item: SampledFile) -> object:
        """List the item's directory, or its key's trains."""

    @abstractmethod
    def exists(self, item: SampledFile) -> bool: ...

    @abstractmethod
    def stat(self, item: SampledFile) -> object: ...

    @abstractmethod
    def read(self, item: SampledFile) -> int:
        """Read the item, and return its size in bytes."""

    @abstractmethod
    def checksum(self, item: SampledFile) -> int | None:
        """Return a CRC of a train's numbers or a file's bytes, or None for text and records."""


class PlainFileReader(Reader):
    """A reader of files, mounted or real."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def listing(self, item: SampledFile) -> object:
        return os.listdir((self._root / item.path).parent)

    def exists(self, item: SampledFile) -> bool:
        return os.path.exists(self._root / item.path)

    def stat(self, item: SampledFile) -> object:
        return os.stat(self._root / item.path)

    def read(self, item: SampledFile) -> int:
        return read_through(self._root / item.path)

    def checksum(self, item: SampledFile) -> int | None:
        if item.key:
            return _checksum(np.load(io.BytesIO((self._root / item.path).read_bytes())))
        checksum = 0
        with open(self._root / item.path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        return checksum


class ArrayReader(Reader):
    """A reader that gets a train from a library."""

    @abstractmethod
    def array(self, item: SampledFile) -> NDArray[Any]: ...

    def read(self, item: SampledFile) -> int:
        return self.array(item).nbytes

    def checksum(self, item: SampledFile) -> int | None:
        return _checksum(self.array(item))


class H5pyReader(ArrayReader):
    """A reader like a careful script: it reads the index once, and keeps its files open."""

    def __init__(self, files: Sequence[Path], keys: Sequence[SampledKey]) -> None:
        self._places = locate(files, keys)
        self._datasets: dict[tuple[Path, SampledKey], h5py.Dataset] = {}

    def listing(self, item: SampledFile) -> object:
        return sorted(self._places[_key(item)])

    def exists(self, item: SampledFile) -> bool:
        return item.train in self._places[_key(item)]

    def stat(self, item: SampledFile) -> object:
        return self._place(item).nbytes

    def array(self, item: SampledFile) -> NDArray[Any]:
        place, key = self._place(item), _key(item)
        if (place.file, key) not in self._datasets:
            if len(self._datasets) == _MAX_OPEN_FILES:
                self.close()
            self._datasets[place.file, key] = h5py.File(place.file, locking=False)[key.dataset]
        dataset = self._datasets[place.file, key]
        values: NDArray[Any] = dataset[place.first : place.first + place.entries]
        return values

    def close(self) -> None:
        self._datasets.clear()  # a file closes with its last dataset

    def _place(self, item: SampledFile) -> Place:
        return self._places[_key(item)][item.train]


class ExtraDataReader(ArrayReader):
    """A reader of an open EXtra-data run."""

    def __init__(self, run: Any, keys: Sequence[SampledKey]) -> None:
        self._keys = {key: run[key.source, key.name] for key in keys}
        self._trains: dict[SampledKey, set[int]] = {}

    def listing(self, item: SampledFile) -> object:
        trains = self._keys[_key(item)].drop_empty_trains().train_ids
        self._trains[_key(item)] = set(trains)
        return trains

    def exists(self, item: SampledFile) -> bool:
        return item.train in self._trains[_key(item)]

    def stat(self, item: SampledFile) -> object:
        return self._keys[_key(item)].select_trains(extra_data().by_id[[item.train]]).nbytes

    def array(self, item: SampledFile) -> NDArray[Any]:
        return np.asarray(self._keys[_key(item)].train_from_id(item.train, keep_dims=True)[1])


@contextlib.contextmanager
def mounted_reader(mounting: contextlib.AbstractContextManager[TimedMount]) -> Iterator[Reader]:
    with mounting as mount:
        yield PlainFileReader(mount.path)


@contextlib.contextmanager
def extra_data_reader(files: Sequence[Path], keys: Sequence[SampledKey]) -> Iterator[Reader]:
    # Not RunDirectory, which writes a cache file into the run.
    with extra_data().DataCollection.from_paths(list(map(str, files))) as run:
        yield ExtraDataReader(run, keys)


def _key(item: SampledFile) -> SampledKey:
    assert item.key, "only a run is read by key"
    return item.key


def _checksum(values: NDArray[Any]) -> int | None:
    if values.dtype.kind not in "biufc":
        return None
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).tobytes())
