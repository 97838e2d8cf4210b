"""A run's raw and processed files as one run."""

from collections.abc import Iterable

from vfs.layouts.euxfel.naming import file_facts
from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.run_file import RunFile, UnreadFile
from vfs.problems import Problem
from vfs.storage.files import InputFile


def merge_runs(raw: Run | None, proc: Run | None, lost: Iterable[InputFile]) -> Run | None:
    """As in EXtra-data's default, a name that raw has, legacy or not, means raw's data.

    `lost` are raw's unreadable files.
    """
    if proc is None:
        return raw
    raw_files = raw.recorded if raw else []
    taken = {*raw.recorded_sources, *raw.recorded_legacy} if raw else set()
    taken |= _names_in_doubt(proc, raw_files, lost)
    extra = []
    for file in proc.recorded:
        summary = file.summary
        sources = tuple(source for source in summary.sources if source[1] not in taken)
        # A link to a name that raw took would lead to other data than it does in proc.
        legacy = tuple(link for link in summary.legacy if taken.isdisjoint(link))
        if sources:
            extra.append(file.with_summary(summary._replace(sources=sources, legacy=legacy)))
    if raw or extra:
        extra += [file for file in proc.unread if not file.summary.sources]
    if not extra:
        return raw
    return Run(proc.context, (raw or proc).directory, [*raw_files, *extra]) if taken else proc


def _names_in_doubt(proc: Run, readable: Iterable[RunFile], lost: Iterable[InputFile]) -> set[str]:
    """Corrected data must not take a raw source's place because all its files are unreadable."""
    silent = {_aggregator(file): file for file in lost}
    for each in readable:
        if not isinstance(each, UnreadFile):
            silent.pop(_aggregator(each.file), None)
    silent.pop(None, None)
    in_doubt = set()
    for file, _, summary in proc.recorded:
        if unreadable := silent.get(_aggregator(file)):
            names = [*(name for _, name in summary.sources), *(old for old, _ in summary.legacy)]
            for name in names:
                if "/CORR/" not in name:  # the facility gives such names to corrected data alone
                    in_doubt.add(name)
                    cause = "this unreadable file may hold the source"
                    consequence = "proc's source of that name is only under proc/"
                    proc.context.problems.add(Problem(unreadable.path, cause, consequence, name))
    return in_doubt


def _aggregator(file: InputFile) -> object:
    return file_facts(file.name)["aggregator"]
