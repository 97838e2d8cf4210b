"""What a run adds to the directory that holds its files: its layers, run.json and trains.csv."""

import os
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from vfs.arrays.content import Content
from vfs.base.options import OPTIONS, Options
from vfs.formats.table import CSV, Table
from vfs.inputs.euxfel.aliases import warn_of_aliases
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.euxfel.select import warn_of_selection
from vfs.inputs.filenames import directory_facts, file_facts
from vfs.storage.blocking import require_worker_thread
from vfs.tree.files import kept_json, text_file
from vfs.tree.nodes import Directory, GeneratedFile, fixed_directory
from vfs.tree.run.aliases import alias_layer
from vfs.tree.run.readme import heading_lines, readme_lines
from vfs.tree.run.sources import by_train_directory, top_layers
from vfs.tree.union import Union, unlisted
from vfs.tree.view import View


def run_layers(run: Run, view: View) -> tuple[list[Directory], list[Directory]]:
    """The layers of names that come from the data, and those of names of ours."""
    origin, cache = run.origin, run.context.cache
    described, timed = _identity(run, "run.json"), _identity(run, "trains.csv")
    sources, source_files = top_layers(run, view)
    own_files = {
        "run.json": lambda: kept_json(origin, described, cache, lambda: _describe(run)),
        "trains.csv": lambda: GeneratedFile(origin, lambda: _trains_table(run), timed),
    }
    by_train = fixed_directory(origin, {"by-train": lambda: by_train_directory(run, view)})
    theirs = [_listed_if(view.lists_sources, layer) for layer in sources]
    ours = [
        fixed_directory(origin, own_files),
        _listed_if("by-train" in view.lists, by_train),
        alias_layer(run, view),
        source_files,
    ]
    if view.opens(is_listed=False) and (auxiliary := run.once(auxiliary_run)):
        entries = {"auxiliary": lambda: _auxiliary_directory(auxiliary, view)}
        ours.append(unlisted(fixed_directory(origin, entries)))
    return theirs, ours


def _auxiliary_directory(auxiliary: Run, view: View) -> Directory:
    sources, source_files = top_layers(auxiliary, view)
    return Union(auxiliary.origin, [*sources, source_files])


def warn_on_entry(run: Run) -> None:
    """For a run below the top: of the options that find nothing in it."""
    if flags_for_runs(run.context.options):
        run.once(_warn_of_options)


def _warn_of_options(run: Run) -> None:
    require_worker_thread()
    warn_of_selection(run)
    warn_of_aliases(run)


def flags_for_runs(options: Options) -> list[str]:
    """Those given that apply to nothing but runs."""
    names: tuple[str, ...] = ("select", "trains", "where", "skip_suspect", "alias", "aliases")
    names += ("pulses", "min_modules", "geometry")
    defaults = Options()
    return [OPTIONS[n].flag for n in names if getattr(options, n) != getattr(defaults, n)]


def readme_layer(run: Run) -> Directory:
    """For a run below the top. The README.txt at the top speaks of other files too."""

    def lines() -> Iterator[str]:
        yield from heading_lines(run.directory)
        yield from readme_lines(run)
        yield "Those, and problems.txt, are at the top of the mount."

    return fixed_directory(run.origin, {"README.txt": lambda: text_file(run.origin, lines)})


def _listed_if(is_listed: bool, layer: Directory) -> Directory:
    return layer if is_listed else unlisted(layer)


def _identity(run: Run, name: str) -> Hashable:
    """Of something that is made from the whole run."""
    return run.origin.fingerprint, run.directory, run.selection.digest, name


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


def _trains_table(run: Run) -> Content:
    run.check_complete()
    require_worker_thread()
    ids, suspect = run.trains
    cache, identity = run.context.cache, _identity(run, "trains.csv")
    times = cache.get(identity, run.times, lambda times: times.nbytes)

    def read(start: int, stop: int) -> list[Any]:
        stamps = times[start:stop]
        text = np.datetime_as_string(stamps.astype("datetime64[ns]"), timezone="UTC").astype("S")
        return [ids[start:stop], (text, stamps == 0), suspect[start:stop]]

    return Table(CSV, ["trainId", "time", "suspect"], len(ids), read, cache, key=identity)
