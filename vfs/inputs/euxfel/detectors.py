"""Which of a run's sources are the modules of one detector, told from their names alone."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import SourceEntry
from vfs.inputs.euxfel.jobs import INSTRUMENT
from vfs.inputs.euxfel.matching import keys_by_file
from vfs.inputs.euxfel.select import Pattern
from vfs.storage.input_file import Origin


class DetectorFamily(NamedTuple):
    """What the detectors of one make record. `pixels`, `shot` and `cell` are keys of `group`."""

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
    modules: int | None  # None: as many as the highest number says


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

    @property
    def first_source(self) -> str:
        return next(iter(self.sources.values()))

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
    """The kind of detector that a source is a module of, and its number."""
    parts = source.split("/")
    if len(parts) == 3 and parts[1] in ("DET", "CORR"):
        for kind in _KINDS:
            if (match := re.fullmatch(kind.family.module, parts[2])) and re.fullmatch(
                kind.device, parts[0]
            ):
                return kind, int(match[1])
    return None


def find_detectors(
    sources: Mapping[str, SourceEntry], narrowed: Callable[[SourceEntry], SourceEntry]
) -> dict[str, Detector]:
    """`narrowed` leaves an entry only the files with selected trains."""
    found: dict[str, tuple[Kind, dict[int, str]]] = {}
    # Of a module with two channels, the one that the facility records comes first.
    for source in sorted(sources, key=lambda name: name.endswith(":output")):
        if (module := module_of(source)) and sources[source].sections == (INSTRUMENT,):
            name = f"{source.rpartition('/')[0]}/modules"
            found.setdefault(name, (module[0], {}))[1].setdefault(module[1], source)
    detectors = {}
    for name, (kind, names) in sorted(found.items()):
        numbers = range(kind.family.first_number, kind.modules or max(names) + 1)
        names = {number: names[number] for number in numbers if number in names}
        if names and name not in sources:
            entries = {number: narrowed(sources[source]) for number, source in names.items()}
            files = {file: None for entry in entries.values() for file in entry.origin.files}
            detectors[name] = Detector(name, kind, numbers, names, entries, Origin.of(files))
    return detectors
