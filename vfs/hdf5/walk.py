"""Listing a group's members, and the datasets below it, within limits and past damage."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vfs.base.errors import BadData
from vfs.base.limits import MAX_NESTING, MAX_OBJECTS_PER_WALK
from vfs.base.spec import ArraySpec
from vfs.hdf5.conventions import Conventions, is_bare_dimension, is_netcdf_file, read_conventions
from vfs.hdf5.links import LinkPolicy, look_behind, open_object
from vfs.hdf5.records import UnlimitedDimensions
from vfs.hdf5.types import decoded, encoded, spec_of
from vfs.storage.h5jobs import H5, damage_cause, h5py, reraise_unless_damage
from vfs.storage.input_file import InputFile

# What h5py raises for a damaged object, and what runfs does for one past its limits.
DAMAGE = (BadData, OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)


def member_names(group: H5) -> list[str]:
    """Return the names in a low-level group, in order."""
    names: list[bytes] = []
    group.links.iterate(names.append)
    return list(map(decoded, names))


def _links_of(group: H5) -> list[tuple[bytes, bool]]:
    """Return each name in order, and whether it is a hard link."""
    links: list[tuple[bytes, bool]] = []
    hard = h5py.h5l.TYPE_HARD
    group.links.iterate(lambda name, link: links.append((name, link.type == hard)), info=True)
    return links


def has_link(file: H5, path: str) -> bool:
    """Return whether the path exists. Unlike h5py's `in`, it doesn't take an error for absence."""
    raw = encoded(path)
    # Some versions of HDF5 fail where a group on the way is absent; only then go step by step.
    with contextlib.suppress(*DAMAGE):
        return bool(file.id.links.exists(raw))
    parts = raw.split(b"/")
    return all(
        file.id.links.exists(b"/".join(parts[:depth]))
        for depth in range(1, len(parts) + 1)
        if parts[depth - 1]
    )


def datasets_below(
    file: H5, top: str, policy: LinkPolicy, is_wanted: Callable[[str], bool] = bool
) -> Iterator[tuple[str, ArraySpec | str]]:
    """Yield each dataset's path from `top`, and its spec or the reason why it can't be read.

    `is_wanted` chooses among the members of `top` by their names.
    """
    pending: list[tuple[str, bytes | None, tuple[H5, ...]]] = [("", None, ())]
    specs: dict[tuple[bytes, object], ArraySpec] = {}  # most datasets are alike
    visited = 0
    while pending:
        path, hard_link, ancestors = pending.pop()
        if (visited := visited + 1) > MAX_OBJECTS_PER_WALK:
            raise BadData(f"{top} holds more than the limit of {MAX_OBJECTS_PER_WALK} objects")
        try:
            if hard_link:  # which stays in its group's file, and is quicker to follow from there
                found = h5py.h5o.open(ancestors[-1], hard_link)
            else:
                found = open_object(file, top + path, policy)[0]
            if isinstance(found, h5py.h5d.DatasetID):
                kind = found.get_type().encode(), found.shape
                yield path[1:], specs.get(kind) or specs.setdefault(kind, spec_of(found))
            elif isinstance(found, h5py.h5g.GroupID):
                if found in ancestors:
                    raise BadData("it links back to a group that holds it")
                if len(ancestors) >= MAX_NESTING:
                    raise BadData(f"groups nest deeper than the limit of {MAX_NESTING}")
                inner = (*ancestors, found)
                for name, is_hard in reversed(_links_of(found)):
                    member = decoded(name)
                    if path or is_wanted(member):
                        pending.append((f"{path}/{member}", name if is_hard else None, inner))
        except DAMAGE as error:
            reraise_unless_damage(error)
            yield path[1:], damage_cause(error)


class Member(NamedTuple):
    """What a name in a group stands for. With no `is_group` and no spec, it is left out."""

    is_group: bool = False
    spec: ArraySpec | None = None
    same_as: str | None = None  # the usual path of a group that this is another name for
    linked: tuple[InputFile, ...] = ()  # the other files that it is read from
    fault: str = ""
    is_damage: bool = False
    gaps: tuple[str, ...] = ()  # why parts of it can't be read
    conventions: Conventions = Conventions()
    padded_shape: tuple[int, ...] = ()  # of a netCDF variable that lacks its last records


def list_members(file: H5, path: str, policy: LinkPolicy) -> dict[str, Member]:
    """Return the groups and datasets in a group, whose path has no link that `same_as` replaces."""
    if path.count("/") > MAX_NESTING:
        raise BadData(f"{path}: groups nest deeper than the limit of {MAX_NESTING}")
    try:
        group, elsewhere = open_object(file, path, policy)
        names, is_netcdf = member_names(group), is_netcdf_file(file) and not elsewhere
        steps = path.rstrip("/").split("/")
        lineage = ["/".join(steps[: depth + 1]) or "/" for depth in range(len(steps))]
        above = {_identity(open_object(file, each, policy)[0]): each for each in lineage}
    except DAMAGE as error:
        reraise_unless_damage(error)
        raise BadData(f"{path}: {damage_cause(error)}") from None
    if len(names) > MAX_OBJECTS_PER_WALK:
        raise BadData(f"{path} holds more than the limit of {MAX_OBJECTS_PER_WALK} objects")
    members, unlimited = {}, UnlimitedDimensions()
    for name in names:
        inner, target = posixpath.join(path, name), None
        try:
            if group.links.get_info(encoded(name)).type == h5py.h5l.TYPE_SOFT:
                target = posixpath.join(path, decoded(group.links.get_val(encoded(name))))
            own_target = None if elsewhere else target
            members[name] = _member(file, inner, own_target, above, policy, is_netcdf, unlimited)
        except DAMAGE as error:
            reraise_unless_damage(error)
            if target and isinstance(error, KeyError):
                members[name] = Member(fault=f"it links to {target}, which isn't there")
            else:
                members[name] = Member(fault=damage_cause(error), is_damage=True)
    return members


def _identity(found: H5) -> object:
    return h5py.h5f.get_name(found), h5py.h5g.get_objinfo(found).objno


def _member(
    file: H5,
    path: str,
    target: str | None,
    above: dict[object, str],
    policy: LinkPolicy,
    is_netcdf: bool,
    unlimited: UnlimitedDimensions,
) -> Member:
    found, elsewhere = open_object(file, path, policy)
    linked = (elsewhere,) if elsewhere else ()
    if isinstance(found, h5py.h5g.GroupID):
        same_as = above.get(_identity(found)) or (target and posixpath.normpath(target))
        return Member(is_group=True, same_as=same_as, linked=linked)
    if not isinstance(found, h5py.h5d.DatasetID) or is_bare_dimension(found):
        return Member()
    try:
        spec = spec_of(found)
    except BadData as refusal:
        return Member(fault=str(refusal))
    try:
        behind = look_behind(file, path, policy)
    except BadData as refusal:
        return Member(spec=spec, linked=linked, fault=str(refusal), is_damage=True)
    conventions = read_conventions(found, is_netcdf and not elsewhere)
    gaps = tuple(behind.gaps.values())
    member = Member(spec=spec, linked=behind.files, gaps=gaps, conventions=conventions)
    if conventions.is_netcdf and spec.shape and (shape := unlimited.shape_of(found)) != spec.shape:
        return member._replace(padded_shape=shape)
    return member
