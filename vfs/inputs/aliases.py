"""How aliases are written: in --alias, in EXtra-data's files, and in a TOML file that is INPUT.

`vfs.tree.aliases` finds what they stand for.
"""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vfs.base.errors import InputError, UsageError
from vfs.base.names import normalised_alias
from vfs.inputs.context import Context
from vfs.inputs.saved_text import decode_saved
from vfs.model.group import Group
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

MAX_ALIAS_FILE_BYTES = 256 * 1024
MAX_ALIASES = 10_000

_SHAPES = "write NAME: SOURCE, or NAME: [SOURCE, KEY], or NAME: KEY indented below SOURCE:"


class Alias(NamedTuple):
    """An alias as it was written."""

    name: str
    target: str  # a path, another alias or a formula, and any steps
    label: str  # what its error messages start with
    is_key: bool = False  # whether it means a key, even if a source has the same path
    is_from_list: bool = False  # whether it is from a file of EXtra-data's, which suits many runs


class AliasSet(NamedTuple):
    """Aliases by their normalised names, and the files that they were read from."""

    by_name: dict[str, Alias]
    files: tuple[InputFile, ...] = ()


NO_ALIASES = AliasSet({})


@dataclass(eq=False)
class AliasSite:
    """A place that has its own `alias/`: a run, or the top of any other input."""

    directory: str
    group: Group  # what a run holds, without the other files of its directory
    # The aliases that come with the data. Those that the user gives replace them.
    read_presets: Callable[[], AliasSet] = lambda: NO_ALIASES
    without_select: "Callable[[], AliasSite] | None" = None
    resolved: dict[str, Any] = field(default_factory=dict)  # the tree keeps its results here
    is_checked: bool = False


def given_aliases(context: Context) -> AliasSet:
    """Return the aliases that the options give, or raise `UsageError`."""
    return context.once(_read_given)


def _read_given(context: Context) -> AliasSet:
    options = context.options
    listed = _read_given_file(context, options.aliases) if options.aliases else NO_ALIASES
    typed: dict[str, Alias] = {}
    for text in options.alias:
        name, _, target = (part.strip() for part in text.partition("="))
        is_from_file = options.file and text in options.file.aliases
        label = f"{options.file.path}: alias" if options.file and is_from_file else "--alias"
        if not (name and target):
            raise UsageError(f"{label} {text}: write NAME=TARGET, such as x=SOURCE/KEY")
        alias = Alias(name, target.removeprefix("./").strip("/"), f"{label} {name}")
        first = typed.setdefault(normalised_alias(name), alias)
        if first.target != alias.target:
            raise UsageError(
                f"{alias.label}: given as both {first.target} and {target}; rename one"
            )
    return AliasSet(listed.by_name | typed, listed.files)


def _read_given_file(context: Context, path: str) -> AliasSet:
    try:
        aliases, flaws = read_alias_file(
            context.storage, context.listings.status(path), "--aliases"
        )
    except InputError as error:
        raise UsageError(f"--aliases {path}: {error.cause}") from None
    except ValueError as error:
        raise UsageError(f"--aliases {path}: {error}") from None
    if flaws:
        raise UsageError(f"--aliases {path}: {flaws[0]}")
    return aliases


def read_alias_file(storage: Storage, file: InputFile, label: str) -> tuple[AliasSet, list[str]]:
    """Read a file in any shape that EXtra-data reads. Also return why any alias is left out."""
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

    aliases: dict[str, Alias] = {}
    flaws: dict[str, str] = {}
    # As in EXtra-data, the last of one spelling counts, and two spellings must agree.
    for spelling, parts in dict(_definitions(document)).items():
        name = normalised_alias(spelling)
        if not (parts and name):
            flaws[name] = f"{spelling[:100]!r} is no alias; {_SHAPES}"
            continue
        target, place = "/".join(parts), f"{label} {file.path}: {name}"
        alias = Alias(spelling, target, place, is_key=len(parts) == 2, is_from_list=True)
        first = aliases.setdefault(name, alias)
        if first.target != target:
            flaws[name] = f"{name} stands for both {first.target} and {target}; rename one"
    valid = {name: alias for name, alias in aliases.items() if name not in flaws}
    return AliasSet(valid, (file,)), list(flaws.values())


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


def _definitions(document: dict[str, object]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each name with its source and any key, or with nothing if it is malformed."""
    count = 0
    for name, value in document.items():
        # YAML's anchors let a short file repeat a long mapping many times.
        if (count := count + (len(value) if isinstance(value, dict) else 1)) > MAX_ALIASES:
            raise ValueError(f"it has more aliases than the limit of {MAX_ALIASES}")
        match value:
            case None | "":
                pass  # a source whose aliases are all commented out
            case str():
                yield name, (value,)
            case [str(source), str(key)]:
                yield name, (source, key)
            case dict():
                for alias, key in value.items():
                    yield alias, (name, key) if key and isinstance(key, str) else ()
            case _:
                yield name, ()
