"""The one table of options. Flags, `-o`, fstab lines, Python arguments and manuals come from it."""

import contextlib
import keyword
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from vfs.base.errors import UsageError
from vfs.base.spelling import did_you_mean

LISTS: tuple[str, ...] = ("trains", "whole", "frames", "by-train", "parts", "detectors")
# Each of these lists one kind of file, for a file dialog.
LISTS += ("tables", "large-tables", "images", "netcdf", "vtk")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)\s*(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError("give a size such as 512M or 2G")
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    if size < 2**20:
        raise ValueError("give at least 1M, with a unit")
    return size


def _count(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or not least <= int(text) <= most:
            raise ValueError(f"give a whole number from {least} to {most}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+)\s*(s|m|min|h)?", text.strip())
    seconds = float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1) if match else -1
    if not 0 <= seconds <= 7 * 86400:
        raise ValueError("give a number of seconds, a week at most")
    return seconds


def _timeout(text: str) -> float:
    if not (seconds := _seconds(text)):
        raise ValueError("give more than 0 seconds")
    return seconds


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("give yes or no, or just the name")
    return text.lower() in ("1", "true", "yes", "on")


def _text(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("give a value")
    return text


def _path(text: str) -> str:
    # Absolute, because the daemon leaves the working directory.
    return os.path.abspath(os.path.expanduser(_text(text)))


def _trains(text: str) -> str:
    return "@" + _path(text[1:]) if text.startswith("@") else _text(text)


def _named_path(text: str) -> str:
    name, _, path = (part.strip() for part in text.partition("="))
    if not (path and re.fullmatch(r"\w[\w.-]{0,99}", name)):
        raise ValueError("give a plain name and a path, such as dark=raw/r0041")
    return f"{name}={_path(path)}"


def pulse_slice(text: str) -> slice:
    chosen: slice
    if match := re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", text):
        chosen = slice(int(match[1]), int(match[2] or match[1]) + 1)
    elif match := re.fullmatch(r"([0-9]{0,6}):([0-9]{0,6})(?::([1-9][0-9]{0,5})?)?", text):
        start, stop, step = (int(part) if part else None for part in match.groups())
        chosen = slice(start, stop, step)
    else:
        raise ValueError("give positions from 0, such as 0:64:2 or 0,2,8-11")
    if not range(10**7)[chosen]:
        raise ValueError("this range is empty")
    return chosen


def _pulses(text: str) -> str:
    pulse_slice(text := text.strip(" []"))
    return text


def _modules(text: str) -> str:
    match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", text.strip())
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ValueError("give module numbers, such as 3-4 or 0,2,8-11")
    return match[0]


def _quantity(least: float, most: float, unit: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise ValueError(f"give a number of {unit}, from {least:g} to {most:.0f}")

    return parse


def _word(text: str) -> str:
    word = _text(text.strip()).lower().lstrip(".")
    return "tif" if word == "tiff" else word


def _overlaps(text: str) -> str:
    if text not in ("name", "mtime", "time", "keep"):
        raise ValueError("choose from name, mtime, time, keep")
    return text


def _list_word(text: str) -> str:
    if _word(text) not in LISTS:
        raise ValueError(f"choose from {', '.join(LISTS)}")
    return _word(text)


@dataclass(frozen=True)
class Option:
    """How one field of `Options` is spelt, parsed and described."""

    name: str
    help: str
    metavar: str | None  # None for a switch
    parse: Callable[[str], Any]
    repeatable: bool
    comma_separated: bool
    mount_only: bool

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def attribute(self) -> str:
        """The option's name in `Options` and as a Python argument."""
        return f"{self.name}_" if keyword.iskeyword(self.name) else self.name

    def anchored(self, text: str, directory: str = ".") -> str:
        """Return the option's text, with any relative path in it taken from this directory."""
        prefix = ""
        if self.parse is _named_path and "=" in text:
            prefix = text[: text.index("=") + 1]
        elif self.parse is _trains and text.startswith("@"):
            prefix = "@"
        elif self.parse is not _path:
            return text
        path = text.removeprefix(prefix)
        path = path.strip() if self.parse is _named_path else path
        return prefix + (path and _path(os.path.join(directory, os.path.expanduser(path))))


Setting = tuple[str, str | None]  # an option's name and its text; a switch has no text


class OptionsFile(NamedTuple):
    """The TOML file that options were read from."""

    path: str
    overrides: tuple[Setting, ...]  # given beside it, as on the command line
    aliases: frozenset[str]  # those of `Options.alias` that it gave


def _option(
    default: Any,
    metavar: str | None,
    parse: Callable[[str], Any],
    help: str,
    *,
    commas: bool = False,
    mount_only: bool = False,
) -> Any:
    described = (help, metavar, parse, isinstance(default, tuple), commas, mount_only)
    return field(default=default, metadata={"option": described})


# fmt: off
@dataclass(frozen=True)
class Options:
    """Everything that a user can choose about a tree or its mount."""

    format: tuple[str, ...] = _option(
        ("auto",), "EXT,...", _word,
        "list files in these formats; any format can be opened by name (default: auto)",
        commas=True)
    list: tuple[str, ...] = _option(
        ("trains",), "WHAT,...", _list_word,
        "what to list: trains (the default), whole, frames, by-train, parts, detectors, "
        "tables, large-tables, images, netcdf, vtk",
        commas=True)
    select: tuple[str, ...] = _option(
        (), "GLOB", _text,
        "show only the sources or SOURCE/KEY paths that match; * also matches slashes")
    trains: tuple[str, ...] = _option(
        (), "TRAINS", _trains,
        "show only these trains: A-B (B included), A:B (B excluded), a list of these, or @FILE")
    where: tuple[str, ...] = _option(
        (), "CONDITION", _text,
        "show only the trains or frames that meet a condition, such as 'flux > 1000'")
    skip_suspect: bool = _option(False, None, _switch, "leave out trains whose ID may be wrong")
    pulses: tuple[str, ...] = _option(
        (), "PULSES", _pulses,
        "show only these detector frames of each train, counted from 0: N, A-B, A:B or A:B:STEP",
        commas=True)
    modules: tuple[str, ...] = _option(
        (), "NUMBERS", _modules,
        "use only these modules of a detector, such as 3-4 or 0,2,8-11",
        commas=True)
    min_modules: int = _option(
        1, "N", _count(1, 99),
        "show a detector's train only if at least N modules recorded it (default: 1)")
    geometry: str | None = _option(
        None, "FILE", _path, "read the detector's geometry from this CrystFEL file")
    distance: float | None = _option(
        None, "METRES", _quantity(0.001, 50, "metres"),
        "use this distance from sample to detector instead of the geometry's clen")
    photon_energy: float | None = _option(
        None, "EV", _quantity(100, 1e6, "eV"),
        "use this photon energy instead of the geometry's photon_energy")
    alias: tuple[str, ...] = _option(
        (), "NAME=TARGET", _text,
        "show a path, another alias or a (formula), with any steps, as alias/NAME")
    aliases: str | None = _option(
        None, "FILE", _path, "read aliases from a file in EXtra-data's format")
    with_: tuple[str, ...] = _option(
        (), "NAME=PATH", _named_path, "show another input, or a .npy file, as with/NAME")
    parts: tuple[str, ...] = _option(
        (), "PATTERN", _text,
        "merge the files that match, with {} for the number of the part: 'out.h5_{}'")
    split: tuple[str, ...] = _option(
        (), "GLOB:RULE", _text,
        "merge the matching datasets or attributes (PATH@NAME) by this rule, which is the number "
        "of an axis to join along, or sum, first or drop")
    place: tuple[str, ...] = _option(
        (), "GLOB:START,...", _text,
        "put each part's block of these datasets at this corner; each START is a formula of the "
        "part's own datasets and attributes: 'rho:j0,i0'")
    ghosts: tuple[str, ...] = _option(
        (), "GLOB:N,...", _text,
        "cut N ghost cells from both ends of each axis of a block, before --place")
    part_count: str | None = _option(
        None, "FORMULA", _text, "require this many parts in a set, such as 64 or 'NXPE*NYPE'")
    series: tuple[str, ...] = _option(
        (), "PATTERN", _text,
        "join the files that match along time, with {} for the number or date: 'stats.{}.nc'")
    time: tuple[str, ...] = _option(  # one for each series, and empty where none was given
        (), "DATASET", _text,
        "take the times of the preceding --series from this dataset (default: a netCDF file's "
        "own time)")
    overlaps: str | None = _option(
        None, "HOW", _overlaps,
        "where files of a series overlap, prefer the one with the later name, mtime or time, or "
        "keep every row (default: name, if the other two agree)")
    max_open_files: int = _option(
        128, "N", _count(4, 1_000_000),
        "keep at most N input files open at once (default: 128)")
    memory: int = _option(
        256 * 2**20, "SIZE", parse_size, "use this much memory for cached data (default: 256M)")
    threads: int | None = _option(
        None, "N", _count(1, 1024),
        "decode with N threads (default: one for each CPU of the job, at most 16)")
    direct_io: bool = _option(
        False, None, _switch,
        "bypass the kernel's cache; this is faster for one pass, but programs can't use mmap",
        mount_only=True)
    cache_dir: str | None = _option(
        None, "DIR", _path, "keep indexes in DIR (default: ~/.cache/runfs)")
    no_cache: bool = _option(False, None, _switch, "keep no indexes on disk")
    wait: float = _option(
        0.0, "SECONDS", _seconds, "wait this long for INPUT to appear (default: 0)",
        mount_only=True)
    watch: float = _option(
        0.0, "SECONDS", _seconds, "check INPUT this often, and show new and changed data",
        mount_only=True)
    io_timeout: float = _option(
        60.0, "SECONDS", _timeout, "give up on a read of the input after this long (default: 60)")
    scratch: str | None = _option(
        None, "DIR", _path, "let programs write files in the mount, and store them in DIR",
        mount_only=True)
    allow_other: bool = _option(
        False, None, _switch, "let other users read the mount, if they may read the input",
        mount_only=True)
    inode32: bool = _option(
        False, None, _switch, "keep inode numbers below 2^32, for old 32-bit programs",
        mount_only=True)
    follow_external: bool = _option(
        False, None, _switch, "follow HDF5 links to files outside INPUT")
    log_file: str | None = _option(
        None, "FILE", _path, "write the log to FILE instead of to syslog", mount_only=True)

    file: OptionsFile | None = field(default=None, compare=False, repr=False)

    def given_input(self, input: str) -> str:
        """Return INPUT as the user gave it: the TOML file, if `input` came from one."""
        return self.file.path if self.file else input

    def without_a_mount(self) -> "Options":
        """Return the options with the defaults of those that are only for a mount."""
        names = (name for name, option in OPTIONS.items() if option.mount_only)
        return replace(self, **{name: getattr(Options, name) for name in names})

    @property
    def other_inputs(self) -> dict[str, str]:
        """Return the paths of --with by their names. Of two with one name, the later counts."""
        return dict(text.split("=", 1) for text in self.with_)

    @property
    def thread_count(self) -> int:
        return self.threads or min(len(os.sched_getaffinity(0)), 16)

    @property
    def input_files(self) -> tuple[str, ...]:
        """Return the files named by options whose contents decide what the tree holds."""
        lists = (text[1:] for text in self.trains if text.startswith("@"))
        return (*lists, *filter(None, [self.aliases, self.geometry]))
# fmt: on


_TABLE = [
    Option(each.name.removesuffix("_"), *each.metadata["option"])
    for each in fields(Options)
    if each.metadata
]
OPTIONS = {option.name: option for option in _TABLE}


def option_named(name: str) -> Option:
    """Return an option by any spelling of its name, or raise `UsageError`."""
    option = OPTIONS.get(name.replace("-", "_").removesuffix("_"))
    if option is None:
        raise UsageError(f"unknown option {name}{did_you_mean(name, OPTIONS)}")
    return option


def parse_options(settings: Iterable[Setting]) -> Options:
    """Parse (name, text) pairs, in the order given. A switch needs no text."""
    values: dict[str, Any] = {}
    series, times = None, {}  # each --time belongs to the --series before it
    for given_name, text in settings:
        option = option_named(given_name)
        if text is None and option.metavar:
            raise UsageError(f"option {given_name} needs a value: {given_name}={option.metavar}")
        text = "yes" if text is None else text
        try:
            parsed = [
                option.parse(t) for t in (text.split(",") if option.comma_separated else [text])
            ]
        except ValueError as error:
            raise UsageError(f"{option.flag} {text!r}: {error}") from None
        if option.name == "series":
            series = text
        if option.name == "time":
            times[series] = text
        elif option.repeatable:
            earlier = values.get(option.attribute, ())
            values[option.attribute] = tuple(dict.fromkeys([*earlier, *parsed]))
        else:
            values[option.attribute] = parsed[0]
    if times:  # one that comes before every series holds for those that have none
        default = times.get(None, "")
        values["time"] = tuple(times.get(each, default) for each in values.get("series", [None]))
    return Options(**values)


def _as_text(value: object) -> str:
    if isinstance(value, range) and value.step == 1:
        return f"{value.start}:{value.stop}"
    if isinstance(value, float) and math.isfinite(value):
        return f"{Decimal(str(value)):f}".removesuffix(".0")  # all its digits, and no exponent
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def settings_from_keywords(keywords: Mapping[str, object]) -> list[Setting]:
    """Spell out Python's or TOML's values: text, numbers, paths, ranges, or lists of these."""
    settings: list[tuple[str, str]] = []
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            raise UsageError(
                f"{name}: give text as on the command line, or a list of it, not a dict"
            )
        one = isinstance(value, str) or (isinstance(value, range) and value.step == 1)
        several = value if isinstance(value, Iterable) and not one else [value]
        settings += [(name, _as_text(item)) for item in several if item is not None]
    series, times = ([text for name, text in settings if name == n] for n in ("series", "time"))
    if len(times) > 1 and len(times) != len(series):
        raise UsageError("time: give one for all series, or a list with one for each")
    others = [setting for setting in settings if setting[0] not in ("series", "time")]
    if len(times) == 1:
        return [*others, ("time", times[0]), *_series_settings(series, ())]
    return [*others, *_series_settings(series, times)]


def _series_settings(series: Iterable[str], times: Iterable[str]) -> list[tuple[str, str]]:
    """Return the setting of each series, followed by that of its time."""
    pairs = (zip(("series", "time"), pair, strict=True) for pair in zip_longest(series, times))
    return [(name, text) for pair in pairs for name, text in pair if text]


def settings_of(options: Options, also: Collection[str] = ()) -> list[Setting]:
    """Return the pairs that `parse_options` turns back into these options.

    An option that has its default is left out, unless it is named in `also`.
    """
    settings: list[Setting] = []
    defaults = Options()
    for name, option in OPTIONS.items():
        value = getattr(options, option.attribute)
        if name == "series":
            settings += _series_settings(options.series, options.time)
        elif name != "time" and (name in also or value != getattr(defaults, option.attribute)):
            several = value if option.repeatable else [value]
            settings += [(name, None if item is True else _as_text(item)) for item in several]
    return settings
