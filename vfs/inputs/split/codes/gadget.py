"""GADGET, AREPO and GIZMO: a row for each particle or halo, joined in the order of the files."""

import re
from functools import partial
from itertools import zip_longest

from vfs.inputs.split.family import NUMBER, Family
from vfs.inputs.split.parts import Part, Parts, require_agreement
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import parse_splits

HEADER = "/Header"
_FILES, _HERE, _TOTAL = "NumFilesPerSnapshot", "NumPart_ThisFile", "NumPart_Total"
_HIGH_WORD = "NumPart_Total_HighWord"
_OF_TYPE = re.compile(r"/PartType(\d{1,3})/")
_CATALOGUE_FILES = "NumFiles"
# Each table of a catalogue, by the first half of its counters' names.
_TABLES = {
    "Ngroups": "/Group/",
    "Nsubhalos": "/Subhalo/",
    "Nsubgroups": "/Subhalo/",
    "Nids": "/IDs/",
    "Ntrees": "/TreeTable/",
    "Nhalos": "/TreeHalos/",
    "NumGroups": "/Groups/",  # SWIFT's
}
_SETTINGS = parse_splits(["Parameters:first", "Config:first"])


def snapshot_parts(found: Parts) -> list[Part]:
    """Return the parts that the header counts, which must be of one step."""
    parts = found.first(found[0].integer(HEADER, _FILES))
    agreed = ("Time", "Redshift", "BoxSize", "MassTable", _FILES, _TOTAL, _HIGH_WORD)
    require_agreement(parts, HEADER, *agreed)
    return parts


def particles_in(part: Part, kind: int) -> int:
    counts = part.integers(HEADER, _HERE)
    return counts[kind] if kind < len(counts) else 0


def plan_snapshot(found: Parts, parts: list[Part], *, may_omit_types: bool = False) -> MergePlan:
    """Join the particles. With `may_omit_types`, the totals may count an unwritten type."""
    plan = MergePlan(found, parts)
    counts = {part.number: part.integers(HEADER, _HERE) for part in parts}
    sums = tuple(map(sum, zip_longest(*counts.values(), fillvalue=0)))
    for path, _ in plan.datasets():
        if match := _OF_TYPE.match(path):
            plan.join_rows(path, _HERE, partial(particles_in, kind=int(match[1])))
    absent = [kind for kind in range(len(sums)) if f"/PartType{kind}" not in plan.entries]
    _check_totals(parts, sums, absent if may_omit_types else [])
    plan.edit(HEADER, {_HERE: sums, _FILES: (1,)})
    return plan


def _check_totals(parts: list[Part], sums: tuple[int, ...], omitted: list[int]) -> None:
    first = parts[0]
    value = first.value(HEADER, _TOTAL)
    # Some writers store the low word in a signed type.
    lows = [int(n) + (2**32 if n < 0 else 0) for n in (value and value.numbers) or ()]
    highs = first.integers(HEADER, _HIGH_WORD) if first.value(HEADER, _HIGH_WORD) else ()
    for kind, (count, low, high) in enumerate(zip_longest(sums, lows, highs, fillvalue=0)):
        total = low if low >> 32 else low + (high << 32)
        if count != total and (count or kind not in omitted):
            raise first.fault(
                f"{_TOTAL} counts {total} particles of type {kind}, but the parts have {count}"
            )


def _plan_catalogue(found: Parts) -> MergePlan:
    """Join a catalogue's tables. Its indices count from the start of the whole already."""
    parts = found.first(found[0].integer(HEADER, _CATALOGUE_FILES))
    require_agreement(parts, HEADER, "Time", "Redshift", "BoxSize", _CATALOGUE_FILES)
    plan = MergePlan(found, parts)
    join_tables(plan)
    plan.edit(HEADER, {_CATALOGUE_FILES: (1,)})
    return plan


def join_tables(plan: MergePlan) -> None:
    """Join each table that the header counts as X_ThisFile and X_Total, other than particles."""
    parts = plan.parts
    for here, _ in parts[0].items[HEADER].attributes:
        name = here.removesuffix("_ThisFile")
        if name == here or here == _HERE:
            continue
        total = f"{name}_Total"
        require_agreement(parts, HEADER, total)
        rows_in = partial(Part.integer, path=HEADER, attribute=here)
        rows = sum(map(rows_in, parts))
        paths = [path for path, _ in plan.datasets(_TABLES[name])] if name in _TABLES else []
        for path in paths:
            plan.join_rows(path, here, rows_in)
        if paths and rows != parts[0].integer(HEADER, total):
            expected = parts[0].integer(HEADER, total)
            raise parts[0].fault(f"{total} is {expected}, but the parts have {rows} rows")
        plan.edit(HEADER, {here: (rows,)})


GADGET = Family(
    "GADGET",
    re.compile(rf"(?P<head>.+)\.{NUMBER}(?P<tail>\.(?:hdf5|h5))"),
    ((HEADER, _FILES), (HEADER, _HERE)),
    lambda found: plan_snapshot(found, snapshot_parts(found)),
    _SETTINGS,
    part_count=(HEADER, _FILES),
)
CATALOGUE = Family(
    "halo catalogue",
    GADGET.pattern,
    ((HEADER, _CATALOGUE_FILES), (HEADER, "N*_ThisFile")),
    _plan_catalogue,
    _SETTINGS,
    lists_parts=True,
    part_count=(HEADER, _CATALOGUE_FILES),
)
