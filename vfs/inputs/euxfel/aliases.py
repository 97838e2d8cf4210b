"""A run's aliases: the proposal's file, then --aliases, then --alias; the later one counts."""

import errno
import json
import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from vfs.base.errors import InputError, UsageError
from vfs.base.names import normalised_alias
from vfs.base.problems import Problem
from vfs.base.spelling import did_you_mean
from vfs.inputs.context import Context
from vfs.inputs.euxfel.run import Run
from vfs.inputs.filenames import ALIASES_IN_PROPOSAL, STORAGE_CLASSES, directory_facts
from vfs.inputs.saved_text import decode_saved
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.storage import Storage

MAX_ALIAS_FILE_BYTES = 256 * 1024
MAX_ALIASES = 10_000

_SHAPES = "write NAME: SOURCE, or NAME: [SOURCE, KEY], or NAME: KEY indented below SOURCE:"

_FACILITY_ROOT = "/gpfs/exfel/exp"
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_DENIED = (errno.EACCES, errno.EPERM, errno.ELOOP)
_MAX_WARNINGS_PER_RUN = 10


class Target(NamedTuple):
    """What an alias stands for: a source, or one of its keys."""

    source: str
    key: str | None = None

    def __str__(self) -> str:
        return self.source if self.key is None else f"{self.source}/{self.key}"


class AliasFile(NamedTuple):
    """The aliases in one file, in any shape that EXtra-data reads."""

    file: InputFile
    targets: dict[str, Target]
    flaws: list[str]  # of the aliases that are left out


def read_alias_file(storage: Storage, file: InputFile) -> AliasFile:
    if not file.is_regular:
        raise ValueError("this is not a regular file; give a YAML, JSON or TOML file")
    if file.size > MAX_ALIAS_FILE_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_ALIAS_FILE_BYTES // 1024} KiB")
    data = storage.read_start(file, file.size)
    try:
        document = _parse(decode_saved(data), os.path.splitext(file.name)[1].lower())
    except RecursionError:
        raise ValueError(f"it is nested too deeply; {_SHAPES}") from None
    if not isinstance(document, dict):
        raise ValueError(f"it holds no aliases; {_SHAPES}")

    targets: dict[str, Target] = {}
    flaws: dict[str, str] = {}
    # As in EXtra-data, the last of one spelling counts, and two spellings must agree.
    for spelling, target in dict(_definitions(document)).items():
        name = normalised_alias(spelling)
        if target is None or not name:
            flaws[name] = f"{spelling[:100]!r} is no alias; {_SHAPES}"
        elif targets.setdefault(name, target) != target:
            flaws[name] = f"{name} stands for both {targets[name]} and {target}; rename one"
    sound = {name: target for name, target in targets.items() if name not in flaws}
    return AliasFile(file, sound, list(flaws.values()))


def _parse(text: str, extension: str) -> object:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    if not text.strip():
        return {}
    if extension == ".json":
        return json.loads(text)
    if extension == ".toml":
        import tomllib

        return tomllib.loads(text)
    import yaml

    try:
        # This loader leaves names such as `on` and `1` as text, and builds no objects.
        return yaml.load(text, yaml.BaseLoader) or {}
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        advice = "; indent with spaces" if "\\t" in str(error.problem) else ""
        raise ValueError(f"{where}this is not YAML ({error.problem}){advice}") from None
    except yaml.YAMLError:
        raise ValueError("it holds control characters; save it as plain text") from None


def _definitions(document: dict[str, object]) -> Iterator[tuple[str, Target | None]]:
    count = 0
    for name, value in document.items():
        # YAML's anchors let a short file repeat a long mapping many times.
        if (count := count + (len(value) if isinstance(value, dict) else 1)) > MAX_ALIASES:
            raise ValueError(f"it has more aliases than the limit of {MAX_ALIASES}")
        match value:
            case None | "":
                pass  # a source whose aliases are all commented out
            case str():
                yield name, Target(value)
            case [str(source), str(key)]:
                yield name, Target(source, key)
            case dict():
                for alias, key in value.items():
                    yield alias, Target(name, key) if key and isinstance(key, str) else None
            case _:
                yield name, None


class Aliases(NamedTuple):
    """The aliases whose source a run has. Whether it has the key shows once that is indexed."""

    targets: dict[str, Target]
    origin: Origin
    without_source: frozenset[str]  # the names whose source the run lacks


class _Given(NamedTuple):
    """The aliases that the user gave."""

    file: AliasFile | None
    typed: dict[str, str]  # only a run tells where the source ends and the key begins


def check_aliases(context: Context, run: Run | None) -> None:
    """At open: raise UsageError for a bad --alias or --aliases. `run` is the top one."""
    context.once(_read_given)
    for flaw in _flaws(run) if run else ():
        raise UsageError(flaw)


def warn_of_aliases(run: Run) -> None:
    """For a run below the top: an alias may be meant for the others."""
    for flaw in islice(_flaws(run), _MAX_WARNINGS_PER_RUN):
        run.context.problems.add(Problem(run.directory, flaw, is_warning=True))


def _flaws(run: Run) -> Iterator[str]:
    """Of the aliases that the user gave."""
    file, typed = run.context.once(_read_given)
    has_where = bool(run.context.options.where)  # which may name what isn't selected
    for name, text in typed.items():
        if flaw := _flaw(run, _typed_target(run, text), may_be_deselected=has_where):
            yield f"--alias {name}: {flaw}"
    for name, target in file.targets.items() if file else ():
        if name not in typed and (flaw := _flaw(run, target, may_be_deselected=True)):
            yield f"--aliases {run.context.options.aliases}: {name}: {flaw}"


