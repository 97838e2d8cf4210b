"""A proposal's runs, each merged from raw/ and proc/."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from vfs.base.errors import OUT_OF_REACH, InputError
from vfs.base.problems import Problem
from vfs.inputs.aliases import AliasSite
from vfs.inputs.euxfel.files import RunFile, UnreadFile
from vfs.inputs.euxfel.groups import alias_site
from vfs.inputs.euxfel.input import added_sections, entered_sections, run_among
from vfs.inputs.euxfel.run import Run, aggregator_of
from vfs.inputs.euxfel.where import open_run
from vfs.inputs.filenames import is_named_as_run
from vfs.inputs.folder import FolderIndex, open_folder
from vfs.inputs.found import Found, Site
from vfs.inputs.listings import Entries
from vfs.model.group import Group, Section
from vfs.storage.input_file import InputFile, Origin

_CLASSES = ("raw", "proc")

Place = InputFile | InputError


def find_proposal(site: Site, earlier: Sequence[Found]) -> Found:
    """Find the runs in raw/ and proc/. Nothing is indexed until one of them is entered."""
    found = Found() if run_among(earlier) else Found(readme_lines=partial(_readme_lines, site))
    if not _classes_in(site):
        return found
    sections = [Section(partial(_run_group, site), partial(_run_names, site))]
    return found._replace(
        added=Group(Origin.of([site.directory]), "runs", site.context, sections.copy),
        alias_site_below=partial(_alias_site, site),
    )


def _readme_lines(site: Site) -> Iterator[str]:
    """Describe the runs by their names alone, as the reader may not be allowed to enter them."""
    entries = site.entries
    runs = sorted(
        name for name in entries if is_named_as_run(name) and _is_directory(entries[name])
    )
    classes = _classes_in(site)
    if runs:
        span = f"{len(runs)} directories, {runs[0]} to {runs[-1]}" if runs[1:] else runs[0]
        yield f"European XFEL runs, going by their names: {span}."
    if classes:
        where = " or ".join(f"{name}/" for name in classes)
        yield f"As in a European XFEL proposal, each run rNNNN in {where} is also listed here."
        yield "  rNNNN/ takes each source from raw if it is there, and otherwise from proc."
        yield from (f"  {name}/rNNNN/ has {name} alone." for name in classes)
    if runs or classes:
        run = runs[0] if runs else "rNNNN"
        yield "Entering a run for the first time takes a moment. Each run has these files:"
        yield f"  {run}/README.txt             its sources, with paths to try"
        yield f"  {run}/SOURCE/KEY/TRAIN.npy   one train; also .txt, .raw, .unf, .tif or .edf"
        yield f"  {run}/SOURCE/KEY.npy         all trains of a key; .csv for a table"
        yield f"  {run}/run.json               its metadata and files"
        yield ""


def _is_directory(entry: Place) -> bool:
    """Return whether it is a directory, or may be one that can't be reached just now."""
    return entry.code not in OUT_OF_REACH if isinstance(entry, InputError) else entry.is_directory


def _classes_in(site: Site) -> list[str]:
    return [n for n in _CLASSES if n in site.entries and _is_directory(site.entries[n])]


def _place_in(entries: Entries, name: str) -> Place | None:
    """Return a directory, or the error where there may be one, as behind a dangling link."""
    entry = entries.get(name)
    return entry if isinstance(entry, InputError) or (entry and entry.is_directory) else None


def _run_in(folder: FolderIndex, name: str) -> Place | None:
    place = _place_in(folder.shown if name in folder.shown else folder.entries, name)
    return place if name in folder.shown or isinstance(place, InputError) else None


def _run_names(proposal: Site) -> set[str]:
    folders = [each for each in _classes(proposal).values() if isinstance(each, FolderIndex)]
    return {
        name
        for folder in folders
        for name in folder.entries
        if is_named_as_run(name) and _run_in(folder, name)
    }


def _places_of(proposal: Site, name: str) -> tuple[dict[str, Place], list[InputFile]]:
    """Return a run's directory in each storage class, and the directories that hold those."""
    places: dict[str, Place] = {}
    on_the_way = []
    for storage_class, folder in _classes(proposal).items():
        if isinstance(folder, InputError):
            places[storage_class] = folder
        elif place := _run_in(folder, name):
            places[storage_class] = place
            on_the_way.append(folder.directory)
    return places, on_the_way


