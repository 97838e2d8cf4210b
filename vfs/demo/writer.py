"""Write devices' data as one sequence file of format version 1.3."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

TEXT = h5py.string_dtype()
_PREFIX_NAMES = {"": "", "m": "milli", "u": "micro", "n": "nano"}
_UNIT_NAMES = {"J": "joule", "m": "meter", "deg": "degree"}


@dataclass(frozen=True)
class WrittenTrains:
    """The trains of a run that is to be written."""

    ids: NDArray[np.uint64]
    nanoseconds: NDArray[np.uint64]
    valid: NDArray[np.bool_]


@dataclass(frozen=True)
class WrittenKey:
    """All of a key's entries. `path` lacks a control key's `/value`; `unit` is (prefix, symbol)."""

    path: str
    entries: NDArray[Any]
    unit: tuple[str, str] | None = None
    compressed: bool = False


@dataclass(frozen=True)
class Control:
    """A source with one entry a train, and text `settings` that are recorded once."""

    name: str
    keys: list[WrittenKey]
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Instrument:
    """One index group of a source, with `counts` entries in each train."""

    name: str
    group: str
    keys: list[WrittenKey]
    counts: NDArray[np.int64]
    legacy_name: str | None = None


def create_all(directory: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Create files from their names and contents. After a failure none of them is left."""
    directory.mkdir(parents=True, exist_ok=True)
    created = []
    try:
        for name, data in files:
            with (directory / name).open("xb") as file:
                created.append(directory / name)
                file.write(data)
    except BaseException:
        for path in created:
            path.unlink(missing_ok=True)
        raise


def sequence_file(
    sources: Sequence[Control | Instrument],
    trains: WrittenTrains,
    part: slice,
    metadata: dict[str, str | int],
) -> bytes:
    """Return the bytes of the file for the trains in `part`.

    It is made in memory, because HDF5 copes badly with a full disk.
    """
    output = io.BytesIO()
    with h5py.File(output, "w") as file:
        file["INDEX/trainId"] = trains.ids[part]
        file["INDEX/timestamp"] = trains.nanoseconds[part]
        file["INDEX/flag"] = trains.valid[part].astype("i4")
        # -1 stands for the time server; any other number is a place in the list of sources.
        file["INDEX/origin"] = np.where(trains.valid[part], -1, 0).astype("i4")
        file.create_group("RUN")
        source_ids = []
        for source in sources:
            if isinstance(source, Control):
                source_ids += _write_control(file, source, trains, part)
            else:
                source_ids += _write_instrument(file, source, trains, part)
        dates = {
            "creationDate": _date(trains.nanoseconds[part][0]),
            "updateDate": _date(trains.nanoseconds[part][-1]),
        }
        _write_metadata(file, source_ids, metadata | dates)
    return output.getvalue()


def _write_control(
    file: h5py.File, source: Control, trains: WrittenTrains, part: slice
) -> list[str]:
    _write_index(file, source.name, np.ones(len(trains.ids[part]), "i8"))
    for section, rows in (("CONTROL", part), ("RUN", slice(1))):
        for key in source.keys:
            group = file.require_group(f"{section}/{source.name}/{key.path}")
            _write_entries(group, "value", key.entries[rows])
            _write_entries(group, "timestamp", trains.nanoseconds[rows])
            _write_unit(group, key)
    for name, text in source.settings.items():
        file[f"RUN/{source.name}/{name}/value"] = np.array([text], TEXT)
        file[f"RUN/{source.name}/{name}/timestamp"] = trains.nanoseconds[:1]
    return [f"CONTROL/{source.name}"]


def _write_instrument(
    file: h5py.File, source: Instrument, trains: WrittenTrains, part: slice
) -> list[str]:
    counts = source.counts[part]
    _write_index(file, f"{source.name}/{source.group}", counts)
    first = source.counts[: part.start].sum()
    group = file.require_group(f"INSTRUMENT/{source.name}/{source.group}")
    _write_entries(group, "trainId", np.repeat(trains.ids[part], counts))
    for key in source.keys:
        entries = key.entries[first : first + counts.sum()]
        _write_unit(_write_entries(group, key.path, entries, key.compressed), key)

    names = [source.name]
    if source.legacy_name:
        names.append(source.legacy_name)
        for section in ("INDEX", "INSTRUMENT"):
            file[f"{section}/{source.legacy_name}"] = h5py.SoftLink(f"/{section}/{source.name}")
    return [f"INSTRUMENT/{name}/{source.group}" for name in names]


def _write_index(file: h5py.File, name: str, counts: NDArray[np.int64]) -> None:
    file[f"INDEX/{name}/first"] = (np.cumsum(counts) - counts).astype("u8")
    file[f"INDEX/{name}/count"] = counts.astype("u8")


def _write_entries(
    group: h5py.Group, path: str, entries: NDArray[Any], compressed: bool = False
) -> h5py.Dataset:
    entry_shape = entries.shape[1:]
    is_image = len(entry_shape) > 1
    return group.create_dataset(
        path,
        data=entries,
        chunks=(1 if is_image else len(entries), *entry_shape),
        maxshape=(None, *entry_shape),
        **({"compression": "gzip", "compression_opts": 1, "shuffle": True} if compressed else {}),
    )


def _write_unit(owner: h5py.HLObject, key: WrittenKey) -> None:
    if key.unit:
        prefix, symbol = key.unit
        owner.attrs.update(
            metricPrefixSymbol=prefix,
            metricPrefixName=_PREFIX_NAMES[prefix],
            unitSymbol=symbol,
            unitName=_UNIT_NAMES[symbol],
        )


def _write_metadata(file: h5py.File, source_ids: list[str], values: dict[str, str | int]) -> None:
    columns: dict[str, ArrayLike] = {
        "dataSourceId": source_ids,
        "root": [name.partition("/")[0] for name in source_ids],
        "deviceId": [name.partition("/")[2] for name in source_ids],
    }
    for name, column in columns.items():
        file[f"METADATA/dataSources/{name}"] = np.array(column, TEXT)
    for name, value in (values | {"dataFormatVersion": "1.3"}).items():
        file[f"METADATA/{name}"] = np.array([value], TEXT if isinstance(value, str) else "u4")


def _date(nanoseconds: int) -> str:
    return datetime.fromtimestamp(int(nanoseconds) // 10**9, UTC).strftime("%Y%m%dT%H%M%SZ")
