"""A whole set as one HDF5 file, as arrays, and as a description."""

import posixpath
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from vfs.arrays.array import Array
from vfs.arrays.declared import FilledSkeleton
from vfs.base.errors import InputError
from vfs.base.limits import MAX_LINK_HOPS
from vfs.hdf5 import inventory
from vfs.hdf5.skeleton import Skeleton
from vfs.hdf5.transcribe import CopiedBox, ObjectSpec, transcribe
from vfs.inputs.datasets import dataset_metadata, link_to_group, stored_section, with_sibling_mask
from vfs.inputs.split.entry import MergedObject
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.sets import SplitSet
from vfs.model.group import Group, Member, Section
from vfs.model.trains import FileBoundaries
from vfs.model.variable import Variable, type_name
from vfs.storage.input_file import InputFile

_PIECE_BYTES = 1000
_LINKS_WITHIN = (inventory.SOFT_LINK, inventory.HARD_LINK)


def merged_file(split: SplitSet) -> FilledSkeleton:
    def make() -> FilledSkeleton:
        plan = split.plan()

        def array_at(path: str) -> Array:
            return plan.entries[path].array(split.context, as_stored=True)

        return FilledSkeleton(split.path, _skeleton(split, plan), array_at)

    return split.kept("file", make, lambda made: made.weight)


def _skeleton(split: SplitSet, plan: MergePlan) -> Skeleton:
    specs = [
        ObjectSpec(
            path,
            entry.item.kind,
            entry.template,
            entry.item.target,
            entry.edits,
            # A growing file may by now have more rows than the plan.
            None if entry.is_copied and entry.template.checkpoints is None else entry.shape,
            _pieces(entry),
            entry.is_unlimited,
        )
        for path, entry in plan.entries.items()
    ]
    home = specs[0].template
    try:
        return split.context.storage.run(home, transcribe, home, specs)
    except InputError as error:
        split.report(error)
        raise


def _pieces(entry: MergedObject) -> list[CopiedBox]:
    spec = entry.item.spec
    is_mapped = spec and not spec.has_variable_text
    if entry.item.kind != inventory.DATASET or is_mapped or not prod(entry.shape):
        return []
    return list(entry.pieces())


def merged_group(split: SplitSet, path: str = "/") -> Group:
    """Return a group of the merged set."""

    def sections() -> Sequence[Section]:
        members = split.kept(
            ("members", path),
            partial(_members, split, path),
            lambda members: 4 * _PIECE_BYTES * len(members),
        )
        return [stored_section(members, members.__getitem__)]

    describe, name = partial(_describe_one, split, path), posixpath.basename(path)
    return Group(split.origin, (split.name, path), split.context, sections, name, describe)


def _members(split: SplitSet, holder: str) -> dict[str, Member]:
    plan = split.plan()
    members: dict[str, Member] = {}
    for name in plan.names_in.get(holder, ()):
        link = posixpath.join(holder, name)
        if not (path := _resolve(plan, link)):
            continue
        item = plan.entries[path].item
        if item.kind == inventory.GROUP and path == link:
            members[name] = merged_group(split, path)
        elif item.kind == inventory.GROUP:
            members[name] = link_to_group(split.origin, path, holder)
        elif item.spec:
            dataset = _merged_dataset(split, plan, path)
            members[name] = with_sibling_mask(dataset, partial(merged_group, split, holder))
    return members


def _merged_dataset(split: SplitSet, plan: MergePlan, path: str) -> Variable:
    entry = plan.entries[path]
    array = entry.array(split.context)

    def boundaries() -> FileBoundaries:
        blocks = entry.placement.tiling.blocks if entry.placement else []
        starts = sorted({0, *array.shape[:1], *(b.corner[0] for b in blocks if b.corner)})
        return FileBoundaries(starts, [split.origin] * max(1, len(starts) - 1))

    return Variable(
        array.spec,
        lambda: array,
        split.origin,
        (split.name, path),
        split.context,
        name=posixpath.basename(path),
        metadata=lambda: dataset_metadata(_describe_one(split, path)),
        find_boundaries=boundaries,
    )


def _resolve(plan: MergePlan, link: str) -> str | None:
    """The path of the object that a path leads to, past links."""
    here, pending, hops = "/", link.split("/")[::-1], 0
    while pending:
        if (name := pending.pop()) in ("", "."):
            continue
        entry = plan.entries.get(posixpath.join(here, name))
        if entry is None or hops > 2 * MAX_LINK_HOPS:
            return None
        if entry.item.kind in _LINKS_WITHIN:
            target, hops = entry.item.target[0], hops + 1
            here = "/" if target.startswith("/") else here
            pending += target.split("/")[::-1]
        else:
            here = posixpath.join(here, name)
    return here


def describe_set(split: SplitSet) -> dict[str, Any]:
    described = split.summary()
    if not described["whole"]:
        return described | {"parts": [file.name for file in split.files]}
    plan = split.plan()
    objects = _describe(split, plan, [p for p, e in plan.entries.items() if not e.item.target])

    def of_kind(kind: str) -> dict[str, Any]:
        return {
            path: each for path, each in objects.items() if plan.entries[path].item.kind == kind
        }

    return described | {
        "parts": [file.name for file in plan.files.values()],
        "left_out": split.left_out,
        **plan.facts,
        "datasets": of_kind(inventory.DATASET),
        "groups": of_kind(inventory.GROUP),
        "links": {p: ":".join(e.item.target) for p, e in plan.entries.items() if e.item.target},
    }


def _describe_one(split: SplitSet, path: str) -> dict[str, Any]:
    return _describe(split, split.plan(), [path])[path]


def _describe(split: SplitSet, plan: MergePlan, paths: Sequence[str]) -> dict[str, dict[str, Any]]:
    by_file: dict[InputFile, list[str]] = {}
    for path in paths:
        by_file.setdefault(plan.entries[path].template, []).append(path)
    attributes: dict[str, dict[str, Any]] = {}
    for file, some in by_file.items():
        job = inventory.attributes_of_each
        attributes |= split.context.storage.run(file, job, some, split.context.policy)
    unit = "file" if split.family.is_series else "rank"
    return {path: _describe_entry(plan.entries[path], attributes[path], unit) for path in paths}


def _describe_entry(entry: MergedObject, attributes: dict[str, Any], unit: str) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if entry.item.kind == inventory.DATASET:
        spec = entry.item.spec
        inner_axes = spec.shape[len(entry.item.shape) :] if spec else ()
        dtype = type_name(spec) if spec else entry.item.type_name
        described = {"shape": entry.shape + inner_axes, "dtype": dtype, "rule": entry.rule}
        if entry.differs is not False:
            described[f"differs_by_{unit}"] = entry.differs or "not compared"
    for name, edit in entry.edits.items():
        if edit is None:
            attributes.pop(name, None)
        else:
            is_whole = isinstance(edit, str) or isinstance(attributes.get(name), list)
            attributes[name] = edit if is_whole else edit[0]
    described["attributes"] = attributes
    if corrected := [name for name, edit in entry.edits.items() if edit is not None]:
        described["attributes_corrected"] = corrected
    if entry.differing_attributes:
        described[f"attributes_that_differ_by_{unit}"] = entry.differing_attributes
    return described
