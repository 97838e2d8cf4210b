"""What --select, --trains, --where and --skip-suspect ask for, and what of a run that reaches.

A selection that misses is an error for the run that is mounted, and a warning for one below.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import InputError, UsageError
from vfs.base.problems import Problem
from vfs.inputs.context import Context
from vfs.inputs.euxfel.jobs import Summary, key_names, scan_run_values, scan_source
from vfs.inputs.euxfel.trains import MAX_LIST_BYTES, Range, TrainSet, parse_file, parse_list
from vfs.steps.expression import Condition

if TYPE_CHECKING:
    from vfs.inputs.euxfel.files import SourceEntry
    from vfs.inputs.euxfel.run import Run


_TOKEN = re.compile(r"\[!?(?:\][^\]]*|[^\]]+)\]|.", re.DOTALL)

_NO_TRAIN_YET = "--trains or --where leaves no train so far"
_IDS_NAMED = 5
_NAMES_OFFERED = 3
_MAX_NAMES_COMPARED = 5000
_MAX_SOURCES_SEARCHED = 200


class Pattern:
    """One glob of --select. A name also matches itself, so that any name can be pasted."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._glob = glob = text.strip().removeprefix("./").strip("/")
        # A key has no slash, so a source's name must use up the glob as far as its last one.
        ends = [token.end() for token in _TOKEN.finditer(glob)]
        self._heads = [glob[:end] for end in ends if end > glob.rfind("/")]

    def _matches(self, name: str) -> bool:
        return name == self._glob or fnmatchcase(name, self._glob)

    def takes_all_of(self, source: str) -> bool:
        return self._matches(source) or (self._glob.endswith("*") and self._matches(f"{source}/"))

    def may_take_keys_of(self, source: str) -> bool:
        """Told from the name alone: where this is false, the source need not be scanned."""
        return any(
            self._glob.startswith(prefix) or any(fnmatchcase(prefix, h) for h in self._heads)
            for prefix in (f"{source}/", f"{source}/RUN/")
        )

    def takes_key(self, source: str, key: str) -> bool:
        """`key` is `RUN/NAME` for a value recorded once, which also goes by `NAME` alone."""
        spellings = {key, key.removeprefix("RUN/")}
        spellings |= {spelling.removesuffix(".value") for spelling in spellings}
        if key.startswith("RUN/") and self._glob == f"{source}/RUN":
            return True
        return any(self._matches(f"{source}/{spelling}") for spelling in spellings)


@dataclass(frozen=True)
class Selection:
    """The sources, keys and trains that the options ask for."""

    patterns: tuple[Pattern, ...]
    trains: TrainSet | None
    skip_suspect: bool
    digest: bytes  # differs between selections
    conditions: tuple[Condition, ...] = ()  # of --where; for each run, they narrow `trains`
    flaw: str | None = None  # why they don't suit that run

    @property
    def takes_all_trains(self) -> bool:
        return self.trains is None and not self.skip_suspect

    def takes(self, ids: NDArray[np.uint64], suspect: NDArray[np.bool_]) -> NDArray[np.bool_]:
        taken: NDArray[np.bool_] = ids != 0
        if self.trains is not None:
            taken &= self.trains.contains(ids)
        if self.skip_suspect:
            taken &= ~suspect
        return taken

    def trains_in(self, summary: Summary) -> NDArray[np.uint64]:
        return summary.train_ids[self.takes(summary.train_ids, summary.suspect)]


def selection_in(context: Context) -> Selection:
    """Raises UsageError for a bad --trains or --where."""
    return context.once(_parse_selection)


def _parse_selection(context: Context) -> Selection:
    options = context.options
    ranges = [each for text in options.trains for each in _ranges(context, text)]
    trains = TrainSet(ranges) if options.trains else None
    chosen = options.select, ranges, options.skip_suspect, options.pulses, options.min_modules
    digest = hashlib.sha256(ascii(chosen).encode()).digest()
    return Selection(
        tuple(map(Pattern, options.select)),
        trains,
        options.skip_suspect,
        digest,
        conditions=tuple(map(Condition, options.where)),
    )


def _ranges(context: Context, text: str) -> list[Range]:
    def read() -> bytes:
        with open(text[1:], "rb") as file:
            return file.read(MAX_LIST_BYTES + 1)

    try:
        if text.startswith("@"):
            return parse_file(context.storage.call(text[1:], read))
        if ranges := parse_list(text):
            return ranges
        raise ValueError("give a train ID or a range")
    except InputError as error:
        raise UsageError(f"--trains {text}: {error.cause}") from None
    except ValueError as error:
        shown = text if text.startswith("@") or len(text) < 60 else f"{text[:60]}..."
        raise UsageError(f"--trains {shown}: {error}") from None


