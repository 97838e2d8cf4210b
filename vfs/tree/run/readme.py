"""A run's part of README.txt: a screenful, for which only a few files are opened."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from math import prod

from vfs.base.errors import InputError, one_line
from vfs.base.options import Options
from vfs.formats.format import long_axes
from vfs.formats.registry import auto_format
from vfs.inputs.euxfel.jobs import CONTROL, INSTRUMENT
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.euxfel.variables import source_group
from vfs.model import KeyVariable
from vfs.steps.registry import apply_steps
from vfs.steps.results import StepError
from vfs.tree.forms import node_of
from vfs.tree.frames import has_frames
from vfs.tree.run.sources import path_of_key, path_of_source, source_path
from vfs.tree.view import View

_SOURCES_NAMED = 8
_SOURCES_TRIED = 6  # of each kind
_KEYS_TRIED = 20
_FILES_TRIED = 4  # of each source: `ls -l` of a run needs this text's size
_LIKELY_IMAGES = re.compile(r":xtdf|CAM|/DET/|/CORR/")
_STEPS_TITLE = "The mean image, and a region's sum in each (also @std, @max, @flat, @masked):"
_VIEW = View.of(Options())

_Example = tuple[Run, KeyVariable]  # a key whose paths are shown, in a run or only its beginning


def heading_lines(directory: str) -> list[str]:
    return [f"This is {one_line(directory)}, shown by runfs as plain files.", ""]


def readme_lines(run: Run) -> Iterator[str]:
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
    yield "A path is SOURCE/KEY/TRAIN.EXT, with .txt, .npy, .raw, .unf, .tif or .edf for EXT."
    yield "These open whether or not they are listed."
    sections: dict[str, list[str]] = {}
    for example in filter(None, (_example(run, CONTROL), _example(run, INSTRUMENT))):
        try:
            for title, path in _paths(*example):
                sections.setdefault(title, []).append(path)
        except InputError:
            continue  # problems.txt tells of it
    for title, paths in sections.items():
        yield title
        yield from (f"  {one_line(shlex.quote(path))}" for path in paths)
    yield ""
    yield "run.json has the metadata and the files; trains.csv each train's time."
    if run.once(auxiliary_run):
        yield "auxiliary/ has the REDUCTION and ERRATA sources, which describe the recording."
    yield ".as/whole/, .as/frames/ and .as/by-train/ list the other views."


def _paths(run: Run, key: KeyVariable) -> Iterator[tuple[str, str]]:

    def path(ending: str) -> str:
        return path_of_key(run, _VIEW, key, ending)

    train_id = key.trains().ids.item(0)
    extension = auto_format(key.train(train_id) or key).extension
    yield "One train:", f"{path('')}/{train_id}.{extension}"
    key.array()  # the rest needs trains that can be joined
    whole = path(".csv" if node_of(key, ".csv", _VIEW) else ".npy")
    yield "All trains of a key (.json in place of the extension describes it):", whole
    if run.source(key.source).is_control:
        yield "A source as a table:", path_of_source(run, _VIEW, key.source, ".csv")
    if has_frames(key):
        extension = "tif" if extension == "tif" else "npy"
        yield "One image a file:", f"{path('.frames')}/00000001.{extension}"
        corner = ",".join([":", *(f"0:{min(length, 20)}" for length in key.image_axes)])
        for steps, ending in (("@mean", f".{extension}"), (f"@{corner}@total", ".csv")):
            with contextlib.suppress(StepError):
                apply_steps(key, steps[1:])
                yield _STEPS_TITLE, path_of_key(run, _VIEW, key, ending, steps)


def _example(run: Run, section: str) -> _Example | None:
    """A plain number from a control source; from an instrument source, an image if possible."""

    names = [name for name, entry in run.sources.items() if section in entry.sections]
    if section == INSTRUMENT:
        names.sort(key=lambda name: not _LIKELY_IMAGES.search(name))
    first = None
    for name in names[:_SOURCES_TRIED]:
        if example := _best_key(run, name):
            if section == CONTROL or len(long_axes(example[1].image_axes)) > 1:
                return example
            first = first or example
    return first


def _best_key(run: Run, name: str) -> _Example | None:
    try:
        if len(files := run.sources[name].files) > _FILES_TRIED:
            run = Run(run.context, run.directory, files[:_FILES_TRIED], run.selection)
            if name not in run.sources:
                return None
        source = run.source(name)
        names = [key for key in source.key_names if not key.endswith("timestamp")]
        keys = source_group(run, name).members()
        tried = [keys[key] for key in names[: _KEYS_TRIED if source.is_control else None]]
        filled = [key for key in tried if len(key.trains().ids)]
    except InputError:
        return None

    def merit(key: KeyVariable) -> tuple[int, int]:
        entry = key.image_axes
        if source.is_control:
            return not entry, key.spec.dtype.kind == "f"
        return min(2, len(long_axes(entry))), prod(entry)

    return (run, max(filled, key=merit)) if filled else None
