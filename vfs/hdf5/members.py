"""The job that lists one group of any HDF5 file."""

import posixpath
from typing import NamedTuple

from vfs.errors import Refused
from vfs.hdf5.exact import decoded, encoded
from vfs.hdf5.links import LinkPolicy, files_behind, open_object
from vfs.hdf5.types import Outline, outline_of
from vfs.hdf5.walk import DAMAGE, member_names
from vfs.limits import MAX_NESTING, MAX_OBJECTS_PER_WALK
from vfs.storage.files import InputFile
from vfs.storage.library import H5, damage_cause, h5py, reraise_unless_damage


class Member(NamedTuple):
    is_group: bool = False
    outline: Outline | None = None
    same_as: str | None = None  # the usual path of a group that this is another name for
    linked: tuple[InputFile, ...] = ()  # the other files that it is read from
    fault: str = ""
    is_damage: bool = False


def list_members(file: H5, path: str, policy: LinkPolicy) -> dict[str, Member]:
    """The groups and datasets in a group, whose path has no links that `same_as` stands for."""
    if path.count("/") > MAX_NESTING:
        raise Refused(f"{path}: groups nest deeper than the limit of {MAX_NESTING}")
    try:
        group, elsewhere = open_object(file, path, policy)
        names = member_names(group)
        steps = path.rstrip("/").split("/")
        lineage = ["/".join(steps[: depth + 1]) or "/" for depth in range(len(steps))]
        above = {_identity(open_object(file, each, policy)[0]): each for each in lineage}
    except DAMAGE as error:
        reraise_unless_damage(error)
        raise Refused(f"{path}: {damage_cause(error)}") from None
    if len(names) > MAX_OBJECTS_PER_WALK:
        raise Refused(f"{path} holds more than the limit of {MAX_OBJECTS_PER_WALK} objects")
    members = {}
    for name in names:
        inner, target = posixpath.join(path, name), None
        try:
            if group.links.get_info(encoded(name)).type == h5py.h5l.TYPE_SOFT:
                target = posixpath.join(path, decoded(group.links.get_val(encoded(name))))
            members[name] = _member(file, inner, None if elsewhere else target, above, policy)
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
    file: H5, path: str, target: str | None, above: dict[object, str], policy: LinkPolicy
) -> Member:
    found, elsewhere = open_object(file, path, policy)
    linked = (elsewhere,) if elsewhere else ()
    if isinstance(found, h5py.h5g.GroupID):
        same_as = above.get(_identity(found)) or (target and posixpath.normpath(target))
        return Member(is_group=True, same_as=same_as, linked=linked)
    if not isinstance(found, h5py.h5d.DatasetID):
        return Member()
    try:
        outline = outline_of(found)
    except Refused as refusal:
        return Member(fault=str(refusal))
    try:
        return Member(outline=outline, linked=tuple(sorted(files_behind(file, path, policy))))
    except Refused as refusal:
        return Member(outline=outline, linked=linked, fault=str(refusal), is_damage=True)
