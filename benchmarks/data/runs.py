"""Generated runs. Each class is a recipe: its fields fix the bytes that `write` gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.data.templates import Template, create_sparse
from benchmarks.data.values import PHOTONS_PER_PIXEL, SHAPES, Kind, image, images, readings
from vfs.demo.writer import Control, Instrument, WrittenKey, WrittenTrains, sequence_file

FIRST_TRAIN = 3_000_000_000
IMAGE_KEY = "image.data"


def train_ids(first: int, count: int) -> NDArray[np.uint64]:
    return np.arange(FIRST_TRAIN + first, FIRST_TRAIN + first + count, dtype="u8")


def module_name(module: int) -> str:
    return f"BENCH_DET/DET/{module}CH0:xtdf"


def image_dataset(module: int) -> str:
    return f"INSTRUMENT/{module_name(module)}/image/data"


def _file_name(aggregator: str, sequence: int) -> str:
    return f"RAW-R0001-{aggregator}-S{sequence:05}.h5"


def write_file(path: Path, sources: Sequence[Control | Instrument], ids: Any) -> None:
    trains = WrittenTrains(ids, _nanoseconds(ids), np.ones(len(ids), bool))
    path.write_bytes(sequence_file(sources, trains, slice(0, len(ids)), {"runNumber": 1}))


def write_module_file(path: Path, frames: int, trains: int = 1) -> None:
    """Write a module's file with an index of so many frames a train, but no `image_dataset` yet."""
    source = Instrument(module_name(0), "image", [], np.full(trains, frames))
    write_file(path, [source], train_ids(0, trains))


