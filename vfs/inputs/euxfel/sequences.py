"""The sequence files that a run lacks, as their numbers and the other files' trains show."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from vfs.base.problems import Problem
from vfs.inputs.filenames import file_facts, series_of

_CONSEQUENCE = "whole keys, tables and statistics of its sources lack those trains"


class Extent(NamedTuple):
    """The trains in one file."""

    count_of_trains: int
    last_train: int


def lost_files(
    directory: str, names: Iterable[str], extents: Mapping[str, Extent]
) -> Iterator[Problem]:
    """Yield a warning for each gap among the names. `extents` has the files that could be read.

    A series has lost its end if its last file is full while other aggregators recorded on.
    """
    series: dict[str, dict[int, str]] = {}
    for name in sorted(names):
        stem, number = series_of(name), file_facts(name)["sequence"]
        if stem and isinstance(number, int):
            series.setdefault(stem, {})[number] = name
    full = {
        stem: {extents[name][0] for name in list(files.values())[:-1] if name in extents}
        for stem, files in series.items()
    }
    full_in_any = set().union(*full.values())
    ends: dict[object, int] = {}  # by run, since a directory may hold several
    for name, extent in extents.items():
        run = file_facts(name)["run"]
        ends[run] = max(ends.get(run, 0), extent.last_train)

    def lost(stem: str, number: int, cause: str) -> Problem:
        path = os.path.join(directory, f"{stem}-S{number:05}.h5")
        return Problem(path, cause, _CONSEQUENCE, is_warning=True)

    for stem, files in series.items():
        for before, after in pairwise([-1, *sorted(files)]):
            if after > before + 2:
                yield lost(stem, before + 1, f"it is missing, as are those up to S{after - 1:05}")
            elif after > before + 1:
                yield lost(stem, before + 1, f"it is missing, though S{after:05} is there")
        last = files[max(files)]
        if last in extents:
            count, last_train = extents[last]
            end = ends[file_facts(last)["run"]]
            if count in (full[stem] or full_in_any) and last_train < end:
                cause = f"the file before it ends at train {last_train}, and the run at {end}"
                yield lost(stem, max(files) + 1, f"it seems to be missing: {cause}")
