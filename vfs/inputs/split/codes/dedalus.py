"""Dedalus 2 and 3: attributes place each task's block, on the axes after that of the writes."""

import re
from itertools import pairwise
from math import prod

import numpy as np

from vfs.arrays.generated import InMemory
from vfs.base.errors import InputError
from vfs.hdf5.inventory import DATASET
from vfs.inputs.split.dimensions import axes_along
from vfs.inputs.split.family import NUMBER, Family
from vfs.inputs.split.parts import Part, Parts, require_agreement
from vfs.inputs.split.plan import Box, Incomplete, MergePlan, Piece
from vfs.inputs.split.rules import parse_splits
from vfs.inputs.split.series import plan_series

SET_DIRECTORY = re.compile(r".+_s[0-9]+")
_PATTERN = re.compile(rf"(?P<head>{SET_DIRECTORY.pattern})_p{NUMBER}(?P<tail>\.h5)")
_TASKS = "/tasks/"
_WHOLE = "global_shape"
_TIME, _WRITE_NUMBER = "/scales/sim_time", "/scales/write_number"


def _plan_version_2(found: Parts) -> MergePlan:
    parts = found.first(found[0].integer("/", "mpi_size"))
    require_agreement(parts, "/", "mpi_size", "set_number", "handler_name")
    plan = MergePlan(found, parts)
    writes = _common_writes(found, plan, parts)
    for scale in (_TIME, "/scales/iteration", _WRITE_NUMBER):
        shapes = [part.items[scale].shape if scale in part.items else None for part in parts]
        # Those of a rank that was killed one write earlier can't be compared.
        for shape in set(shapes):
            alike = [part for part, own in zip(parts, shapes, strict=True) if own in (shape, None)]
            require_agreement(alike, scale)
    for path, _ in plan.datasets(_TASKS):
        for part in parts:
            part.item(path)
        _place(plan, path, parts, writes, "start", "count")
        plan.edit(path, dict.fromkeys(("start", "count", _WHOLE)))
    plan.edit("/", dict.fromkeys(("mpi_rank", "mpi_size")))
    return plan


def _plan_version_3(found: Parts) -> MergePlan:
    # A rank with no share of any task writes no file, so only the blocks tell what is missing.
    ranks = _ranks(found[min(found.found)]) or max(found.found) + 1
    parts = [found[number] for number in sorted(found.found) if number < ranks]
    if not parts:
        raise found[min(found.found)].fault(f"it says that there are only {ranks} ranks")
    master = found.companion(found.name)
    plan = MergePlan(found, parts, master)
    writes = _common_writes(found, plan, [master, *parts] if master else parts)
    for path, _ in plan.datasets(_TASKS):
        holders = plan.holders(path)
        try:
            if not holders:
                raise Incomplete(
                    parts[0].file.path, f"{path}: neither this part nor another has it"
                )
            _place(plan, path, holders, writes, "local_start", "local_shape")
        except Incomplete as hole:
            absent = next((n for n in range(ranks) if n not in found.found), None)
            if absent is None:
                raise
            cause = f"part {absent} is missing: {hole.cause.partition(', next to')[0]}"
            raise InputError(found.path_of(absent), cause) from None
        shape = plan.entries[path].shape
        if master and (expected := master.item(path).shape)[1:] != shape[1:]:
            raise master.fault(
                f"{path} has the shape {expected} here but {shape} in the parts: "
                "they are of different steps or runs"
            )
        placement = ("local_start", "local_shape", "ext_mesh", "ext_coords", _WHOLE)
        plan.edit(path, dict.fromkeys(placement))
    if master is None:
        cause = f"the joint file {found.name}, which holds the scales, is not in the input"
        found.warn(parts[0].file.path, cause, "{} has only the tasks")
    return plan


def _ranks(part: Part) -> int:
    """Return the number of ranks, or 0 if the part doesn't tell."""
    tasks = (path for path, item in part.items.items() if item.kind == DATASET)
    meshes = (part.integers(path, "ext_mesh") for path in tasks if part.value(path, "ext_mesh"))
    return max(map(prod, meshes), default=0)


