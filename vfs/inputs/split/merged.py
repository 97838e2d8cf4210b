"""A whole set as one HDF5 file, as arrays, and as a description."""

import posixpath
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from vfs.arrays.array import Array
from vfs.arrays.declared import FilledSkeleton
from vfs.base.errors import InputError
from vfs.base.limits import MAX_LINK_HOPS
from vfs.hdf5 import inventory
from vfs.hdf5.conventions import Dimension
from vfs.hdf5.skeleton import Skeleton
from vfs.hdf5.transcribe import CopyFrom, Edit, ObjectSpec, transcribe
from vfs.hdf5.values import to_json
from vfs.inputs.cf import interpreted
from vfs.inputs.context import Context
from vfs.inputs.datasets import (
    axes_by_scales,
    dataset_metadata,
    link_to_group,
    stored_section,
    with_sibling_mask,
)
from vfs.inputs.readers.netcdf3 import header_of
from vfs.inputs.readers.reader import CLASSIC, netcdf4_attributes, reader_of
from vfs.inputs.simulation_axes import with_simulation_axes
from vfs.inputs.split.conversion import cf_attributes
from vfs.inputs.split.dimensions import is_bookkeeping, is_scale
from vfs.inputs.split.entry import MergedObject
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.sets import SplitSet
from vfs.model.group import Group, Member, Section
from vfs.model.trains import FileBoundaries
from vfs.model.variable import Axes, Description, Variable, type_name
from vfs.storage.input_file import InputFile

_PIECE_BYTES = 1000
_LINKS_WITHIN = (inventory.SOFT_LINK, inventory.HARD_LINK)


def merged_file(split: SplitSet) -> FilledSkeleton:
    """Return the bytes of the merged HDF5 file."""

    def make() -> FilledSkeleton:
        plan = split.plan()

        def array_at(path: str) -> Array:
            return plan.entries[path].array(split.context, as_stored=True)

        return FilledSkeleton(split.path, _skeleton(split, plan), array_at)

    return split.kept("file", make, lambda made: made.weight)


def _skeleton(split: SplitSet, plan: MergePlan) -> Skeleton:
    storage = split.context.storage
    try:
        specs = [_object_spec(split.context, plan, entry) for entry in plan.entries.values()]
        home = next((spec.template for spec in specs if spec.template), None)
        if home is None:
            return storage.run_without_file(split.path, transcribe, None, None, specs)
        return storage.run(home, transcribe, home, specs)
    except InputError as error:
        split.report(error)
        raise


def _object_spec(context: Context, plan: MergePlan, entry: MergedObject) -> ObjectSpec:
    item, template = entry.item, entry.template
    edits = entry.edits
    if template and item.is_classic:  # HDF5 can't copy from it
        edits, template = dict.fromkeys(dict(item.attributes), CopyFrom(template)) | edits, None
    edits = {name: _readable(context, entry.path, name, edit) for name, edit in edits.items()}
    # A growing file may by now have more rows than the plan.
    is_as_in_template = entry.is_copied and template and template.checkpoints is None
    is_dataset, spec = item.kind == inventory.DATASET, item.spec
    has_addresses = is_dataset and (spec is None or spec.has_variable_text) and all(item.shape)
    # netCDF's readers fail on a dataset of which only some axes have scales, so none is added.
    is_attached = all(item.scales) or item.attribute("DIMENSION_LIST")
    scales = item.scales if is_attached and not is_scale(entry.path, item) else ()
    return ObjectSpec(
        entry.path,
        item.kind,
        template,
        item.target,
        {"REFERENCE_LIST": None, **edits} if is_scale(entry.path, item) else edits,
        None if is_as_in_template else item.shape,
        list(entry.boxes()) if has_addresses else [],
        plan.is_netcdf and item.is_unlimited,
        spec.dtype if spec and not item.stored_type else None,
        [[scale for scale in axis if scale in plan.entries] for axis in scales],
    )


def _readable(context: Context, path: str, name: str, edit: Edit) -> Edit:
    """Replace an order to copy an attribute from a classic file by the attribute's values."""
    if isinstance(edit, CopyFrom) and reader_of(context.storage, edit.file) is CLASSIC:
        return netcdf4_attributes(header_of(context.storage, edit.file))[path][name].values()
    return edit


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
    return Group(split.origin, (split.recipe, path), split.context, sections, name, describe)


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
            members[name] = link_to_group(split.origin, path, holder, merged_group(split, path))
        elif item.spec and not item.is_bare_dimension:
            dataset = _merged_dataset(split, plan, path)
            dataset = with_simulation_axes(dataset, path, partial(merged_group, split))
            dataset = with_sibling_mask(dataset, partial(merged_group, split, holder))
            members[name] = interpreted(dataset, cf_attributes(item), is_netcdf=plan.is_netcdf)
    return members


