"""What the names and paths of files tell, with no look inside them."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from vfs.base.errors import UsageError
from vfs.base.names import SECOND_NAME

_SURELY_HDF5 = re.compile(r".+\.(h5|hdf5|he5|h5ad|h5part|athdf|phdf|nxs|nx5|cxi)", re.I | re.S)
# These come in other formats too, or aren't HDF5 at all.
_PERHAPS_HDF5 = re.compile(r".+\.(hdf|nx|nxspe|nc|nc4|mat|emd|loom)|.*(hdf5|\.h5).*", re.I | re.S)
_UP_TO_HDF5_EXTENSION = re.compile(r"\.?(.*?\.(?:h5|hdf5))", re.I | re.S)
_FILE_NAME = re.compile(
    r"(?P<category>[A-Z]+)-R(?P<run>\d{4,})-(?P<aggregator>\w+?)(?:-S(?P<sequence>\d{5,}))?"
    r"\.(?i:h5|hdf5)",
    re.ASCII,
)
_DATA_NAME = re.compile(r"[^.].*\.(h5|hdf5?)([._]\d+)?", re.I | re.S)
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


def is_named_as_hdf5(name: str) -> bool:
    return _SURELY_HDF5.fullmatch(name) is not None


def may_be_hdf5(name: str) -> bool:
    """Whether a listing should look inside the file to tell."""
    name = name.removesuffix(SECOND_NAME)
    return is_named_as_hdf5(name) or _PERHAPS_HDF5.fullmatch(name) is not None


def is_named_as_data(name: str) -> bool:
    """As a run's file or a part of a set may be."""
    return _DATA_NAME.fullmatch(name) is not None


def is_named_as_run_file(name: str) -> bool:
    return _FILE_NAME.fullmatch(name) is not None


def is_named_as_run(name: str) -> bool:
    return _RUN_NAME.fullmatch(name) is not None


def series_of(name: str) -> str | None:
    """What the sequence files of one aggregator have in common."""
    match = _FILE_NAME.fullmatch(name)
    return name[: match.end("aggregator")] if match else None


def may_be_run_file(name: str) -> bool:
    """Any HDF5 file, except hidden ones (`._*`) and overviews, which only repeat the others."""
    stem, _, extension = name.lower().rpartition(".")
    is_overview = stem == "overview" or stem.endswith("-overview")
    return extension in ("h5", "hdf5") and not name.startswith(".") and not is_overview


def is_clutter(name: str, run_files: Collection[str]) -> bool:
    """What only repeats other files: macOS's companions, overviews, backups of run files."""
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
    """From the first spelling of a run directory's path that follows the facility's pattern."""
    matches = (pattern.search(path) for path in spellings for pattern in _RUN_PATHS)
    match = next(filter(None, matches), None)
    facts = {name: match[name] if match else None for name in _RUN_PATHS[0].groupindex}
    return _with_numbers(facts, "proposal", "run")


def _with_numbers(facts: dict[str, str | None], *numeric: str) -> dict[str, str | int | None]:
    return {name: int(text) if text and name in numeric else text for name, text in facts.items()}


class Naming(NamedTuple):
    """How the files of a set are named, and the number of the first."""

    pattern: re.Pattern[str]
    first: int = 0


def parse_parts(text: str, flag: str = "--parts") -> Naming:
    """A pattern that the user gave, with {} for the number."""
    name = os.path.basename(text)
    places = list(_PLACEHOLDER.finditer(name))
    if len(places) != 1:
        raise UsageError(
            f"{flag} {text!r}: put one {{}} for the number in the file's name, as in 'out.h5_{{}}'"
        )
    head, tail = name[: places[0].start()], name[places[0].end() :]
    # The separator goes with the number: out.h5_3 and out.3.h5 both merge into out.h5.
    stem = head.rstrip("._-")
    head, gap, tail = (
        re.escape(each).replace(r"\*", ".*?") for each in (stem, head[len(stem) :], tail)
    )
    digits = 9 if flag == "--parts" else 18  # a series may be numbered by date and time
    pattern = rf"(?P<head>{head}){gap}(?P<number>[0-9]{{1,{digits}}})(?P<tail>{tail})"
    return Naming(re.compile(pattern), int(places[0]["first"] or 0))
