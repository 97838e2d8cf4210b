"""Choosing what `runfs bench run` reads. A run is looked at with h5py, apart from runfs's code."""

import contextlib
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import h5py

from vfs.base.errors import RunfsError, UsageError
from vfs.base.names import safe_name
from vfs.inputs.filenames import may_be_run_file

MAX_FILES_WALKED = 200_000
_DAMAGE = (OSError, KeyError, ValueError, RuntimeError)


class SampledKey(NamedTuple):
    """A key of a run, by its source and name."""

    source: str
    name: str

    @property
    def dataset(self) -> str:
        section = "INSTRUMENT" if ":" in self.source else "CONTROL"
        return f"{section}/{self.source}/{self.name.replace('.', '/')}"

    @property
    def index_group(self) -> str:
        group = f"/{self.name.partition('.')[0]}" if ":" in self.source else ""
        return f"INDEX/{self.source}{group}"

    @property
    def directory(self) -> str:
        return "/".join(map(safe_name, (*self.source.split("/"), self.name)))


@dataclass(frozen=True)
class SampledFile:
    """One file to read; in a run, that is one train of one key."""

    path: str
    nbytes: int
    key: SampledKey | None = None
    train: int = 0


class Place(NamedTuple):
    """The place of one train of a key in its file."""

    file: Path
    first: int
    entries: int
    nbytes: int


def top_files(input: Path) -> list[Path]:
    return sorted(filter(Path.is_file, input.iterdir())) if input.is_dir() else [input]


def run_files(input: Path) -> list[Path]:
    """Return the files of a European XFEL run, or none if the input is something else."""
    files = [path for path in top_files(input) if may_be_run_file(path.name)]
    for _, file in _opened(files[:10]):
        if "INDEX/trainId" in file:
            return files
    return []


def holds_hdf5(input: Path) -> bool:
    for path in top_files(input):
        with contextlib.suppress(OSError):
            if (".h" in path.name.lower() or path.suffix == ".nxs") and h5py.is_hdf5(path):
                return True
    return False


def parse_key(text: str) -> SampledKey:
    source, _, name = text.strip("/").rpartition("/")
    if not source:
        raise UsageError(f"--key {text}: give SOURCE/KEY")
    is_bare = ":" not in source and not name.endswith((".value", ".timestamp"))
    return SampledKey(source, f"{name}.value" if is_bare else name)


def largest_key(files: Sequence[Path]) -> SampledKey:
    """Return the largest key of the largest file that can be read."""
    for _, file in _opened(sorted(files, key=lambda path: -path.stat().st_size)):
        with contextlib.suppress(*_DAMAGE):
            return max(_sized_keys(file))[1]
    raise RunfsError(f"{files[0].parent}: no key can be read; runfs check tells why")


def locate(files: Sequence[Path], keys: Sequence[SampledKey]) -> dict[SampledKey, dict[int, Place]]:
    """Return where each train of the keys is stored. Corrupt files are skipped."""
    places: dict[SampledKey, dict[int, Place]] = {key: {} for key in keys}
    for path, file in _opened(files):
        for key in keys:
            with contextlib.suppress(*_DAMAGE):
                dataset = file[key.dataset]
                if not isinstance(dataset, h5py.Dataset) or not dataset.size:
                    continue
                entry_bytes = dataset.nbytes // len(dataset)
                for train, first, count in _index_rows(file, key):
                    if train and count > 0:
                        place = Place(path, first, count, count * entry_bytes)
                        places[key].setdefault(train, place)
    return places


def sample_trains(
    places: dict[SampledKey, dict[int, Place]], count: int, most_bytes: int, seed: int
) -> list[SampledFile]:
    trains: dict[int, list[SampledFile]] = {}
    for key, of_key in places.items():
        if not of_key:
            raise UsageError(f"--key {'/'.join(key)}: no such key has data; runfs ls lists them")
        for train, place in of_key.items():
            item = SampledFile(f"{key.directory}/{train}.npy", place.nbytes, key, train)
            trains.setdefault(train, []).append(item)
    groups = [trains[train] for train in sorted(trains)]
    random.Random(seed).shuffle(groups)
    return _take(groups, count, most_bytes)


def sample_files(root: Path, count: int, most_bytes: int, seed: int) -> list[SampledFile]:
    paths = list(islice(_walk(root), MAX_FILES_WALKED))
    if not paths:
        raise RunfsError(f"{root}: no files to read; give a run or a directory of files")
    random.Random(seed).shuffle(paths)
    # Only as many are looked at as it takes: a stat can be slow.
    groups = ([SampledFile(str(path.relative_to(root)), _size(path))] for path in paths)
    return _take(groups, count, most_bytes)


def _take(groups: Iterable[list[SampledFile]], count: int, most_bytes: int) -> list[SampledFile]:
    """Take the first `count` groups of files that fit into `most_bytes` together."""
    taken = []
    for group in groups:
        nbytes = sum(item.nbytes for item in group)
        if nbytes <= most_bytes:
            most_bytes -= nbytes
            taken.append(group)
            if len(taken) == count:
                break
    if not taken:
        raise UsageError("each train or file is larger than --max-mib; raise that")
    return sorted((item for group in taken for item in group), key=lambda i: (i.train, i.path))


def _walk(directory: Path) -> Iterator[Path]:
    with os.scandir(directory) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        with contextlib.suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry.path))
            elif entry.is_file():
                yield Path(entry.path)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0  # still sampled, so that its error is counted


def _opened(paths: Iterable[Path]) -> Iterator[tuple[Path, h5py.File]]:
    for path in paths:
        try:
            file = h5py.File(path, locking=False)
        except _DAMAGE:
            continue
        with file:
            yield path, file


def _index_rows(file: h5py.File, key: SampledKey) -> Iterator[tuple[int, int, int]]:
    index = file[key.index_group]
    first = index["first"][()].astype("i8")
    if "count" in index:
        count = index["count"][()]
    else:
        count = (index["last"][()].astype("i8") - first + 1) * (index["status"][()] != 0)
    return zip(file["INDEX/trainId"][()].tolist(), first.tolist(), count.tolist(), strict=False)


def _sized_keys(file: h5py.File) -> list[tuple[int, SampledKey]]:
    found: list[tuple[int, SampledKey]] = []
    listed = file.get("METADATA/dataSources/dataSourceId") or file["METADATA/dataSourceId"]
    for place in listed.asstr()[()]:
        section, _, source = place.partition("/")
        prefix = ""
        if section == "INSTRUMENT":
            source, _, group = source.rpartition("/")
            prefix = f"{group}."
        if section in ("INSTRUMENT", "CONTROL") and place in file:
            paths: list[str] = []
            file[place].visit(paths.append)
            found += [
                (member.nbytes, SampledKey(source, prefix + path.replace("/", ".")))
                for path in paths
                if isinstance(member := file[place][path], h5py.Dataset) and "." not in path
            ]
    return found
