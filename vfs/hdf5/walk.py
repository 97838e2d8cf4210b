"""Finding the datasets below a group, within limits and past damage."""

import contextlib
from collections.abc import Iterator

from vfs.errors import Refused
from vfs.hdf5.exact import decoded, encoded
from vfs.hdf5.links import LinkPolicy, open_object
from vfs.hdf5.types import Outline, outline_of
from vfs.limits import MAX_NESTING, MAX_OBJECTS_PER_WALK
from vfs.storage.library import H5, damage_cause, h5py, reraise_unless_damage

# What h5py raises for a damaged object, and what runfs does for one past its limits.
DAMAGE = (Refused, OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)


def member_names(group: H5) -> list[str]:
    """Of a low-level group, in order."""
    names: list[bytes] = []
    group.links.iterate(names.append)
    return list(map(decoded, names))


def has_link(file: H5, path: str) -> bool:
    """Unlike h5py's `in`, this doesn't take an error for absence."""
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


def datasets_below(file: H5, top: str, policy: LinkPolicy) -> Iterator[tuple[str, Outline | str]]:
    """Each dataset's path from `top`, and its outline or the reason why it can't be read."""
    pending: list[tuple[str, tuple[H5, ...]]] = [("", ())]
    visited = 0
    while pending:
        path, ancestors = pending.pop()
        if (visited := visited + 1) > MAX_OBJECTS_PER_WALK:
            raise Refused(f"{top} holds more than the limit of {MAX_OBJECTS_PER_WALK} objects")
        try:
            found = open_object(file, top + path, policy)[0]
            if isinstance(found, h5py.h5d.DatasetID):
                yield path[1:], outline_of(found)
            elif isinstance(found, h5py.h5g.GroupID):
                if found in ancestors:
                    raise Refused("it links back to a group that holds it")
                if len(ancestors) >= MAX_NESTING:
                    raise Refused(f"groups nest deeper than the limit of {MAX_NESTING}")
                inner = (*ancestors, found)
                pending += [(f"{path}/{name}", inner) for name in reversed(member_names(found))]
        except DAMAGE as error:
            reraise_unless_damage(error)
            yield path[1:], damage_cause(error)
