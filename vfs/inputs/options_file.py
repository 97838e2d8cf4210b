"""A TOML file as INPUT: it names the real input, and holds options, aliases and other inputs."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vfs.base.errors import RunfsError, UsageError, cause_of
from vfs.base.mounts import within
from vfs.base.names import normalised_alias
from vfs.base.options import (
    OPTIONS,
    Options,
    OptionsFile,
    Setting,
    option_named,
    parse_options,
    settings_from_keywords,
)
from vfs.inputs.saved_text import decode_saved

MAX_BYTES = 256 * 1024

# The options that may be tables. The command line replaces their entries one by one.
_TABLES = ("alias", "with")
_NUMBERS = re.compile(r"[-0-9.:, ]+[KMGT]?")  # such as 0:64:2 or 2G


def is_options_file(input: str) -> bool:
    return input.lower().endswith(".toml")


def input_and_options(input: str, settings: Sequence[Setting]) -> tuple[str, Options]:
    """Return the absolute path of the data, and the options. `settings` override a TOML file's."""
    input, given = os.path.abspath(input), parse_options(settings)
    if not is_options_file(input):
        return input, given
    data = _read(input, given.io_timeout)
    try:
        real_input, of_file = _parse(data, os.path.dirname(input))
        parse_options(of_file)
    except ValueError as error:
        raise UsageError(f"{input}: {error}") from None
    overridden = set(map(_slot, settings))
    kept = [setting for setting in of_file if _slot(setting) not in overridden]
    aliases = frozenset(text for name, text in kept if name == "alias" and text)
    # The daemon reads the file again after it has left the working directory.
    overrides = tuple((name, text and option_named(name).anchored(text)) for name, text in settings)
    file = OptionsFile(input, overrides, aliases)
    return real_input, replace(parse_options([*kept, *settings]), file=file)


def _read(path: str, timeout: float) -> bytes:
    def read() -> bytes | OSError | None:
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                return OSError("this is not a regular file")
            with open(path, "rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            return error

    data = within(timeout, read)
    if data is None:
        raise RunfsError(f"{path}: no answer within {timeout:g} s")
    if isinstance(data, OSError):
        raise RunfsError(f"{path}: {cause_of(data)}") from data
    return data


def _parse(data: bytes, directory: str) -> tuple[str, list[Setting]]:
    """Return the input that the file names, and its settings. A mistake is a ValueError."""
    import tomllib  # not at every start

    if len(data) > MAX_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_BYTES // 1024} KiB")
    text = decode_saved(data).replace("\N{NO-BREAK SPACE}", " ") if data.strip() else ""
    try:
        document = tomllib.loads(text)
        input = document.pop("input", None)
        if isinstance(document.get("alias"), dict):
            _check_no_option_among(document["alias"])
        for name in _TABLES:
            if isinstance(document.get(name), dict):
                document[name] = list(_entries(name, document[name]))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"this is not TOML: {error}; text needs straight quotes") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not (input and isinstance(input, str)) or "\0" in input or is_options_file(input):
        raise ValueError('name the data before any [table], as in input = "raw/r0042"')
    settings: list[Setting] = []
    for name, value in document.items():
        option = option_named(name)
        if isinstance(value, dict):
            raise ValueError(f"{name} is no table; the tables are [alias] and [with]")
        for _, each in settings_from_keywords({name: value}):
            settings.append((option.name, option.anchored(each or "", directory)))
    return os.path.abspath(os.path.join(directory, os.path.expanduser(input))), settings


def _check_no_option_among(aliases: dict[str, object]) -> None:
    """Refuse an option that was added at the end of the file, where it would do nothing."""
    used = set(map(normalised_alias, re.findall(r"\w+", str([*aliases.values()]))))
    for name, value in aliases.items():
        if name.replace("-", "_") not in OPTIONS or normalised_alias(name) in used:
            continue
        if name == "where" or isinstance(value, int | float) or _NUMBERS.fullmatch(str(value)):
            raise ValueError(
                f"{name} is an option, but stands in [alias]; move it above the first [table]"
            )


def _entries(table: str, values: dict[str, object], prefix: str = "") -> Iterator[str]:
    """Yield each entry of a table as NAME=VALUE."""
    for key, value in values.items():
        name = prefix + key
        match value:
            case _ if "=" in name:
                raise ValueError(f"{table} {name}: a name can't hold an =")
            case dict():  # TOML takes an unquoted curve.csv for a table
                yield from _entries(table, value, f"{name}.")
            case str() | int() | float():
                yield f"{name}={value}"
            case [str(source), str(source_key)] if table == "alias":
                yield f"{name}={source}/{source_key}"
            case _:
                raise ValueError(f"{table} {name}: give text in quotes")


def _slot(setting: Setting) -> tuple[str, str]:
    """Return what a setting replaces: a whole option, or one entry of a table."""
    name = option_named(setting[0]).name
    entry = (setting[1] or "").partition("=")[0].strip() if name in _TABLES else ""
    return name, normalised_alias(entry)