def _run_group(proposal: Site, name: str) -> Group | None:
    if not is_named_as_run(name):
        return None
    places, on_the_way = _places_of(proposal, name)
    if not on_the_way:
        return None
    directories = [place for place in places.values() if isinstance(place, InputFile)]
    origin = Origin.of([*directories, *on_the_way])
    return Group(origin, name, proposal.context, partial(_run_sections, proposal, places), name)


def _run_sections(proposal: Site, places: dict[str, Place]) -> Sequence[Section]:
    run = _merged_run(proposal, places)
    return [*entered_sections(run), *added_sections(run, is_top=False)] if run else []


def _alias_site(proposal: Site, name: str) -> AliasSite | None:
    run = _merged_run(proposal, _places_of(proposal, name)[0])
    return alias_site(run) if run else None


def _classes(proposal: Site) -> dict[str, FolderIndex | InputError]:
    """Return the indexes of raw/ and proc/, or the error of one that is forbidden or dangling.

    Any other error is raised, since it may be temporary.
    """
    classes: dict[str, FolderIndex | InputError] = {}
    for name in _CLASSES:
        if place := _place_in(proposal.entries, name):
            try:
                classes[name] = _open(proposal, place)
            except InputError as error:
                if error.code not in OUT_OF_REACH:
                    raise
                proposal.context.problems.add_error(error, "its runs can't be read")
                classes[name] = error.copy()
    return classes


def _open(proposal: Site, place: Place) -> FolderIndex:
    if isinstance(place, InputError):
        raise place.copy()
    return open_folder(proposal.context, proposal.input_types, place).index


def _merged_run(proposal: Site, places: dict[str, Place]) -> Run | None:
    raw, proc = (_folder(proposal, places, storage_class) for storage_class in _CLASSES)
    return proposal.context.cache.get(
        ("merged", raw and raw.version, proc and proc.version),
        lambda: _merge(raw, proc),
        lambda run: run.nbytes if run else 0,
        pinned=True,
    )


def _merge(raw: FolderIndex | None, proc: FolderIndex | None) -> Run | None:
    lost = raw.unreadable if raw else {}
    raw_run, proc_run = (run_among(folder.found) if folder else None for folder in (raw, proc))
    if run := _merge_runs(raw_run, proc_run, lost):
        return run
    for folder in filter(None, (raw, proc)):
        for error in folder.unreadable.values():
            raise error.copy()
    return None


def _folder(proposal: Site, places: dict[str, Place], storage_class: str) -> FolderIndex | None:
    if (place := places.get(storage_class)) is None:
        return None
    try:
        return _open(proposal, place)
    except InputError as error:
        # Without raw, nobody can tell which of proc's names would mean raw data.
        if storage_class == "raw" or error.code not in OUT_OF_REACH or "raw" not in places:
            raise
        proposal.context.problems.add_error(error, "only raw is shown")
        return None


def _merge_runs(raw: Run | None, proc: Run | None, lost: Iterable[InputFile]) -> Run | None:
    """Merge two runs. As in EXtra-data, a name that raw has, legacy or not, means raw's data.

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
        extra += [f for f in proc.recorded if isinstance(f, UnreadFile) and not f.summary.sources]
    if not extra:
        return raw
    return open_run(proc.context, (raw or proc).directory, [*raw_files, *extra]) if taken else proc


def _names_in_doubt(proc: Run, readable: Iterable[RunFile], lost: Iterable[InputFile]) -> set[str]:
    """Return the sources in proc that an unreadable raw file may also have."""
    silent = {aggregator_of(file): file for file in lost}
    for each in readable:
        if not isinstance(each, UnreadFile):
            silent.pop(aggregator_of(each.file), None)
    silent.pop(None, None)
    in_doubt = set()
    for file, _, summary in proc.recorded:
        if unreadable := silent.get(aggregator_of(file)):
            names = [*(name for _, name in summary.sources), *(old for old, _ in summary.legacy)]
            for name in names:
                if "/CORR/" not in name:  # the facility gives such names to corrected data alone
                    in_doubt.add(name)
                    cause = "this unreadable file may hold the source"
                    consequence = "proc's source of that name is only under proc/"
                    proc.context.problems.add(Problem(unreadable.path, cause, consequence, name))
    return in_doubt
