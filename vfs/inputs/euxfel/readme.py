"""The part of README.txt that describes a run. It fits a screen, and opens only a few files."""

import re
import shlex
from collections.abc import Iterator
from math import prod

from vfs.base.errors import InputError, one_line
from vfs.inputs.euxfel.detectors import XTDF, module_of
from vfs.inputs.euxfel.groups import source_path
from vfs.inputs.euxfel.jobs import CONTROL, INSTRUMENT
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.euxfel.variables import keys_of
from vfs.inputs.found import heading_lines
from vfs.model.group import Section, Text, section_of
from vfs.model.variable import Variable

_SOURCES_NAMED = 8
_SOURCES_TRIED = 6  # of each kind
_KEYS_TRIED = 20
_FILES_TRIED = 4  # of each source: `ls -l` of a run needs this text's size
_LIKELY_IMAGES = re.compile(r":xtdf|CAM|/DET/|/CORR/")
_WHOLE_TITLE = "All trains of a key (KEY.json gives its type, shape and units):"
_STEPS_TITLE = "The mean of all images, and the sum of one corner of each (also try @std, @max):"
_MOST_COLUMNS = 1000  # for a table to be the better example
_REGION_SIDE = 20


def readme_section(run: Run) -> Section:
    """Return the README.txt of a run that is a subdirectory of the input."""

    def lines() -> Iterator[str]:
        yield from heading_lines(run.directory)
        yield from readme_lines(run)
        yield "You will find .as/ and problems.txt at the top of the mount."

    return section_of({"README.txt": lambda: Text(run.origin, lines)})


def readme_lines(run: Run) -> Iterator[str]:
    """Yield a summary of the run, and paths to try in it."""
    ids = run.trains.ids
    span = f" ({ids[0]} to {ids[-1]})" if len(ids) else ""
    yield (
        f"A European XFEL run: {len(ids)} trains{span}, {len(run.sources)} sources, "
        f"{len(run.files)} files."
    )
    if run.unread:
        yield "It may have more, in files that can't be read just now; problems.txt names them."
    for name in list(run.sources)[:_SOURCES_NAMED]:
        yield f"  {one_line(source_path(name))}/"
    if len(run.sources) > _SOURCES_NAMED:
        yield f"  and {len(run.sources) - _SOURCES_NAMED} more, which run.json names"
    yield ""
    yield "A path is SOURCE/KEY/TRAIN.EXT, where EXT is txt, npy, raw, unf, tif or edf."
    yield "The following paths all open, even those that ls doesn't show."
    sections: dict[str, list[str]] = {}
    for key in filter(None, (_example(run, CONTROL), _example(run, INSTRUMENT))):
        try:
            for title, path in _paths(run, key):
                sections.setdefault(title, []).append(path)
        except InputError:
            continue  # problems.txt reports it
    for title, paths in sections.items():
        yield title
        yield from (f"  {one_line(shlex.quote(path))}" for path in paths)
    yield ""
    yield "run.json has the run's metadata and files, and trains.csv has the time of each train."
    if run.once(auxiliary_run):
        yield "auxiliary/ has the REDUCTION and ERRATA sources, which describe the recording."
    yield "To list whole keys, images or trains, look in .as/whole/, .as/frames/ or .as/by-train/."


def _paths(run: Run, key: Variable) -> Iterator[tuple[str, str]]:
    """Yield example paths of a key, each with the title that it stands under."""
    path, dtype, entry = f"{source_path(key.source)}/{key.name}", key.spec.dtype, key.image_axes
    is_text = dtype.kind == "S"
    is_number = dtype.kind in "biu" or dtype.char in "fd"
    is_image = is_number and len(_long_axes(key)) > 1
    extension = ".tif" if is_image else ".txt" if is_number or is_text else ".npy"
    yield "One train:", f"{path}/{key.train_index.ids.item(0)}{extension}"

    key.array()  # raises if the trains can't be joined, which the other examples need
    is_table = (is_number or is_text) and 0 < prod(entry) <= _MOST_COLUMNS
    yield _WHOLE_TITLE, path + (".csv" if is_table else ".npy")
    if CONTROL in run.sources[key.source].sections:
        yield "All keys of a source, as a table:", f"{source_path(key.source)}.csv"
    if not is_image or 0 in entry:
        return

    images, frames_title = path, "One image a file:"
    region = [f"0:{min(length, _REGION_SIDE)}" for length in entry]
    if _has_gain_levels(key):
        images, region[0] = f"{path}@:,0", "0"
        frames_title = "One image a file (@:,0 takes the signal, and @:,1 the gain level):"
    yield frames_title, f"{images}.frames/00000001.tif"
    yield _STEPS_TITLE, f"{images}@mean.tif"
    yield _STEPS_TITLE, f"{path}@:,{','.join(region)}@total.csv"


def _has_gain_levels(key: Variable) -> bool:
    """Return whether each entry is two images, the signal and the gain level, as in a raw AGIPD."""
    module, entry = module_of(key.source), key.image_axes
    return module is not None and module[0].family is XTDF and len(entry) == 3 and entry[0] == 2


def _long_axes(key: Variable) -> list[int]:
    return [length for length in key.image_axes if length != 1]


def _example(run: Run, section: str) -> Variable | None:
    """Return a key to show: a control source's number, or an instrument source's image."""
    names = [name for name, entry in run.sources.items() if section in entry.sections]
    if section == INSTRUMENT:
        names.sort(key=lambda name: not _LIKELY_IMAGES.search(name))
    first = None
    for name in names[:_SOURCES_TRIED]:
        if example := _best_key(run, name):
            if section == CONTROL or len(_long_axes(example)) > 1:
                return example
            first = first or example
    return first


def _best_key(run: Run, name: str) -> Variable | None:
    """Return the key of a source that makes the best example, or None if none can be read."""
    try:
        if len(files := run.sources[name].files) > _FILES_TRIED:
            run = Run(run.context, run.directory, files[:_FILES_TRIED], run.selection)
            if name not in run.sources:
                return None
        source = run.source(name)
        names = [key for key in source.key_names if not key.endswith("timestamp")]
        load = keys_of(run, name).load
        tried = [load(key) for key in names[: _KEYS_TRIED if source.is_control else None]]
        filled = [key for key in tried if len(key.train_index.ids)]
    except InputError:
        return None

    def merit(key: Variable) -> tuple[int, int]:
        entry = key.image_axes
        if source.is_control:
            return not entry, key.spec.dtype.kind == "f"
        return min(2, len(_long_axes(key))), prod(entry)

    return max(filled, key=merit, default=None)