class Matches(NamedTuple):
    """The sources and legacy names that patterns reach, and the patterns that reach nothing."""

    sources: dict[str, SourceEntry]
    legacy: dict[str, str]
    unmatched: list[Pattern]


def match_sources(
    context: Context,
    patterns: Sequence[Pattern],
    sources: Mapping[str, SourceEntry],
    legacy: Mapping[str, str],
) -> Matches:
    if not patterns:
        return Matches(dict(sources), dict(legacy), [])
    real = {name: name for name in sources} | dict(legacy)
    by_name = {each: [name for name in real if each.takes_all_of(name)] for each in patterns}
    matched = {pattern for pattern in patterns if by_name[pattern]}
    reached = {name for names in by_name.values() for name in names}
    whole = {real[name] for name in reached}

    for name, source in real.items():
        open_patterns = [
            pattern
            for pattern in patterns
            if not (name in reached and pattern in matched) and pattern.may_take_keys_of(name)
        ]
        if not open_patterns:
            continue
        # *XGM* could match a key of any source. It must not cost a scan of all the run's files.
        is_thorough = not all(by_name[pattern] for pattern in open_patterns)
        for keys in keys_by_file(context, source, sources[source], is_thorough):
            hits = [
                pattern
                for pattern in open_patterns
                if keys is None or any(pattern.takes_key(name, key) for key in keys)
            ]
            if hits:
                matched.update(hits)
                reached.add(name)
                open_patterns = [pattern for pattern in open_patterns if pattern not in matched]
            if not open_patterns:
                break

    names: dict[str, tuple[str, ...]] = {}
    for name in sorted(reached):
        names[real[name]] = (*names.get(real[name], ()), name)
    return Matches(
        {
            source: entry._replace(keys_matched_as=() if source in whole else names[source])
            for source, entry in sources.items()
            if source in names
        },
        {old: new for old, new in legacy.items() if old in reached},
        [pattern for pattern in patterns if pattern not in matched],
    )


def keys_by_file(
    context: Context, source: str, entry: SourceEntry, is_thorough: bool = False
) -> Iterator[list[str] | None]:
    """Of the first sound file, or of each. None where a file can't tell just now."""
    storage, policy = context.storage, context.policy
    files = [file.file for file in entry.files]
    has_seen_run_values = False
    for batch in (files[:1], files[1:]):
        scans = storage.index_each(batch, scan_source, source, entry.sections, policy)
        for file, scan in zip(batch, scans, strict=True):
            if isinstance(scan, InputError):
                yield [] if scan.is_damage else None
                continue
            yield list(key_names(path for _, path in scan.datasets))
            if scan.has_run_values and not has_seen_run_values:
                has_seen_run_values = True
                (values,) = storage.index_each([file], scan_run_values, source, policy)
                if isinstance(values, InputError):
                    yield [] if values.is_damage else None
                else:
                    yield [f"RUN/{name}" for name in key_names(values)]
            if not is_thorough:
                return


def check_selection(context: Context, run: Run | None) -> None:
    """At open: raise UsageError for a bad --select or --trains. `run` is the top one."""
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
    """For a run below the top: the selection may be meant for the others."""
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
        named = ", ".join(map(str, absent[:_IDS_NAMED])) + ", ..." * (len(absent) > _IDS_NAMED)
        _warn(run, f"--trains: the run lacks {len(absent)} of the IDs listed: {named}")


def _no_match(run: Run, pattern: Pattern) -> str:
    hint = "; repeat --select for several patterns" if "," in pattern.text else ""
    if names := _nearest_names(run, pattern):
        hint += f"; did you mean {' or '.join(names)}?"
    return f"--select {pattern.text}: no source or key matches{hint}"


def _span(run: Run) -> NDArray[np.uint64]:
    """The IDs that tell the run's range, which a rogue one would make useless."""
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
    """By how much of the typed text a name holds, since a glob spells out only a part."""
    typed = text.lower().replace("*", "")[:300]
    matcher = SequenceMatcher(b=typed, autojunk=False)

    def distance(name: str) -> tuple[int, int]:
        matcher.set_seq1(name.lower()[-300:])
        shared = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
        return -shared, len(name)

    return sorted(names, key=distance)[:_NAMES_OFFERED]
