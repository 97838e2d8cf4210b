"""What can be told from a file's name and path, without opening it."""

import re
from collections.abc import Collection
from itertools import dropwhile
from typing import NamedTuple

from vfs.base.errors import UsageError
from vfs.base.names import SECOND_NAME

_SURELY_HDF5 = re.compile(r".+\.(h5|hdf5|he5|h5ad|h5part|athdf|phdf|nxs|nx5|cxi)", re.I | re.S)
# These come in other formats too, or aren't HDF5 at all.
_PERHAPS_HDF5 = re.compile(
    r".+\.(hdf|nx|nxspe|nc|nc4|cdf|mat|emd|loom)|.*(hdf5|\.h5).*", re.I | re.S
)
_UP_TO_HDF5_EXTENSION = re.compile(r"\.?(.*?\.(?:h5|hdf5))", re.I | re.S)
_FILE_NAME = re.compile(
    r"(?P<category>[A-Z]+)-R(?P<run>\d{4,})-(?P<aggregator>\w+?)(?:-S(?P<sequence>\d{5,}))?"
    r"\.(?i:h5|hdf5)",
    re.ASCII,
)
_DATA_NAME = re.compile(r"[^.].*\.(h5|hdf5?)([._]\d+)?", re.I | re.S)
_NUMBERED_NETCDF = re.compile(r".+\.nc\.\d+", re.S)  # as FMS names its tiles
_RUN_NAME = re.compile(r"r[0-9]{4,}")
_PROPOSAL = r"(?P<instrument>\w+)/(?P<cycle>\d{6})/p(?P<proposal>\d{6})"
STORAGE_CLASSES = ("raw", "proc", "red", "open")  # a proposal's directories of runs
ALIASES_IN_PROPOSAL = "usr/extra-data-aliases.yml"
_CLASS = rf"(?P<storage_class>{'|'.join(STORAGE_CLASSES)})"
# Any prefix will do, so that a copy of a proposal on another disk keeps its facts.
_RUN_PATHS = (
    re.compile(rf"/{_PROPOSAL}/{_CLASS}/r(?P<run>\d+)$", re.ASCII),
    re.compile(rf"/{_CLASS}/{_PROPOSAL}/r(?P<run>\d+)$", re.ASCII),
)
_PLACEHOLDER = re.compile(r"\{(?P<first>[01]?)(?::0?[0-9]*d?)?\}")
_RANK = "[0-9]{1,9}"
# A number, or a date, time or range: 0001-12, 2000-01-24_12:00:00, 0001-01-01_00.00.00, 1990m01d05.
_DATE = "[0-9]{1,18}(?:[-_:Tmd][0-9]{1,18}(?:[-_:Tmdh.][0-9]{1,18})*?)??"


def is_named_as_hdf5(name: str) -> bool:
    return _SURELY_HDF5.fullmatch(name) is not None


def may_be_hdf5(name: str) -> bool:
    """Return whether a listing should look inside the file, to see if it is HDF5 or netCDF."""
    name = name.removesuffix(SECOND_NAME)
    return is_named_as_hdf5(name) or _PERHAPS_HDF5.fullmatch(name) is not None


def may_be_data(name: str) -> bool:
    """Return whether the name is that of a file whose values runfs may read with no option."""
    return may_be_hdf5(name) or _NUMBERED_NETCDF.fullmatch(name) is not None


def is_named_as_data(name: str) -> bool:
    """Return whether a run's file, or a part of a set, could have this name."""
    return _DATA_NAME.fullmatch(name) is not None


def is_named_as_run_file(name: str) -> bool:
    return _FILE_NAME.fullmatch(name) is not None


def is_named_as_run(name: str) -> bool:
    return _RUN_NAME.fullmatch(name) is not None


def series_of(name: str) -> str | None:
    """Return the start of the name, which all sequence files of one aggregator share."""
    match = _FILE_NAME.fullmatch(name)
    return name[: match.end("aggregator")] if match else None


def may_be_run_file(name: str) -> bool:
    """Return whether this names an HDF5 file that is neither hidden nor an overview of others."""
    stem, _, extension = name.lower().rpartition(".")
    is_overview = stem == "overview" or stem.endswith("-overview")
    return extension in ("h5", "hdf5") and not name.startswith(".") and not is_overview


def is_clutter(name: str, run_files: Collection[str]) -> bool:
    """Return whether a file only repeats others: macOS's companion, an overview or a backup."""
    if name.startswith("._"):
        return True
    if not (run_files and (match := _UP_TO_HDF5_EXTENSION.match(name))):
        return False
    original = match[1]
    return original in run_files or is_named_as_run_file(original) or not may_be_run_file(original)


def file_facts(name: str) -> dict[str, str | int | None]:
    match = _FILE_NAME.fullmatch(name)
    facts = match.groupdict() if match else dict.fromkeys(_FILE_NAME.groupindex)
    return _with_numbers(facts, "run", "sequence")


def directory_facts(*spellings: str) -> dict[str, str | int | None]:
    """Return what a run directory's path tells, by its first spelling in the facility's pattern."""
    matches = (pattern.search(path) for path in spellings for pattern in _RUN_PATHS)
    match = next(filter(None, matches), None)
    facts = {name: match[name] if match else None for name in _RUN_PATHS[0].groupindex}
    return _with_numbers(facts, "proposal", "run")


def _with_numbers(facts: dict[str, str | None], *numeric: str) -> dict[str, str | int | None]:
    return {name: int(text) if text and name in numeric else text for name, text in facts.items()}


class Naming(NamedTuple):
    """How the files of a set are named, and the number of the first.

    A pattern's group `number` is what {} stands for. `head` and `tail` make the merged name.
    """

    pattern: re.Pattern[str]  # of a file's own name
    first: int = 0
    directories: tuple[re.Pattern[str], ...] = ()  # on the way to it, if they have a {}


def parse_parts(text: str, flag: str = "--parts") -> Naming:
    """Parse the pattern of --parts or --series. Directories count from the first that has a {}."""
    *above, name = text.split("/")
    directories = [*dropwhile(lambda each: not _PLACEHOLDER.search(each), filter(None, above))]
    counts = [len(_PLACEHOLDER.findall(each)) for each in (*directories, name)]
    if max(counts) != 1 or not name:
        raise UsageError(
            f"{flag} {text!r}: put one {{}} for the number in the file's name, as in 'out.h5_{{}}'"
        )
    number = _RANK if flag == "--parts" else _DATE
    first = int(_PLACEHOLDER.findall(text)[-1] or 0)
    return Naming(_pattern(name, number), first, tuple(_pattern(d, number) for d in directories))


def _pattern(name: str, number: str) -> re.Pattern[str]:
    def literal(text: str) -> str:
        return re.escape(text).replace(r"\*", ".*")

    place = _PLACEHOLDER.search(name)
    if place is None:
        return re.compile(f"(?P<head>{literal(name)})")
    head, tail = name[: place.start()], name[place.end() :]
    # The separator goes with the number: out.h5_3 and out.3.h5 both merge into out.h5.
    stem = head.rstrip("._-")
    gap = "(?<![0-9])" if head.endswith("*") else re.escape(head[len(stem) :])
    # A * takes all that it can, apart from the digits of the number.
    end = "(?![0-9])" if tail.startswith("*") else ""
    return re.compile(
        f"(?P<head>{literal(stem)}){gap}(?P<number>{number}){end}(?P<tail>{literal(tail)})"
    )
