"""A proposal's runs, each merged from raw/ and proc/."""

from collections.abc import Iterator, Sequence
from functools import partial

from vfs.base.errors import OUT_OF_REACH, InputError
from vfs.inputs.context import Context
from vfs.inputs.euxfel.run import Run, merge_runs
from vfs.inputs.euxfel.where import open_run
from vfs.inputs.filenames import is_named_as_run
from vfs.inputs.folder import FolderIndex, open_folder
from vfs.storage.input_file import InputFile, Origin
from vfs.tree.nodes import Directory, Layer, Node
from vfs.tree.run.top import readme_layer, run_layers, warn_on_entry
from vfs.tree.union import Union, deferred
from vfs.tree.view import View

_CLASSES = ("raw", "proc")

Place = InputFile | InputError


def proposal_layers(folder: FolderIndex, view: View) -> list[Directory]:
    """The merged rNNNN directories, if this folder is a proposal."""
    return [_runs(folder, view)] if _classes_in(folder) else []


def runs_readme_lines(folder: FolderIndex) -> Iterator[str]:
    """From this directory's listing alone: its reader may have no right to those below."""
    runs = sorted(n for n in folder.listed if is_named_as_run(n) and _directory_in(folder, n))
    classes = _classes_in(folder)
    if runs:
        span = f"{len(runs)} directories, {runs[0]} to {runs[-1]}" if runs[1:] else runs[0]
        yield f"European XFEL runs, going by their names: {span}."
    if classes:
        where = " or ".join(f"{name}/" for name in classes)
        yield f"As in a European XFEL proposal, each run rNNNN in {where} is also listed here."
        yield "  rNNNN/ has each source from raw if it is there, else from proc."
        yield from (f"  {name}/rNNNN/ has {name} alone." for name in classes)
    if runs or classes:
        run = runs[0] if runs else "rNNNN"
        yield "A run is indexed when it is first entered. In each:"
        yield f"  {run}/README.txt             its sources, with paths to try"
        yield f"  {run}/SOURCE/KEY/TRAIN.npy   one train; also .txt, .raw, .unf, .tif or .edf"
        yield f"  {run}/SOURCE/KEY.npy         all trains of a key; .csv for a table"
        yield f"  {run}/run.json               its metadata and files"
        yield ""


def _classes_in(folder: FolderIndex) -> list[str]:
    return [name for name in _CLASSES if name in folder.shown and _directory_in(folder, name)]


def _directory_in(folder: FolderIndex, name: str) -> Place | None:
    """An error where there may be a directory that can't be reached, as behind a dangling link."""
    entry = folder.shown.get(name) or folder.entries.get(name)
    if isinstance(entry, InputError):
        return entry
    return entry if entry and entry.is_directory and name in folder.shown else None


def _runs(proposal: FolderIndex, view: View) -> Directory:
    """The directories rNNNN that are in raw/ or proc/."""

    def names() -> Sequence[str]:
        return sorted(
            {
                name
                for folder in _classes(proposal).values()
                if isinstance(folder, FolderIndex)
                for name in folder.entries
                if is_named_as_run(name) and _directory_in(folder, name)
            }
        )

    def lookup(name: str) -> Node | None:
        if not is_named_as_run(name):
            return None
        places: dict[str, Place] = {}
        on_the_way = []
        for storage_class, folder in _classes(proposal).items():
            if isinstance(folder, InputError):
                places[storage_class] = folder
            elif place := _directory_in(folder, name):
                places[storage_class] = place
                on_the_way.append(folder.directory)
        if not on_the_way:
            return None
        directories = [place for place in places.values() if isinstance(place, InputFile)]
        origin = Origin.of([*directories, *on_the_way])
        context = proposal.context
        return deferred(origin, partial(_merged_run, context, origin, places, view))

    return Layer(Origin.of([proposal.directory]), names, lookup)


def _classes(proposal: FolderIndex) -> dict[str, FolderIndex | InputError]:
    """Only a denial or a dangling link is an answer: another failure may pass."""
    classes: dict[str, FolderIndex | InputError] = {}
    for name in _CLASSES:
        if place := _directory_in(proposal, name):
            try:
                classes[name] = _open(proposal.context, place)
            except InputError as error:
                if error.code not in OUT_OF_REACH:
                    raise
                proposal.context.problems.add_error(error, "its runs can't be read")
                classes[name] = error.copy()
    return classes


def _open(context: Context, place: Place) -> FolderIndex:
    if isinstance(place, InputError):
        raise place.copy()
    return open_folder(context, place).index


def _merged_run(context: Context, origin: Origin, places: dict[str, Place], view: View) -> Union:
    raw, proc = (_folder(context, places, storage_class) for storage_class in _CLASSES)
    run = context.cache.get(
        ("merged", raw and raw.version, proc and proc.version),
        lambda: _merge(raw, proc),
        lambda run: run.nbytes if run else 0,
        pinned=True,
    )
    if run is None:
        return Union(origin, [])
    warn_on_entry(run)
    theirs, ours = run_layers(run, view)
    return Union(origin, [*theirs, *ours, readme_layer(run)])


def _merge(raw: FolderIndex | None, proc: FolderIndex | None) -> Run | None:
    lost = raw.unreadable if raw else {}
    if run := merge_runs(raw.run if raw else None, proc.run if proc else None, lost, open_run):
        return run
    for folder in filter(None, (raw, proc)):
        for error in folder.unreadable.values():
            raise error.copy()
    return None


def _folder(context: Context, places: dict[str, Place], storage_class: str) -> FolderIndex | None:
    if (place := places.get(storage_class)) is None:
        return None
    try:
        return _open(context, place)
    except InputError as error:
        # Without raw, nobody can tell which of proc's names would mean raw data.
        if storage_class == "raw" or error.code not in OUT_OF_REACH or "raw" not in places:
            raise
        context.problems.add_error(error, "only raw is shown")
        return None
