"""Alias files, in the shapes that EXtra-data reads. A flaw is a ValueError that says what to do."""

import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from vfs.layouts.saved_text import decode_saved
from vfs.storage.files import InputFile
from vfs.storage.store import Storage

MAX_ALIAS_FILE_BYTES = 256 * 1024
MAX_ALIASES = 10_000

_SHAPES = "write NAME: SOURCE, or NAME: [SOURCE, KEY], or NAME: KEY indented below SOURCE:"


class Target(NamedTuple):
    source: str
    key: str | None = None

    def __str__(self) -> str:
        return self.source if self.key is None else f"{self.source}/{self.key}"


class AliasFile(NamedTuple):
    file: InputFile
    targets: dict[str, Target]
    flaws: list[str]  # of the aliases that are left out


def normalised(name: str) -> str:
    return name.lower().replace("_", "-")


def read_alias_file(storage: Storage, file: InputFile) -> AliasFile:
    if not file.is_regular:
        raise ValueError("this is not a regular file; give a YAML, JSON or TOML file")
    if file.size > MAX_ALIAS_FILE_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_ALIAS_FILE_BYTES // 1024} KiB")
    data = bytearray(file.size)
    if data:
        storage.read_into(file, 0, memoryview(data))
    try:
        document = _parse(decode_saved(bytes(data)), os.path.splitext(file.name)[1].lower())
    except RecursionError:
        raise ValueError(f"it is nested too deeply; {_SHAPES}") from None
    if not isinstance(document, dict):
        raise ValueError(f"it holds no aliases; {_SHAPES}")

    targets: dict[str, Target] = {}
    flaws: dict[str, str] = {}
    # As in EXtra-data, the last of one spelling counts, and two spellings must agree.
    for spelling, target in dict(_definitions(document)).items():
        name = normalised(spelling)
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