def _common_writes(found: Parts, plan: MergePlan, files: list[Part]) -> int:
    """Return how many writes every file has, and cut the scales to that.

    Ranks write one after another, so a job that was killed leaves some with more.
    """
    of_time = {path for path, axis in axes_along(plan.datasets(), [_TIME]).items() if axis == 0}
    counts = [
        (item.shape[0], file)
        for file in files
        for path, item in file.items.items()
        if item.shape and (path in of_time or path.startswith(_TASKS)) and all(item.shape[1:])
    ]
    writes, shortest = min(counts, key=lambda each: each[0], default=(0, files[0]))
    most, longest = max(counts, key=lambda each: each[0], default=(0, files[0]))
    if writes < most:
        cause = f"it has {writes} writes but {longest.name} has {most}, as when a job is killed"
        found.warn(shortest.file.path, cause, f"{{}} has the {writes} that all ranks have")
        plan.edit("/", {"writes": (writes,)})
        for path in sorted(path for path in of_time if not path.startswith(_TASKS)):
            owner = next(file for file in files if path in file.items)
            plan.join(path, 0, [owner], {owner.number: writes})
            plan.entries[path].rule = f"the first {writes} rows of {owner.name}"
    return writes


def _place(
    plan: MergePlan, path: str, parts: list[Part], writes: int, start: str, count: str
) -> None:
    require_agreement(parts, path, _WHOLE)
    sharing = [part for part in parts if prod(part.integers(path, count))] or parts[:1]
    pieces = []
    for part in sharing:
        shape, claimed = part.items[path].shape, part.integers(path, count)
        if shape[1:] != claimed:
            raise part.fault(f"{path} has the shape {shape}, but its {count} is {claimed}")
        take = Box((0,) * len(shape), (writes, *claimed))
        pieces.append(Piece(part, take, (0, *part.integers(path, start))))
    shape = (writes, *parts[0].integers(path, _WHOLE))
    plan.place(path, shape, pieces, f"blocks placed by their attribute {start}")


def _plan_sets(found: Parts) -> MergePlan:
    """Join a handler's sets along time."""
    gaps = [(a + 1, b - 1) for a, b in pairwise(sorted(found.found)) if b > a + 1]
    for first, last in gaps:
        which = f"set {first} is" if first == last else f"sets {first} to {last} are"
        found.warn(found.path_of(first), f"{which} missing", "{} may have a gap there")
    plan = plan_series(found, _TIME, parse_splits([f"{_TASKS}:0"]), [first for first, _ in gaps])
    entry = plan.entries.get(_WRITE_NUMBER)
    if entry and len(entry.shape) == 1 and entry.item.spec and entry.item.spec.dtype.kind in "iuf":
        numbering = InMemory(np.arange(1, entry.shape[0] + 1).astype(entry.item.spec.dtype))
        plan.compute(_WRITE_NUMBER, numbering, "the writes that are kept, counted from 1")
    plan.edit("/", {"writes": plan.entries[_TIME].shape, "set_number": None})
    return plan


DEDALUS_2 = Family(
    "Dedalus 2",
    _PATTERN,
    (("/", "mpi_size"), ("/tasks", "")),
    _plan_version_2,
    parse_splits(["scales:first"]),  # every rank has them all, with the times of its own clock
)
DEDALUS_3 = Family(
    "Dedalus 3", _PATTERN, (("/tasks/*", "local_start"),), _plan_version_3, reads_master_file=True
)
DEDALUS_SERIES = Family(
    "Dedalus series",
    re.compile(rf"(?P<head>.+)_s{NUMBER}(?P<tail>\.h5)"),
    (("/", "handler_name"), (_TIME, ""), ("/tasks", "")),
    _plan_sets,
    parse_splits(["scales/*_hash_*:first"]),  # these are named after their values
    lists_parts=True,
    is_series=True,
)
