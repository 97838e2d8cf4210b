"""What describes a run as a whole: run.json, trains.csv and its part of README.txt."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from vfs.arrays.content import Content
from vfs.errors import InputError, one_line
from vfs.formats.base import Scope, Subject
from vfs.formats.registry import auto_format
from vfs.formats.table import CSV, Table
from vfs.layouts.euxfel.naming import directory_facts, file_facts
from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.summary import CONTROL, INSTRUMENT
from vfs.storage.blocking import about_to_block
from vfs.tree.run.branches import source_path

_SOURCES_TRIED_FOR_EXAMPLES = 3
_SOURCES_NAMED = 8


def describe_run(run: Run) -> dict[str, Any]:
    ids = run.trains.ids
    first_file = run.files[0].file
    spellings = (run.directory, os.path.dirname(os.path.realpath(first_file.path)))
    metadata = run.metadata()
    facts = directory_facts(*spellings)
    facts["proposal"] = facts["proposal"] or metadata.get("proposalNumber")
    facts["run"] = facts["run"] or file_facts(first_file.name)["run"] or metadata.get("runNumber")
    return {
        "path": run.directory,
        **facts,
        "formatVersion": run.files[0].summary.version,
        "metadata": metadata,
        "trains": {
            "count": len(ids),
            "first": ids.item(0) if len(ids) else None,
            "last": ids.item(-1) if len(ids) else None,
            "suspect": int(run.trains.suspect.sum()),
        },
        "sources": {
            name: {"kind": entry.sections[0].lower(), "files": [f.file.name for f in entry.files]}
            for name, entry in run.sources.items()
        },
        "legacySources": dict(sorted(run.legacy.items())),
        "files": [
            {
                "name": file.name,
                "path": file.path,
                "size": file.size,
                **file_facts(file.name),
                "formatVersion": summary.version,
                "trains": int(np.count_nonzero(summary.train_ids)),
            }
            for file, _, summary in run.files
        ],
    }


def trains_table(run: Run) -> Content:
    about_to_block()
    ids, suspect = run.trains
    times = run.times()

    def read(start: int, stop: int) -> list[Any]:
        stamps = times[start:stop]
        text = np.datetime_as_string(stamps.astype("datetime64[ns]"), timezone="UTC").astype("S")
        return [ids[start:stop], (text, stamps == 0), suspect[start:stop]]

    return Table(CSV, ["trainId", "time", "suspect"], len(ids), read, run.context.storage.cache)


def readme_lines(run: Run) -> Iterator[str]:
    ids = run.trains.ids
    span = f" ({ids[0]} to {ids[-1]})" if len(ids) else ""
    yield (
        f"A European XFEL run: {len(ids)} trains{span}, {len(run.sources)} sources, "
        f"{len(run.files)} files."
    )
    yield ""
    for name in list(run.sources)[:_SOURCES_NAMED]:
        yield f"  {one_line(source_path(name))}/"
    if len(run.sources) > _SOURCES_NAMED:
        yield f"  and {len(run.sources) - _SOURCES_NAMED} more, which run.json names"
    yield ""
    yield "A path is SOURCE/KEY/TRAIN.EXT. Any of .txt .npy .raw .tif opens, listed or not:"
    yield ""
    for section in (CONTROL, INSTRUMENT):
        for path in _example_paths(run, section):
            yield f"  {one_line(shlex.quote(path))}"
    yield ""
    yield "run.json has the metadata and the files; trains.csv each train's time."


def _example_paths(run: Run, section: str) -> list[str]:
    """One train of the key with the largest entries, from the first source that has any data."""
    names = [name for name, entry in run.sources.items() if section in entry.sections]
    for name in names[:_SOURCES_TRIED_FOR_EXAMPLES]:
        try:
            source = run.source(name)
            keys = {key: source.key(key) for key in source.key_names if not key.endswith("stamp")}
        except InputError:
            continue
        filled = [key for key in keys if len(keys[key].rows.train_ids)]
        if not filled:
            continue
        best = max(filled, key=lambda key: len(keys[key].entry_outline.shape))
        train_id = keys[best].rows.train_ids.item(0)
        if train := keys[best].train(train_id):
            listed = auto_format(Subject(train.array, Scope.TRAIN, run.context.storage.cache))
            stem = f"{source_path(name)}/{best}/{train_id}"
            return [f"{stem}.{ext}" for ext in dict.fromkeys([listed.extension, "npy"])]
    return []
