"""Which of a run's sources are the modules of one detector, told from their names."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import SourceEntry
from vfs.inputs.euxfel.geometry import given_geometry
from vfs.inputs.euxfel.jobs import INSTRUMENT
from vfs.inputs.euxfel.matching import keys_by_file
from vfs.inputs.euxfel.select import Pattern
from vfs.storage.input_file import Origin


class DetectorFamily(NamedTuple):
    """The names that one make of detector uses. `pixels`, `shot` and `cell` are keys of `group`."""

    module: str  # a pattern for the last part of a source's name
    first_number: int
    group: str  # the index group of the frames
    pixels: str
    shot: str  # tells one train's frames apart
    cell: str
    has_cells: bool  # an entry is a whole train, with its frames along the first axis


XTDF = DetectorFamily(
    r"([0-9]{1,2})CH0:(?:xtdf|output)", 0, "image", "data", "pulseId", "cellId", False
)
JUNGFRAU = DetectorFamily(
    r"(?:JNGFR|MODULE_|RECEIVER-)([0-9]{1,2}):(?:daqOutput|output)",
    1,
    "data",
    "adc",
    "memoryCell",
    "memoryCell",
    True,
)


class Kind(NamedTuple):
    """A model of detector."""

    name: str  # as extra-geom calls it
    device: str  # a pattern for the first part of a source's name
    family: DetectorFamily
    modules: int | None  # None for a JUNGFRAU, which is built of any number


_MOST_JUNGFRAU_MODULES = 8
_KINDS = (
    Kind("AGIPD-1M", r".+_AGIPD1M.*", XTDF, 16),
    Kind("AGIPD-500K2G", r".+AGIPD500K.*", XTDF, 8),
    Kind("LPD-1M", r".+_LPD1M.*", XTDF, 16),
    Kind("DSSC-1M", r".+_DSSC1M.*", XTDF, 16),
    Kind("JUNGFRAU", r".+_(?:JNGFR|JUNGF|JF).*", JUNGFRAU, None),
)


@dataclass(frozen=True)
class Detector:
    """The sources that make up `DEVICE/DET/modules` or `DEVICE/CORR/modules`."""

    name: str
    kind: Kind
    numbers: range  # of all its modules, recorded or not
    sources: dict[int, str]  # by number, ascending
    entries: dict[int, SourceEntry]
    origin: Origin
    has_all_modules: bool  # whether no further module could be among its sources

    @property
    def first_source(self) -> str:
        return next(iter(self.sources.values()))

    @property
    def module_list(self) -> tuple[int | None, ...]:
        """The number of the module in each place, or None where no source is taken."""
        return tuple(number if number in self.sources else None for number in self.numbers)

    def key(self, name: str) -> str:
        return f"{self.kind.family.group}.{name}"

    def selects(self, patterns: Sequence[Pattern], key: str) -> bool:
        return not patterns or any(
            each.takes_all_of(self.name) or each.takes_key(self.name, key) for each in patterns
        )

    def is_matched(self, context: Context, pattern: Pattern) -> bool:
        if pattern.takes_all_of(self.name):
            return True
        return pattern.may_take_keys_of(self.name) and any(
            keys is None or any(pattern.takes_key(self.name, key) for key in keys)
            for keys in keys_by_file(context, self.first_source, self.entries[min(self.entries)])
        )


def module_of(source: str) -> tuple[Kind, int] | None:
    """Return the kind of detector that a source is a module of, and its number."""
    parts = source.split("/")
    if len(parts) == 3 and parts[1] in ("DET", "CORR"):
        for kind in _KINDS:
            if (match := re.fullmatch(kind.family.module, parts[2])) and re.fullmatch(
                kind.device, parts[0]
            ):
                return kind, int(match[1])
    return None


def find_detectors(
    context: Context,
    sources: Mapping[str, SourceEntry],
    narrowed: Callable[[SourceEntry], SourceEntry],
) -> dict[str, Detector]:
    """Return the whole detectors by name. `narrowed` keeps the files with selected trains."""
    named = _named_modules(context.options.modules)
    found: dict[str, tuple[Kind, dict[int, str]]] = {}
    # Of a module with two channels, the one that the facility records comes first.
    for source in sorted(sources, key=lambda name: name.endswith(":output")):
        module = module_of(source)
        if module and sources[source].sections == (INSTRUMENT,):
            kind, number = module
            name = f"{source.rpartition('/')[0]}/modules"
            is_possible = kind.family.first_number <= number < (kind.modules or number + 1)
            if is_possible and (not named or number in named) and name not in sources:
                found.setdefault(name, (kind, {}))[1].setdefault(number, source)
    jungfraus = {name: each[1].keys() for name, each in found.items() if each[0].modules is None}
    spans = _jungfrau_numbers(context, jungfraus, named)
    detectors = {}
    for name, (kind, by_number) in sorted(found.items()):
        numbers = range(kind.modules) if kind.modules else spans[name]
        by_number = dict(sorted(by_number.items()))
        entries = {number: narrowed(sources[source]) for number, source in by_number.items()}
        origin = Origin.of_all([entry.origin for entry in entries.values()])
        most = len(named & {*numbers}) or kind.modules or _MOST_JUNGFRAU_MODULES
        has_all = len(by_number) >= most
        detectors[name] = Detector(name, kind, numbers, by_number, entries, origin, has_all)
    return detectors


def _named_modules(texts: Sequence[str]) -> set[int]:
    ends = ([int(number) for number in text.split("-")] for text in texts)
    return {number for each in ends for number in range(each[0], each[-1] + 1)}


def _jungfrau_numbers(
    context: Context, recorded: Mapping[str, Collection[int]], named: set[int]
) -> dict[str, range]:
    """Return the numbers of all modules of each JUNGFRAU, given those that were recorded.

    An instrument numbers its modules across its detectors, so one may start at 3. --modules says
    so, and so does a geometry with just as many modules as were recorded. A geometry with more,
    which fits no detector as it is, means that the last modules recorded nothing.
    """
    named = named - {0}
    spans = {
        name: range(min(named or [1]), max(named or numbers) + 1)
        for name, numbers in recorded.items()
    }
    geometry = given_geometry(context) if recorded else None
    if geometry is None or geometry.kind != "JUNGFRAU":
        return spans
    count = geometry.shape[0]
    for name, numbers in recorded.items():
        if not named and max(numbers) - min(numbers) + 1 == count:
            spans[name] = range(min(numbers), max(numbers) + 1)
    if all(len(span) != count for span in spans.values()):
        for name, span in spans.items():
            if span[-1] <= count:
                spans[name] = range(1, count + 1)
    return spans
