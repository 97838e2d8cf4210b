"""A European XFEL run as an input type, and the options that apply to nothing else."""

from collections.abc import Sequence
from functools import partial

from vfs.base.errors import OUT_OF_REACH, InputError, UsageError, is_transient
from vfs.base.options import OPTIONS, Options
from vfs.inputs.euxfel.check import warnings_of
from vfs.inputs.euxfel.description import description_section
from vfs.inputs.euxfel.files import index_run_files
from vfs.inputs.euxfel.groups import alias_site, further_sections, source_sections
from vfs.inputs.euxfel.inspection import inspect_run
from vfs.inputs.euxfel.misses import check_selection, warn_of_selection
from vfs.inputs.euxfel.modules import check_detector_options
from vfs.inputs.euxfel.readme import readme_lines, readme_section
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.where import open_run
from vfs.inputs.filenames import is_clutter, is_named_as_run, is_named_as_run_file, may_be_run_file
from vfs.inputs.found import Found, Site, taken_names
from vfs.inputs.report import CheckReport
from vfs.model.group import Group, Section
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile

_RUN_OPTIONS = (
    "select",
    "trains",
    "where",
    "skip_suspect",
    "pulses",
    "min_modules",
    "geometry",
)


def find_run(site: Site, earlier: Sequence[Found]) -> Found:
    context, path = site.context, site.directory.path
    candidates = _candidates(site, taken_names(earlier))
    indexed = index_run_files(context, path, *candidates, site.is_one_file)
    run_files, unreadable, opened, unfinished = indexed
    run = open_run(context, path, run_files) if run_files else None
    of_run = {each.file.name for each in run_files}
    claimed = {
        name
        for name, entry in site.entries.items()
        if not (isinstance(entry, InputFile) and entry.is_directory)
        and (name in of_run or (not site.is_one_file and is_clutter(name, of_run)))
    }

    def check_options(input: str, may_hold_more: bool) -> None:
        has_lost_run = any(is_named_as_run_file(file.name) for file in unreadable)
        flags = _flags_for_runs(context.options)
        if flags and not (run or may_hold_more or has_lost_run):
            remedy = "write DATASET@where=CONDITION" if flags[0] == "--where" else "leave it out"
            raise UsageError(
                f"{flags[0]} applies to European XFEL runs, and {input} holds none; {remedy}"
            )
        check_selection(context, run)
        check_detector_options(context, run)

    found = Found(
        claimed=claimed | unfinished,
        opened=opened,
        unreadable=unreadable,
        # A file that is forbidden or gone leaves a gap, so it is looked for again too.
        awaited={e.path for e in unreadable.values() if is_transient(e) or e.code in OUT_OF_REACH},
        check_options=check_options,
    )
    if run is None:
        return found
    sources = partial(source_sections if site.is_top else entered_sections, run)
    return found._replace(
        nbytes=run.nbytes,
        data=Group(run.origin, "sources", context, sources),
        added=Group(run.origin, "added", context, partial(added_sections, run, is_top=site.is_top)),
        subject=run,
        alias_site=alias_site(run),
        readme_lines=partial(readme_lines, run),
        inspect=partial(_inspect, site, run),
    )


def run_among(found: Sequence[Found]) -> Run | None:
    return next((each.subject for each in found if isinstance(each.subject, Run)), None)


def entered_sections(run: Run) -> Sequence[Section]:
    """Return the sources of a run below the top, and warn of options that find nothing in it."""
    run.once(_warn_of_options)
    return source_sections(run)


def added_sections(run: Run, *, is_top: bool) -> Sequence[Section]:
    """Return the names that runfs adds to a run. At the top, README.txt speaks of more than it."""
    sections = [description_section(run), *further_sections(run)]
    return sections if is_top else [*sections, readme_section(run)]


def _candidates(site: Site, taken: set[str]) -> tuple[list[InputFile], dict[InputFile, InputError]]:
    """Return the files to look into, and stand-ins for the run files that `stat` failed on."""
    files, unreachable, problems = [], {}, site.context.problems
    for name, entry in site.entries.items():
        if name in taken:
            continue
        if isinstance(entry, InputFile):
            if entry.is_regular and (site.is_one_file or may_be_run_file(name)):
                files.append(entry)
        elif is_named_as_run(name):
            problems.add_error(entry, "the run can't be read")
        elif may_be_run_file(name):
            if is_named_as_run_file(name):
                unreachable[InputFile.unknown(entry.path)] = entry
            else:
                problems.add_error(entry, "the file is left out")
    return files, unreachable


def _flags_for_runs(options: Options) -> list[str]:
    """Return the flags that were given and apply to nothing but runs."""
    given = (name for name in _RUN_OPTIONS if getattr(options, name) != getattr(Options, name))
    return [OPTIONS[name].flag for name in given]


def _warn_of_options(run: Run) -> None:
    if _flags_for_runs(run.context.options):
        require_worker_thread()
        warn_of_selection(run)


def _inspect(site: Site, run: Run, report: CheckReport, deep: bool) -> None:
    report.warnings += warnings_of(run)
    if not site.is_top:
        warn_of_selection(run)
    inspect_run(run, report, deep)
