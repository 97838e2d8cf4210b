"""SWIFT: a GADGET snapshot with an index of cells, whose offsets count from the start of a part."""

import re
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.generated import Constant, Generated
from vfs.base.errors import InputError
from vfs.inputs.split.codes.gadget import (
    GADGET,
    HEADER,
    join_tables,
    particles_in,
    plan_snapshot,
    snapshot_parts,
)
from vfs.inputs.split.parts import Part, Parts, require_agreement
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import parse_splits

_OFFSETS = re.compile(r"/Cells/(?:OffsetsInFile|Offsets)/PartType(\d{1,3})")
_GROUP = re.compile(r"/PartType(\d{1,3})")


def _plan(found: Parts) -> MergePlan:
    parts = snapshot_parts(found)
    for part in parts:
        if part.value(HEADER, "ThisFile") and part.integer(HEADER, "ThisFile") != part.number:
            raise part.fault(f"its header says that it is part {part.integer(HEADER, 'ThisFile')}")
    plan = plan_snapshot(found, parts, may_omit_types=True)
    join_tables(plan)  # a catalogue of haloes has the header of a snapshot
    plan.edit(HEADER, {"ThisFile": (0,)})
    for path in list(plan.entries):
        if match := _GROUP.fullmatch(path):
            count = sum(particles_in(part, int(match[1])) for part in parts)
            plan.edit(path, {"NumberOfParticles": (count,)})
        elif match := _OFFSETS.fullmatch(path):
            _correct_index(found, plan, parts, path, int(match[1]))
    return plan


def _correct_index(
    found: Parts, plan: MergePlan, parts: list[Part], offsets: str, kind: int
) -> None:
    """Make the cells' offsets for one type of particles count from the start of the merge."""
    files = f"/Cells/Files/PartType{kind}"
    holders = plan.holders(offsets)
    first = holders[0]
    for path in (offsets, files):
        require_agreement(holders, path)
        item = first.item(path)
        is_integer = item.spec and item.spec.dtype.kind in "iu"
        if not is_integer or item.shape != first.items[offsets].shape:
            raise first.fault(f"{path} is not a list of integers, one for each cell")
    starts = [0, *accumulate(particles_in(part, kind) for part in parts)]
    spec = first.items[offsets].spec
    if spec and starts[-1] > np.iinfo(spec.dtype).max:
        raise first.fault(f"{offsets} has a type too small for {starts[-1]} particles")
    local, owners = (first.entry(path).array(found.context) for path in (offsets, files))
    fault = (first.file.path, f"{files} names a part that {found.name} doesn't have")
    rule = "each offset plus the rows in the parts before its own"
    plan.compute(offsets, _offsets(local, owners, starts[:-1], fault), rule)
    plan.compute(files, Constant(owners.spec), "zeros, since there is one file")


def _offsets(offsets: Array, files: Array, starts: list[int], fault: tuple[str, str]) -> Array:
    firsts = np.array(starts, np.int64)

    def corrected(start: int, stop: int) -> NDArray[Any]:
        owners = files.read_elements(start, stop)
        if ((owners < 0) | (owners >= len(firsts))).any():
            raise InputError(*fault)
        return np.asarray(offsets.read_elements(start, stop).astype(np.int64) + firsts[owners])

    return Generated(offsets.shape, offsets.dtype, corrected)


# Every part has the whole index. Each rank writes the parameters that it has used, its own host
# and clock, and lists of names that are padded with whatever was in its memory.
_OF_ANY_RANK = (
    *("Cells", "Parameters", "UnusedParameters", "SubgridScheme", "Header/PartTypeNames"),
    *("Header@System", "Header@Snapshot*[Dd]ate"),
)
SWIFT = GADGET._replace(
    name="SWIFT",
    marks=(*GADGET.marks, ("/Cells", "")),
    plan=_plan,
    rules=parse_splits(f"{name}:first" for name in _OF_ANY_RANK),
)
# A snapshot without the index is still known by its header.
SWIFT_WITHOUT_CELLS = SWIFT._replace(marks=(*GADGET.marks, (HEADER, "ThisFile")))