def aliases_of(run: Run) -> Aliases:
    """Indexes no source. Raises `InputError` while the proposal's file doesn't answer."""
    return run.once(_find_aliases)


def _find_aliases(run: Run) -> Aliases:
    require_worker_thread()
    given = run.context.once(_read_given)
    files = [file for file in (_discovered(run), given.file) if file]
    selection = {name: target for file in files for name, target in file.targets.items()}
    selection |= {name: _typed_target(run, text) for name, text in given.typed.items()}
    targets = {
        name: Target(source, key)
        for name, (written, key) in sorted(selection.items())
        if run.has_source(source := run.legacy.get(written, written))
    }
    behind: dict[InputFile, None] = {}
    for source in dict.fromkeys(target.source for target in targets.values()):
        behind |= dict.fromkeys(run.origin_of(source).files)
    origin = Origin.of([*behind, *(file.file for file in files)]) if behind else run.origin
    return Aliases(targets, origin, frozenset(selection.keys() - targets.keys()))


def _read_given(context: Context) -> _Given:
    return _Given(_given_file(context), _typed(context.options.alias))


def _given_file(context: Context) -> AliasFile | None:
    if (path := context.options.aliases) is None:
        return None
    try:
        file = read_alias_file(context.storage, context.listings.status(path))
    except InputError as error:
        raise UsageError(f"--aliases {path}: {error.cause}") from None
    except ValueError as error:
        raise UsageError(f"--aliases {path}: {error}") from None
    if file.flaws:
        raise UsageError(f"--aliases {path}: {file.flaws[0]}")
    return file


def _typed(options: tuple[str, ...]) -> dict[str, str]:
    typed: dict[str, str] = {}
    for option in options:
        name, _, text = option.partition("=")
        name, text = normalised_alias(name.strip()), text.strip().removeprefix("./").strip("/")
        if not (name and text):
            raise UsageError(f"--alias {option}: write NAME=SOURCE or NAME=SOURCE/KEY")
        if typed.setdefault(name, text) != text:
            raise UsageError(f"--alias {name}: given as both {typed[name]} and {text}; rename one")
    return typed


def _typed_target(run: Run, text: str) -> Target:
    source, _, key = text.rpartition("/")
    if _is_recorded(run, source) and not _is_recorded(run, text):
        return Target(source, key)
    return Target(text)


def _is_recorded(run: Run, source: str) -> bool:
    known = run.recorded_sources, run.recorded_legacy, run.recorded_detectors
    return any(source in names for names in known)


def _flaw(run: Run, target: Target, *, may_be_deselected: bool) -> str | None:
    name = run.legacy.get(target.source, target.source)
    if not _is_recorded(run, name):
        known = [*run.recorded_sources, *run.recorded_legacy]
        hint = did_you_mean(name, known) or did_you_mean(name.rpartition("/")[0], known)
        return f"the run has no source {name}{hint or '; run.json names those that it has'}"
    if not run.has_source(name):
        return None if may_be_deselected else f"{name} is not selected; add it with --select"
    if target.key is None:
        return None
    if detector := run.detectors.get(name):
        source = run.scanned(detector.first_source, detector.entries[min(detector.entries)])
    else:
        source = run.source(name)
    is_selected = bool(run.context.options.select)
    if source.full_key(target.key) or source.unreachable or (is_selected and may_be_deselected):
        return None
    hint = did_you_mean(target.key, source.key_names)
    return f"{name} has no {'selected ' * is_selected}key {target.key}{hint}"


def _discovered(run: Run) -> AliasFile | None:
    """Everyone in a proposal edits its file, so a flaw there is only a warning."""
    context = run.context

    def warn(path: str, cause: str, consequence: str) -> None:
        context.problems.add(Problem(path, cause, consequence, is_warning=True))

    for proposal in _proposals(run):
        path = os.path.join(proposal, ALIASES_IN_PROPOSAL)
        try:
            file = read_alias_file(context.storage, context.listings.status(path))
        except InputError as error:
            if error.code in _ABSENT:
                continue
            if error.code not in _DENIED:
                raise
            warn(path, error.cause, "its aliases are left out")
        except ValueError as error:
            warn(path, str(error), "its aliases are left out")
        else:
            for flaw in file.flaws:
                warn(path, flaw, "it is left out")
            return file
    return None


def _proposals(run: Run) -> Iterator[str]:
    """The directories that may be the run's proposal: by its path as typed, then as resolved."""
    typed = run.directory
    resolved = run.context.storage.call(typed, partial(os.path.realpath, typed))
    for path in dict.fromkeys([typed, resolved]):
        proposal, storage_class = os.path.split(os.path.dirname(path))
        if storage_class in STORAGE_CLASSES:
            yield proposal
    # At the facility, raw/ and proc/ are links to other filesystems.
    facts = directory_facts(typed, resolved)
    if facts["proposal"] is not None:
        root = os.environ.get("EXTRA_DATA_DATA_ROOT", _FACILITY_ROOT)
        yield f"{root}/{facts['instrument']}/{facts['cycle']}/p{facts['proposal']:06}"