def _merged_dataset(split: SplitSet, plan: MergePlan, path: str) -> Variable:
    entry = plan.entries[path]
    array = entry.array(split.context)

    def boundaries() -> FileBoundaries:
        blocks = entry.tiling.blocks if entry.tiling else []
        starts = sorted({0, *array.shape[:1], *(b.corner[0] for b in blocks if b.corner)})
        return FileBoundaries(starts, [split.origin] * max(1, len(starts) - 1))

    def find_axes(variable: Variable) -> Axes:
        top, dimensions_of = partial(merged_group, split), partial(_dimensions, split)
        return axes_by_scales(top, dimensions_of, path, variable)

    return Variable(
        array.spec,
        lambda: array,
        split.origin,
        (split.recipe, path),
        split.context,
        name=posixpath.basename(path),
        find_axes=find_axes,
        metadata=lambda: dataset_metadata(_describe_one(split, path)),
        find_boundaries=boundaries,
    )


def _dimensions(split: SplitSet, link: str) -> list[Dimension]:
    """Return a dataset's axes, from its dimension scales and labels."""
    plan = split.plan()
    path = _resolve(plan, link)
    if path is None:
        return []
    item = plan.entries[path].item
    labels = None
    if item.attribute("DIMENSION_LABELS"):
        labels = _describe_one(split, path)["attributes"]["DIMENSION_LABELS"]
    dimensions = []
    for scales, label in zip_longest(item.scales, labels if isinstance(labels, list) else ()):
        scale = next((each for each in scales or () if each in plan.entries), None)
        name = posixpath.basename(scale) if scale else str(label or "")
        dimensions.append(Dimension(name or None, scale))
    return dimensions


def _resolve(plan: MergePlan, link: str) -> str | None:
    """Return the path of the object that a path leads to, past any links."""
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
    """Return the content of NAME.json."""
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
        "parts": list(plan.files.values()),
        "left_out": split.left_out,
        **plan.facts,
        "datasets": of_kind(inventory.DATASET),
        "groups": of_kind(inventory.GROUP),
        "links": {p: ":".join(e.item.target) for p, e in plan.entries.items() if e.item.target},
    }


def _describe_one(split: SplitSet, path: str) -> dict[str, Any]:
    def describe() -> dict[str, Any]:
        return _describe(split, split.plan(), [path])[path]

    return split.kept(("description", path), describe, lambda made: 3 * len(repr(made)))


def _describe(split: SplitSet, plan: MergePlan, paths: Sequence[str]) -> dict[str, dict[str, Any]]:
    context = split.context
    by_file: dict[InputFile, list[str]] = {}
    for path in paths:
        entry = plan.entries[path]
        lenders = [edit.file for edit in entry.edits.values() if isinstance(edit, CopyFrom)]
        for source in {entry.template, *lenders}:
            if source:
                by_file.setdefault(source, []).append(path)
    stored = {
        file: reader_of(context.storage, file).describe(context, file, some)
        for file, some in by_file.items()
    }
    unit = "file" if split.family.is_series else "rank"
    return {path: _describe_entry(plan.entries[path], stored, unit) for path in paths}


def _describe_entry(
    entry: MergedObject, stored: Mapping[InputFile, Mapping[str, Description]], unit: str
) -> dict[str, Any]:
    """Describe one object. `stored` describes the objects as the parts have them."""
    described: dict[str, Any] = {}
    item = entry.item
    if item.kind == inventory.DATASET:
        shape = item.spec.shape if item.spec else item.shape
        dtype = type_name(item.spec) if item.spec else item.type_name
        described = {"shape": shape, "dtype": dtype, "rule": entry.rule}
        if entry.differs is not False:
            described[f"differs_by_{unit}"] = entry.differs or "not compared"
    if entry.template:
        described |= stored[entry.template][entry.path]
    attributes = dict(described.get("attributes", {}))
    corrected = []
    for name, edit in entry.edits.items():
        if edit is None:
            attributes.pop(name, None)
        elif isinstance(edit, CopyFrom):
            attributes[name] = stored[edit.file][entry.path]["attributes"].get(name)
        else:
            is_scalar = isinstance(edit, tuple) and not isinstance(attributes.get(name), list)
            values = np.array(edit) if isinstance(edit, tuple) else edit
            attributes[name] = to_json(values[0] if is_scalar else values)
            corrected.append(name)
    described["attributes"] = {n: v for n, v in attributes.items() if not is_bookkeeping(item, n)}
    corrected = [name for name in corrected if name in described["attributes"]]
    if corrected:
        described["attributes_corrected"] = corrected
    if entry.differing_attributes:
        described[f"attributes_that_differ_by_{unit}"] = entry.differing_attributes
    return described