def _nanoseconds(ids: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return ids * np.uint64(10**8) + np.uint64(14 * 10**17)


@dataclass(frozen=True)
class DetectorRun:
    """A run with a chunk for each frame. Photon counts are stored with shuffle and gzip."""

    kind: Kind
    modules: int
    trains: int
    frames: int  # in each train
    trains_per_file = 16

    @property
    def nbytes(self) -> int:
        return self.modules * self.trains * self.frames * image(self.kind, 0).nbytes

    def each_train(self) -> Iterator[tuple[int, int]]:
        return ((module, train) for module in range(self.modules) for train in range(self.trains))

    def path(self, module: int, train: int, extension: str = "npy") -> str:
        return f"{module_name(module)}/{IMAGE_KEY}/{FIRST_TRAIN + train}.{extension}"

    def place(self, module: int, train: int) -> tuple[str, int]:
        """Return the name of a train's file, and the train's first entry in it."""
        sequence, within = divmod(train, self.trains_per_file)
        return _file_name(f"DET{module:02}", sequence), within * self.frames

    def expected(self, module: int, train: int, count: int = 1) -> NDArray[Any]:
        first = (module * self.trains + train) * self.frames
        return images(self.kind, first, count * self.frames)

    def write(self, directory: Path) -> None:
        for module, train in self.each_train():
            if train % self.trains_per_file == 0:
                count = min(self.trains_per_file, self.trains - train)
                entries = self.expected(module, train, count)
                key = WrittenKey("data", entries, compressed=self.kind in PHOTONS_PER_PIXEL)
                source = Instrument(
                    module_name(module), "image", [key], np.full(count, self.frames)
                )
                path = directory / self.place(module, train)[0]
                write_file(path, [source], train_ids(train, count))


@dataclass(frozen=True)
class SparseRun:
    """A run of one module's uncompressed frames, all holes in the file except for `filled`."""

    sequences: int
    trains_per_file: int
    frames = 352
    kind: Kind = "adu"

    @property
    def nbytes(self) -> int:
        return self.sequences * self.trains_per_file * self.frames * image(self.kind, 0).nbytes

    @property
    def filled(self) -> range:
        """Return the numbers, from 0, of some frames in the middle of the middle file."""
        per_file = self.trains_per_file * self.frames
        middle = self.sequences // 2 * per_file + per_file // 2
        return range(middle, middle + 21 * 8, 8)

    def write(self, directory: Path) -> None:
        count, shape = self.trains_per_file, SHAPES[self.kind]
        first = directory / "template"
        write_module_file(first, self.frames, count)
        with h5py.File(first, "r+") as file:
            whole = (count * self.frames, *shape)
            create_sparse(file, image_dataset(0), whole, image(self.kind, 0).dtype, (1, *shape))
        template = Template(first, ["INDEX/trainId"])
        for sequence in range(self.sequences):
            ids = train_ids(sequence * count, count)
            template.copy(directory / _file_name("DET00", sequence), {"INDEX/trainId": ids})
        with h5py.File(directory / _file_name("DET00", self.sequences // 2), "r+") as file:
            for frame in self.filled:
                file[image_dataset(0)][frame % whole[0]] = image(self.kind, frame)


@dataclass(frozen=True)
class ControlRun:
    """Sources with one value a train. Each property is two keys: `value` and `timestamp`."""

    aggregators: int
    sequences: int
    trains_per_file: int
    sources: int  # in each aggregator
    properties: int  # of each source

    @property
    def files(self) -> int:
        return self.aggregators * self.sequences

    @property
    def trains(self) -> int:
        return self.sequences * self.trains_per_file

    @property
    def keys(self) -> int:
        return self.aggregators * self.sources * self.properties * 2

    def source(self, number: int) -> str:
        aggregator, within = divmod(number, self.sources)
        return f"{_topic(aggregator)}/MOTOR/M{within:03}"

    def key(self, property: int = 0) -> str:
        return f"position{property:03}.value"

    def expected(self, source: int, ids: NDArray[np.uint64], property: int = 0) -> NDArray[Any]:
        return readings(source * self.properties + property, ids)

    def write(self, directory: Path) -> None:
        self.write_copies(self.template(directory), directory, 0)

    def template(self, directory: Path) -> Template:
        ids, path = train_ids(0, self.trains_per_file), directory / "template"
        keys = [WrittenKey(f"position{n:03}", readings(0, ids)) for n in range(self.properties)]
        write_file(path, [Control(self.source(n), keys) for n in range(self.sources)], ids)
        return Template(path, self._values(0, ids))

    def write_copies(self, template: Template, directory: Path, first_train: int) -> None:
        for aggregator in range(self.aggregators):
            rename = _topic(0).encode(), _topic(aggregator).encode()
            for sequence in range(self.sequences):
                ids = train_ids(first_train + sequence * self.trains_per_file, self.trains_per_file)
                path = directory / _file_name(f"DA{aggregator:02}", sequence)
                template.copy(path, self._values(aggregator, ids), rename)

    def _values(self, aggregator: int, ids: NDArray[np.uint64]) -> dict[str, NDArray[Any]]:
        """Return the values of one copy's datasets, by their paths in the template."""
        return {"INDEX/trainId": ids, "INDEX/timestamp": _nanoseconds(ids)} | {
            f"CONTROL/{self.source(source)}/position{property:03}/value": self.expected(
                aggregator * self.sources + source, ids, property
            )
            for source in range(self.sources)
            for property in range(self.properties)
        }


def _topic(aggregator: int) -> str:
    return f"BENCH_TOPIC{aggregator:03}"


@dataclass(frozen=True)
class Proposal:
    """Many runs that are alike, under raw/."""

    runs: int
    run: ControlRun

    def write(self, directory: Path) -> None:
        template = self.run.template(directory)
        for number in range(self.runs):
            path = directory / "raw" / f"r{number + 1:04}"
            path.mkdir(parents=True)
            self.run.write_copies(template, path, number * self.run.trains)


@dataclass(frozen=True)
class WideSource:
    """One source, with its values far behind all else in the file: past any reading ahead."""

    keys: int
    trains = 1000
    source = "BENCH/MOTOR/WIDE"
    file_name = _file_name("DA00", 0)

    def write(self, directory: Path) -> None:
        ids, path = train_ids(0, self.trains), directory / self.file_name
        write_file(path, [Control(self.source, [])], ids)
        with h5py.File(path, "r+") as file:
            datasets = [file.create_dataset(name, ids.shape, "f8") for name in self._datasets()]
            create_sparse(file, "gap", (64 * 2**20,), "u1")
            for number, dataset in enumerate(datasets):
                dataset[...] = readings(number, ids)

    def value_range(self, directory: Path) -> tuple[int, int]:
        with h5py.File(directory / self.file_name) as file:
            offsets = [file[name].id.get_offset() for name in self._datasets()]
        return min(offsets), max(offsets) + 8 * self.trains

    def _datasets(self) -> list[str]:
        return [f"CONTROL/{self.source}/position{n:03}/value" for n in range(self.keys)]


@dataclass(frozen=True)
class Exported:
    """A run's trains as plain files: all of a detector's, or the first control key's."""

    run: DetectorRun | ControlRun

    def write(self, directory: Path) -> None:
        if isinstance(self.run, DetectorRun):
            for module, train in self.run.each_train():
                path = directory / self.run.path(module, train)
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(path, self.run.expected(module, train))
        else:
            ids = train_ids(0, self.run.trains)
            for id, value in zip(ids.tolist(), self.run.expected(0, ids).tolist(), strict=True):
                (directory / f"{id}.txt").write_text(f"{value!r}\n")
