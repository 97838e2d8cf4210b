"""Report a selection that matches nothing.

It is an error if the run itself is mounted, and a warning for one run among several.
"""

from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import UsageError
from vfs.base.problems import Problem
from vfs.inputs.context import Context
from vfs.inputs.euxfel.matching import keys_by_file
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.select import Pattern, Selection, selection_in

_NO_TRAIN_YET = "--trains or --where leaves no train so far"
_IDS_NAMED = 5
_NAMES_OFFERED = 3
_MAX_NAMES_COMPARED = 5000
_MAX_SOURCES_SEARCHED = 200


def check_selection(context: Context, run: Run | None) -> None:
    """Raise UsageError for a bad --select or --trains. `run` is the one that is mounted."""
    selection = selection_in(context)
    if run is None:
        return
    for pattern in run.unmatched:
        raise UsageError(_no_match(run, pattern))
    if run.selection.flaw:
        raise UsageError(run.selection.flaw)
    if _awaits_trains(run):
        _warn(run, _NO_TRAIN_YET)
    elif selection.trains is not None and not len(run.trains.ids):
        raise UsageError(f"--trains: {_why_no_trains(run, selection)}")
    elif selection.trains is not None:
        _warn_of_absent(run, selection.trains.singles)


def warn_of_selection(run: Run) -> None:
    """Warn if the selection misses one run among several, as it may be meant for the others."""
    selection = selection_in(run.context)
    if selection.patterns and not (run.sources or run.detectors):
        for pattern in run.unmatched[:_NAMES_OFFERED]:
            _warn(run, _no_match(run, pattern))
    elif run.selection.flaw:
        _warn(run, run.selection.flaw)
    elif _awaits_trains(run):
        _warn(run, _NO_TRAIN_YET)
    elif selection.trains is not None and not len(run.trains.ids):
        _warn(run, f"--trains: {_why_no_trains(run, selection)}")
    elif selection.trains is not None:
        ids, span = selection.trains.singles, _span(run)
        _warn_of_absent(run, ids[(span[0] <= ids) & (ids <= span[-1])])


def _awaits_trains(run: Run) -> bool:
    is_watched = bool(run.context.options.watch)
    return is_watched and run.selection.trains is not None and not len(run.trains.ids)


def _warn(run: Run, cause: str) -> None:
    run.context.problems.add(Problem(run.directory, cause, is_warning=True))


def _warn_of_absent(run: Run, listed: NDArray[np.uint64]) -> None:
    absent = np.setdiff1d(listed, run.recorded_trains().ids)
    for first, last in {file.span for file in run.unread}:  # these may well be there
        absent = absent[(absent < np.uint64(first)) | (absent > np.uint64(last))]
    if len(absent):
        named = ", ".join(map(str, absent[:_IDS_NAMED]))
        if len(absent) > _IDS_NAMED:
            named += ", ..."
        _warn(run, f"--trains: the run lacks {len(absent)} of the IDs listed: {named}")


def _no_match(run: Run, pattern: Pattern) -> str:
    hint = "; repeat --select for several patterns" if "," in pattern.text else ""
    if names := _nearest_names(run, pattern):
        hint += f"; did you mean {' or '.join(names)}?"
    return f"--select {pattern.text}: no source or key matches{hint}"


def _span(run: Run) -> NDArray[np.uint64]:
    """Return the IDs that show the run's range, without stray ones far from the rest."""
    ids, suspect = run.recorded_trains()
    return ids if suspect.all() else ids[~suspect]


def _why_no_trains(run: Run, selection: Selection) -> str:
    ids, suspect = run.recorded_trains()
    if not len(ids):
        return f"{run.directory} has no trains"
    span = _span(run)
    extent = f"{run.directory}, whose trains run from {span[0]} to {span[-1]}"
    if selection.takes(ids, suspect).any():
        return f"the selected sources have none of these in {extent}"
    if selection.takes(ids, np.zeros_like(suspect)).any():
        return f"--skip-suspect leaves none of these in {extent}"
    return f"none of these is in {extent}"


def _nearest_names(run: Run, pattern: Pattern) -> list[str]:
    sources = run.recorded_sources
    names = [*sources, *run.recorded_legacy, *run.recorded_detectors]
    likely = [name for name in sources if pattern.may_take_keys_of(name)]
    for source in (likely or _nearest(pattern.text, list(sources)))[:_MAX_SOURCES_SEARCHED]:
        for keys in keys_by_file(run.context, source, sources[source]):
            names += [f"{source}/{key}" for key in keys or ()]
    return _nearest(pattern.text, names[:_MAX_NAMES_COMPARED])


def _nearest(text: str, names: list[str]) -> list[str]:
    """Return the names that hold most of the typed text, since a glob spells out only a part."""
    typed = text.lower().replace("*", "")[:300]
    matcher = SequenceMatcher(b=typed, autojunk=False)

    def distance(name: str) -> tuple[int, int]:
        matcher.set_seq1(name.lower()[-300:])
        shared = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
        return -shared, len(name)

    return sorted(names, key=distance)[:_NAMES_OFFERED]
