"""Go through a whole run, for `runfs check`."""

from vfs.base.errors import InputError
from vfs.inputs.euxfel.alignment import examine_detector
from vfs.inputs.euxfel.check import examine_source, read_source
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.report import CheckReport, progress_bar


def _inspect_sources(run: Run, report: CheckReport, deep: bool) -> int:
    """Look at each source, and return how many keys they have."""
    keys = total = 0
    with progress_bar(f"Checking {run.directory}", len(run.sources), " sources") as advance:
        for name in run.sources:
            source = run.source(name)
            keys += len(source.key_names)
            total += examine_source(run, source)
            advance(1)
    for detector in run.detectors.values():
        examine_detector(run, detector)
    if deep:
        with progress_bar(f"Reading {run.directory}", total, "B") as advance:
            for name in run.sources:
                report.warnings += read_source(run, run.source(name), advance)
    return keys


def inspect_run(run: Run, report: CheckReport, deep: bool) -> None:
    """Look at a whole run for `runfs check`, and add its summary to the report."""
    keys = _inspect_sources(run, report, deep)
    if auxiliary := auxiliary_run(run):
        _inspect_sources(auxiliary, report, deep)
    if deep:
        try:
            run.metadata()
            run.times()
        except InputError as error:
            run.context.problems.add_error(error, "run.json or trains.csv can't be read")
    ids = run.trains.ids
    described = {
        "path": run.directory,
        "files": len(run.files),
        "sources": len(run.sources),
        "keys": keys,
        "trains": len(ids),
        "first_train": ids.item(0) if len(ids) else None,
        "last_train": ids.item(-1) if len(ids) else None,
        "suspect_trains": int(run.trains.suspect.sum()),
    }
    report.runs.append(described)
