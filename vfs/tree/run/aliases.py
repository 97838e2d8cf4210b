"""A run's aliases: the proposal's file, then --aliases, then --alias; the later one counts."""

import errno
import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vfs.errors import InputError, UsageError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.naming import directory_facts
from vfs.layouts.euxfel.run import Run
from vfs.options import nearest
from vfs.problems import Problem
from vfs.storage.blocking import about_to_block
from vfs.storage.files import InputFile, Origin
from vfs.tree.run.alias_files import AliasFile, Target, normalised, read_alias_file
from vfs.tree.run.layers import full_key

_IN_PROPOSAL = "usr/extra-data-aliases.yml"
_FACILITY_ROOT = "/gpfs/exfel/exp"
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_DENIED = (errno.EACCES, errno.EPERM, errno.ELOOP)
_MAX_NAMES_COMPARED = 5000
_MAX_WARNINGS_PER_RUN = 10


class Aliases(NamedTuple):
    """Those whose source the run has. Whether it has the key shows once that is indexed."""

    targets: dict[str, Target]
    origin: Origin


class _Given(NamedTuple):
    file: AliasFile | None
    typed: dict[str, str]  # only a run tells where the source ends and the key begins


# Not in the memory cache: a file that was read again could change a snapshot.
_given: WeakKeyDictionary[Context, _Given] = WeakKeyDictionary()
_of_run: WeakKeyDictionary[Run, Aliases] = WeakKeyDictionary()


def check_aliases(context: Context, run: Run | None) -> None:
    """At open: raise UsageError for a bad --alias or --aliases. `run` is the top one."""
    _given_in(context)
    for flaw in _flaws(run) if run else ():
        raise UsageError(flaw)


def warn_of_aliases(run: Run) -> None:
    """For a run below the top: an alias may be meant for the others."""
    for flaw in islice(_flaws(run), _MAX_WARNINGS_PER_RUN):
        run.context.problems.add(Problem(run.directory, flaw, is_warning=True))


def _flaws(run: Run) -> Iterator[str]:
    """Of the aliases that the user gave."""
    file, typed = _given_in(run.context)
    for name, text in typed.items():
        if flaw := _flaw(run, _typed_target(run, text), may_be_deselected=False):
            yield f"--alias {name}: {flaw}"
    for name, target in file.targets.items() if file else ():
        if name not in typed and (flaw := _flaw(run, target, may_be_deselected=True)):
            yield f"--aliases {run.context.options.aliases}: {name}: {flaw}"


def aliases_of(run: Run) -> Aliases:
    """Indexes no source. Raises `InputError` while the proposal's file doesn't answer."""
    if (aliases := _of_run.get(run)) is None:
        about_to_block()
        given = _given_in(run.context)
        files = [file for file in (_discovered(run), given.file) if file]
        wanted = {name: target for file in files for name, target in file.targets.items()}
        wanted |= {name: _typed_target(run, text) for name, text in given.typed.items()}
        targets = {
            name: Target(source, key)
            for name, (written, key) in sorted(wanted.items())
            if (source := run.legacy.get(written, written)) in run.sources
        }
        behind: dict[InputFile, None] = {}
        for source in dict.fromkeys(target.source for target in targets.values()):
            behind |= dict.fromkeys(run.sources[source].origin.files)
        origin = Origin.of([*behind, *(file.file for file in files)]) if behind else run.origin
        aliases = _of_run.setdefault(run, Aliases(targets, origin))
    return aliases


def _given_in(context: Context) -> _Given:
    if (given := _given.get(context)) is None:
        given = _given[context] = _Given(_given_file(context), _typed(context.options.alias))
    return given


def _given_file(context: Context) -> AliasFile | None:
    if (path := context.options.aliases) is None:
        return None
    try:
        file = read_alias_file(context.storage, context.storage.stat(path))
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
        name, text = normalised(name.strip()), text.strip().removeprefix("./").strip("/")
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
    return source in run.recorded_sources or source in run.recorded_legacy


def _flaw(run: Run, target: Target, *, may_be_deselected: bool) -> str | None:
    name = run.legacy.get(target.source, target.source)
    if not _is_recorded(run, name):
        known = [*run.recorded_sources, *run.recorded_legacy][:_MAX_NAMES_COMPARED]
        hint = nearest(name[:300], known) or nearest(name[:300].rpartition("/")[0], known)
        return f"the run has no source {name}{hint or '; run.json names those that it has'}"
    if name not in run.sources:
        return None if may_be_deselected else f"{name} is not selected; add it with --select"
    if target.key is None:
        return None
    source = run.source(name)
    is_selected = bool(run.context.options.select)
    if full_key(source, target.key) or source.unreachable or (is_selected and may_be_deselected):
        return None
    hint = nearest(target.key[:300], source.key_names[:_MAX_NAMES_COMPARED])
    return f"{name} has no {'selected ' * is_selected}key {target.key}{hint}"


def _discovered(run: Run) -> AliasFile | None:
    """Everyone in a proposal edits its file, so a flaw there is only a warning."""
    context = run.context

    def warn(path: str, cause: str, consequence: str) -> None:
        context.problems.add(Problem(path, cause, consequence, is_warning=True))

    for proposal in _proposals(run):
        path = os.path.join(proposal, _IN_PROPOSAL)
        try:
            file = read_alias_file(context.storage, context.storage.stat(path))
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
        if storage_class in ("raw", "proc"):
            yield proposal
    # At the facility, raw/ and proc/ are links to other filesystems.
    facts = directory_facts(typed, resolved)
    if facts["proposal"] is not None:
        root = os.environ.get("EXTRA_DATA_DATA_ROOT", _FACILITY_ROOT)
        yield f"{root}/{facts['instrument']}/{facts['cycle']}/p{facts['proposal']:06}"
