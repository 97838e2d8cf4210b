"""A run's raw and processed files as one run."""

from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.run_file import RunFile
from vfs.layouts.euxfel.summary import Summary


def merge_runs(raw: Run, proc: Run) -> Run:
    """As in EXtra-data's default, a name that raw has, legacy or not, means raw's data."""
    taken = {*raw.recorded_sources, *raw.recorded_legacy}

    def remainder(summary: Summary) -> Summary:
        sources = tuple(source for source in summary.sources if source[1] not in taken)
        # A link to a name that raw took would lead to other data than it does in proc.
        legacy = tuple(link for link in summary.legacy if taken.isdisjoint(link))
        return summary._replace(sources=sources, legacy=legacy)

    extra: list[RunFile] = []
    for file in proc.recorded:
        if (summary := remainder(file.summary)).sources:
            extra.append(file.with_summary(summary))
    return Run(raw.context, raw.directory, [*raw.recorded, *extra]) if extra else raw
