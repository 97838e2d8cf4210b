"""The files that describe a whole run: run.json and trains.csv."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.generated import Generated, InMemory
from vfs.inputs.euxfel.run import Run
from vfs.inputs.filenames import directory_facts, file_facts
from vfs.model.group import Export, Group, Section, section_of
from vfs.model.trains import TrainIndex
from vfs.model.variable import Kind, Trains, Variable

_TIME = np.dtype("S30")  # as in 2024-05-01T12:00:00.000000000Z


def description_section(run: Run) -> Section:
    def whole_run() -> Group:
        return Group(
            run.origin,
            (run.directory, run.selection.digest),
            run.context,
            describe=partial(_describe, run),
            check_complete=run.check_complete,
            columns=partial(_train_columns, run),
        )

    return section_of(
        {
            "run.json": lambda: Export(whole_run(), ".json"),
            "trains.csv": lambda: Export(whole_run(), ".csv"),
        }
    )


def _describe(run: Run) -> dict[str, Any]:
    run.check_complete()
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
        "format_version": run.files[0].summary.version,
        "metadata": metadata,
        "trains": {
            "count": len(ids),
            "first": ids.item(0) if len(ids) else None,
            "last": ids.item(-1) if len(ids) else None,
            "suspect": int(run.trains.suspect.sum()),
        },
        "sources": {
            name: {"kind": entry.sections[0].lower(), "files": [f.file.path for f in entry.files]}
            for name, entry in run.sources.items()
        },
        "legacy_sources": dict(sorted(run.legacy.items())),
        "files": [
            {
                "name": file.name,
                "path": file.path,
                "size": file.size,
                **file_facts(file.name),
                "format_version": summary.version,
                "trains": int(np.count_nonzero(summary.train_ids)),
            }
            for file, _, summary in run.files
        ],
    }


def _train_columns(run: Run) -> Mapping[str, Variable]:
    """Return each train's time, and whether it is suspect, as keys."""
    ids, suspect = run.trains
    index = TrainIndex(ids, np.ones(len(ids), np.int64))
    trains = Trains(lambda: index, lambda train_id, copy: None, lambda: ids, ids)
    name = run.origin.fingerprint, run.directory, run.selection.digest, "times"
    times = run.context.cache.get(name, run.times, lambda times: times.nbytes)

    def time_texts(start: int, stop: int) -> NDArray[Any]:
        stamps = times[start:stop]
        texts = np.datetime_as_string(stamps.astype("datetime64[ns]"), timezone="UTC")
        return np.where(stamps == 0, "NaN", texts)

    def key(name: str, values: Generated) -> Variable:
        return Variable(
            values.spec,
            lambda: values,
            run.origin,
            name,
            run.context,
            Kind.KEY,
            name,
            trains=trains,
        )

    return {
        "time": key("time", Generated(ids.shape, _TIME, time_texts)),
        "suspect": key("suspect", InMemory(suspect)),
    }
