"""Jobs that read one source in one file: its keys, and the entries that each train has."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.hdf5.links import LinkPolicy, open_object
from vfs.hdf5.types import Outline
from vfs.hdf5.walk import DAMAGE, datasets_below, has_link, member_names
from vfs.layouts.euxfel.summary import CONTROL, INSTRUMENT, read_numbers
from vfs.layouts.names import distinct_names
from vfs.storage.library import H5, damage_cause, h5py, reraise_unless_damage

# No dataset is this long, and sums of two such numbers can't overflow.
_BEYOND_ANY_DATASET = 2**61


class GroupIndex(NamedTuple):
    """By position in the file's list of trains, which this may be shorter than."""

    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]


class SourceScan(NamedTuple):
    """A text in place of an outline or an index says why it can't be read."""

    datasets: dict[tuple[str, str], Outline | str]  # by section, and path below the source
    indexes: dict[str, GroupIndex | str]  # by group
    has_run_values: bool


def group_of(section: str, path: str) -> str:
    """The part of a source that has an index of its own; a control source is all one."""
    return path.partition("/")[0] if section == INSTRUMENT else ""


def key_names(paths: Iterable[str]) -> dict[str, str]:
    """Where `a/b` and `a.b` would both be `a.b`, the one that EXtra-data opens keeps the name."""
    ordered = sorted(paths, key=lambda path: (path.count("."), path))
    names = distinct_names([path.replace("/", ".") for path in ordered])
    return dict(sorted(zip(names, ordered, strict=True)))


def scan_source(file: H5, source: str, sections: tuple[str, ...], policy: LinkPolicy) -> SourceScan:
    datasets = {
        (section, path): outline
        for section in sections
        if has_link(file, f"{section}/{source}")
        for path, outline in _own_datasets(file, section, source, policy).items()
    }
    groups = {group_of(*place) for place, found in datasets.items() if not isinstance(found, str)}
    groups |= _indexed_groups(file, source, sections, policy)
    indexes = {
        group: _read_index(file, f"INDEX/{source}/{group}".rstrip("/"), policy)
        for group in sorted(groups)
    }
    return SourceScan(datasets, indexes, CONTROL in sections and has_link(file, f"RUN/{source}"))


def _indexed_groups(
    file: H5, source: str, sections: tuple[str, ...], policy: LinkPolicy
) -> set[str]:
    """These tell which trains are lost where all of a group's datasets are gone."""
    path = f"INDEX/{source}"
    try:
        groups = {""} if CONTROL in sections and has_link(file, f"{path}/first") else set()
        if INSTRUMENT in sections and has_link(file, path):
            for name in member_names(open_object(file, path, policy)[0]):
                member = open_object(file, f"{path}/{name}", policy)[0]
                if isinstance(member, h5py.h5g.GroupID) and member.links.exists(b"first"):
                    groups.add(name)
    except (*DAMAGE, AttributeError) as error:
        reraise_unless_damage(error)  # the groups that have datasets report this damage
        return set()
    return groups


def scan_run_values(file: H5, source: str, policy: LinkPolicy) -> dict[str, Outline | str]:
    return _own_datasets(file, "RUN", source, policy)


def _own_datasets(
    file: H5, section: str, source: str, policy: LinkPolicy
) -> dict[str, Outline | str]:
    """Without those of another source whose name continues this one's, as A/B/C/D does A/B/C."""
    found = dict(datasets_below(file, f"{section}/{source}", policy))
    if section == INSTRUMENT:
        return found
    tops = {path.partition("/")[0] for path in found if "/" in path}
    nested = tuple(
        f"{path.removesuffix('first')}"
        for top in tops
        if top not in ("first", "count", "last", "status")
        and has_link(file, f"INDEX/{source}/{top}")
        for below, _ in datasets_below(file, f"INDEX/{source}/{top}", policy)
        if (path := f"{top}/{below}").endswith("/first")
    )
    return {path: outline for path, outline in found.items() if not path.startswith(nested)}


def _read_index(file: H5, path: str, policy: LinkPolicy) -> GroupIndex | str:
    def column(name: str) -> NDArray[np.int64]:
        values = read_numbers(file, f"{path}/{name}", policy)
        return np.minimum(values, np.uint64(_BEYOND_ANY_DATASET)).astype(np.int64)

    try:
        first = column("first")
        if has_link(file, f"{path}/count") or not has_link(file, f"{path}/last"):
            count = column("count")
        else:
            last, status = column("last"), column("status")
            known = min(len(first), len(last), len(status))
            count = np.where(status[:known], last[:known] - first[:known] + 1, 0)
            count[count < 0] = _BEYOND_ANY_DATASET
    except DAMAGE as error:
        reraise_unless_damage(error)
        return damage_cause(error)
    known = min(len(first), len(count))
    return GroupIndex(first[:known], count[:known])
