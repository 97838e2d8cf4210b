"""The jobs that read a run file: its trains, sources and metadata, and a source's keys."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.base.limits import MAX_ATTRIBUTE_VALUES, MAX_SOURCES_PER_FILE, MAX_TRAINS_PER_FILE
from vfs.base.names import distinct_names
from vfs.base.spec import ArraySpec
from vfs.hdf5.filters import check_chunk_sizes
from vfs.hdf5.links import LinkPolicy, confirm_files_read, files_behind, open_dataset, open_object
from vfs.hdf5.types import decoded, dtype_of, encoded
from vfs.hdf5.values import load_filters, read_attributes, to_json
from vfs.hdf5.walk import DAMAGE, datasets_below, has_link, member_names
from vfs.storage.h5jobs import H5, damage_cause, h5py, reraise_unless_damage

CONTROL, INSTRUMENT = "CONTROL", "INSTRUMENT"
AUXILIARY = ("ERRATA", "REDUCTION")  # the sections that describe the recording itself
NO_INDEX = "INDEX doesn't say which entries belong to which train"
_MAX_GUESS_WORK = 10**8
_MAX_ELEMENT_BYTES = 4096
_FIRST_WORD = re.compile(r"[A-Za-z0-9_]{0,40}")

# No dataset is this long, and sums of two such numbers can't overflow.
_BEYOND_ANY_DATASET = 2**61


class Summary(NamedTuple):
    """The trains and sources of one file, as read when its run is opened."""

    version: str
    train_ids: NDArray[np.uint64]  # by position in the index; 0 where a position has no train
    suspect: NDArray[np.bool_]
    sources: tuple[tuple[str, str], ...]  # section and name
    legacy: tuple[tuple[str, str], ...]  # old name and real name
    damage: tuple[tuple[str, str], ...]  # cause and consequence
    auxiliary: tuple[tuple[str, str], ...]  # section and name


def _read_list(file: H5, path: str, policy: LinkPolicy, limit: int) -> NDArray[Any]:
    """Read a small dataset. The low-level calls halve the time to index a run."""
    try:
        dataset, elsewhere = open_object(file, path, policy)
    except KeyError as error:
        reraise_unless_damage(error)
        raise BadData(f"{path} is {'damaged' if has_link(file, path) else 'missing'}") from None
    if not isinstance(dataset, h5py.h5d.DatasetID) or len(dataset.shape or ()) > 1:
        raise BadData(f"{path} is not a list")
    # Only a contiguous dataset has an offset: then there are no other files or chunks to check.
    is_plain = not elsewhere and dataset.get_offset() is not None
    linked = () if is_plain else files_behind(file, path, policy)
    if linked:
        del dataset  # HDF5 refuses another place for external storage while it is open
        dataset = open_dataset(file, path)
    shape, dtype = dataset.shape, dtype_of(dataset)
    count = 0 if shape is None else shape[0] if shape else 1
    if count > limit or dtype.itemsize > _MAX_ELEMENT_BYTES:
        raise BadData(f"{path} has {count} entries of {dtype}; the limit is {limit}")
    values = np.zeros(count, dtype)
    if count:
        if not is_plain and (linked or dataset.get_create_plist().get_nfilters()):
            load_filters(dataset)
            check_chunk_sizes(dataset, (0,), (count,))
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        if linked:
            confirm_files_read(file, dataset, (0,), (count,), linked)
    return values


def _read_numbers(file: H5, path: str, policy: LinkPolicy) -> NDArray[np.uint64]:
    values = _read_list(file, path, policy, MAX_TRAINS_PER_FILE)
    if values.dtype.kind not in "iub":
        raise BadData(f"{path} holds {values.dtype} instead of whole numbers")
    return values.astype(np.uint64)


def _read_texts(file: H5, path: str, policy: LinkPolicy) -> list[str]:
    values = _read_list(file, path, policy, MAX_SOURCES_PER_FILE).tolist()
    if not all(isinstance(value, bytes) for value in values):
        raise BadData(f"{path} is not text")
    return list(map(decoded, values))


def summarize(file: H5, policy: LinkPolicy) -> Summary | None:
    """Read a file's trains and sources. Return None for an HDF5 file that is no run file."""
    if not has_link(file, "INDEX/trainId"):
        return None
    train_ids = np.trim_zeros(_read_numbers(file, "INDEX/trainId", policy), "b")
    damage: list[tuple[str, str]] = []
    try:
        version = "0.5"
        if has_link(file, "METADATA/dataFormatVersion"):
            version = "".join(_read_texts(file, "METADATA/dataFormatVersion", policy)[:1])
        group = "METADATA" if version == "0.5" else "METADATA/dataSources"
        source_ids = _read_texts(file, f"{group}/dataSourceId", policy)
    except DAMAGE as error:
        reraise_unless_damage(error)
        damage.append((damage_cause(error), "its sources are taken from INDEX"))
        source_ids = _source_ids_from_index(file, policy)
        if not has_link(file, "METADATA"):
            version = "unknown"

    suspect = None
    if version not in ("0.5", "unknown"):
        try:
            suspect = _read_suspect(file, policy, version, len(train_ids))
        except DAMAGE as error:
            reraise_unless_damage(error)
            damage.append((damage_cause(error), "suspect trains are guessed"))
    if suspect is None:
        suspect = np.zeros(len(train_ids), bool)
        suspect[train_ids != 0] = guess_suspect(train_ids[train_ids != 0])

    sources = sorted({source for source in map(_parse_source_id, source_ids) if source})
    legacy = {name: _link_target(file, name) for section, name in sources if section == INSTRUMENT}
    legacy = {old: new for old, new in legacy.items() if new in legacy and not legacy[new]}
    real = tuple(source for source in sources if source[1] not in legacy)
    auxiliary: tuple[tuple[str, str], ...] = ()
    try:
        auxiliary = _auxiliary_sources(file, source_ids, policy)
    except DAMAGE as error:
        reraise_unless_damage(error)
        damage.append((damage_cause(error), "its auxiliary sources are left out"))
    if not auxiliary and _lacks_indexes(file, real):
        damage.append((NO_INDEX, "its sources have no trains"))
    links = tuple(legacy.items())
    return Summary(version, train_ids, suspect, real, links, tuple(damage), auxiliary)


def _lacks_indexes(file: H5, sources: tuple[tuple[str, str], ...]) -> bool:
    """Return whether the file has data but no source's index, as when it was cut down by hand."""
    try:
        if sources:
            return not any(has_link(file, f"INDEX/{name}") for _, name in sources)
        return any(has_link(file, top) and len(file[top]) for top in (CONTROL, INSTRUMENT))
    except DAMAGE as error:
        reraise_unless_damage(error)
        return False


def _auxiliary_sources(
    file: H5, source_ids: list[str], policy: LinkPolicy
) -> tuple[tuple[str, str], ...]:
    """Return the auxiliary sources, which have lists of their own or stand among the others."""
    if has_link(file, lists := "METADATA/auxiliarySources"):
        for section in AUXILIARY:
            if has_link(file, path := f"{lists}/{section}"):
                source_ids = source_ids + _read_texts(file, path, policy)
    places = (source_id.rpartition("/")[0].partition("/") for source_id in source_ids)
    return tuple(sorted({(top, name) for top, _, name in places if name and top in AUXILIARY}))


def stored_name(source: str, section: str) -> str:
    """Return a source's name in its file. In the tree, an auxiliary one may be AGGREGATOR@NAME."""
    return source.split("@", 1)[-1] if section in AUXILIARY else source


def _read_suspect(file: H5, policy: LinkPolicy, version: str, count: int) -> NDArray[np.bool_]:
    flags = _read_numbers(file, "INDEX/flag", policy)[:count]
    if len(flags) < count:
        raise BadData(f"INDEX/flag covers only {len(flags)} of {count} trains")
    # In 1.1 alone the flag names the device that the ID came from, and 0 is the time server.
    suspect: NDArray[np.bool_] = flags != 0 if version == "1.1" else flags == 0
    return suspect


def guess_suspect(train_ids: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Guess the suspect trains of a file without flags, as EXtra-data does.

    Where an ID repeats or steps down, the side with fewer IDs out of order is suspect.
    """
    suspect = np.zeros(len(train_ids), bool)
    steps = np.flatnonzero(train_ids[1:] <= train_ids[:-1]) + 1
    if len(steps) * len(train_ids) > _MAX_GUESS_WORK:
        return ~suspect  # in such disorder no ID can be trusted
    for step in steps:
        too_high = np.flatnonzero(train_ids[:step] >= train_ids[step])
        too_low = np.flatnonzero(train_ids[step:] <= train_ids[step - 1]) + step
        suspect[too_high if len(too_high) < len(too_low) else too_low] = True
    return suspect


def _parse_source_id(source_id: str) -> tuple[str, str] | None:
    """Return the section and the name, or None unless the section is CONTROL or INSTRUMENT."""
    section, _, name = source_id.partition("/")
    if section == INSTRUMENT:
        device, colon, rest = name.partition(":")
        name = device + colon + rest.partition("/")[0] if colon else name.rpartition("/")[0]
    return (section, name) if name and section in (CONTROL, INSTRUMENT) else None


def _link_target(file: H5, source: str) -> str:
    """Return the source that this name is a soft link to, or an empty string."""
    path = f"{INSTRUMENT}/{source}"
    raw = encoded(path)
    try:
        if has_link(file, path) and file.id.links.get_info(raw).type == h5py.h5l.TYPE_SOFT:
            return decoded(file.id.links.get_val(raw)).removeprefix(f"/{INSTRUMENT}/")
    except DAMAGE as error:
        reraise_unless_damage(error)  # other damage is reported when the source is entered
    return ""


def _source_ids_from_index(file: H5, policy: LinkPolicy) -> list[str]:
    indexed = [
        path.removesuffix("/first")
        for path, _ in datasets_below(file, "INDEX", policy)
        if path.endswith("/first")
    ]
    return [
        f"{section}/{name}"
        for name in indexed
        for section, group in ((CONTROL, CONTROL), (CONTROL, "RUN"), (INSTRUMENT, INSTRUMENT))
        if has_link(file, f"{group}/{name}")
    ]


def read_metadata(file: H5, policy: LinkPolicy) -> dict[str, Any]:
    """Read the single values in METADATA, ready for JSON."""
    if not has_link(file, "METADATA"):
        return {}
    metadata = {}
    for name in member_names(open_object(file, "METADATA", policy)[0]):
        try:
            values = _read_list(file, f"METADATA/{name}", policy, MAX_ATTRIBUTE_VALUES)
        except BadData:
            continue  # a group, such as the source lists
        if len(values) == 1 and name not in ("dataSourceId", "deviceId", "root"):
            metadata[to_json(name)] = to_json(values[0])
    return metadata


def read_senders(file: H5, version: str, policy: LinkPolicy) -> dict[int, str]:
    """Read which source announced a train before the time server, by position in the index."""
    path = "INDEX/flag" if version == "1.1" else "INDEX/origin"
    if not has_link(file, path):
        return {}
    ids = _read_texts(file, "METADATA/dataSources/dataSourceId", policy)
    sources = dict(enumerate(map(_parse_source_id, ids)))
    origins = enumerate(_read_numbers(file, path, policy).tolist())
    return {at: source[1] for at, origin in origins if (source := sources.get(origin))}


def read_times(file: H5, policy: LinkPolicy) -> NDArray[np.uint64]:
    """Read the trains' times in nanoseconds since 1970, as far as they are recorded."""
    if not has_link(file, "INDEX/timestamp"):
        return np.zeros(0, np.uint64)
    times = _read_list(file, "INDEX/timestamp", policy, MAX_TRAINS_PER_FILE)
    if times.dtype.kind not in "iuf":
        raise BadData(f"INDEX/timestamp holds {times.dtype} instead of numbers")
    # The DAQ stores a missing time as 0, and EXtra-data as numpy's NaT: 2**63, or its negative.
    return np.where((times > 0) & (times < 2**63), times, 0).astype(np.uint64)


def read_key_attributes(file: H5, path: str, policy: LinkPolicy) -> dict[str, Any]:
    """Read a key's attributes. As in EXtra-data, those on a control value's group win."""
    attributes = read_attributes(file, path, policy)
    if path.startswith((CONTROL, "RUN")) and path.endswith("/value"):
        attributes |= read_attributes(file, path.removesuffix("/value"), policy)
    return attributes


class GroupIndex(NamedTuple):
    """The entries of each train, by position in the file's list, which may be longer."""

    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]
    positions: int  # of its longest column


class SourceScan(NamedTuple):
    """The keys and indexes of one source in one file.

    Where a spec or an index can't be read, a string in its place gives the reason.
    """

    datasets: dict[tuple[str, str], ArraySpec | str]  # by section, and path below the source
    indexes: dict[str, GroupIndex | str]  # by group
    has_run_values: bool


def group_of(section: str, path: str) -> str:
    """Return the index group of a dataset. A control source is one group, with an empty name."""
    return path.partition("/")[0] if section != CONTROL else ""


def key_names(paths: Iterable[str]) -> dict[str, str]:
    """Return the paths by their keys' names.

    Where `a/b` and `a.b` would both be `a.b`, the one that EXtra-data opens keeps the name.
    """
    ordered = sorted(paths, key=lambda path: (path.count("."), path))
    names = distinct_names([path.replace("/", ".") for path in ordered])
    return dict(sorted(zip(names, ordered, strict=True)))


def first_word(name: str) -> str:
    """Return the start that a key's name shares with its path, whatever else is escaped in it."""
    match = _FIRST_WORD.match(name)
    return match[0] if match else ""


def scan_source(
    file: H5, source: str, sections: tuple[str, ...], policy: LinkPolicy, *first_words: str
) -> SourceScan:
    """Read a source's datasets and indexes, or only those that start with one of `first_words`."""

    def is_wanted(name: str) -> bool:
        return not first_words or first_word(name) in first_words

    source = stored_name(source, sections[0])
    datasets = {
        (section, path): spec
        for section in sections
        if has_link(file, f"{section}/{source}")
        for path, spec in _own_datasets(file, section, source, policy, is_wanted).items()
    }
    groups = {group_of(*place) for place, found in datasets.items() if not isinstance(found, str)}
    groups |= {
        group
        for group in _indexed_groups(file, source, sections, policy)
        if not group or is_wanted(group)
    }
    indexes = {
        group: _read_index(file, f"INDEX/{source}/{group}".rstrip("/"), policy)
        for group in sorted(groups)
    }
    has_run_values = sections[0] not in AUXILIARY and has_link(file, f"RUN/{source}")
    return SourceScan(datasets, indexes, has_run_values)


def _indexed_groups(
    file: H5, source: str, sections: tuple[str, ...], policy: LinkPolicy
) -> set[str]:
    """Return the groups in INDEX, which tell what is lost where a group's datasets are gone."""
    path = f"INDEX/{source}"
    try:
        groups = {""} if CONTROL in sections and has_link(file, f"{path}/first") else set()
        if sections != (CONTROL,) and has_link(file, path):
            for name in member_names(open_object(file, path, policy)[0]):
                member = open_object(file, f"{path}/{name}", policy)[0]
                if isinstance(member, h5py.h5g.GroupID) and member.links.exists(b"first"):
                    groups.add(name)
    except (*DAMAGE, AttributeError) as error:
        reraise_unless_damage(error)  # the groups that have datasets report this damage
        return set()
    return groups


def scan_run_values(file: H5, source: str, policy: LinkPolicy) -> dict[str, ArraySpec | str]:
    return _own_datasets(file, "RUN", source, policy)


def _own_datasets(
    file: H5, section: str, source: str, policy: LinkPolicy, is_wanted: Callable[[str], bool] = bool
) -> dict[str, ArraySpec | str]:
    """Return a source's datasets. Those of a source A/B/C/D don't count as A/B/C's."""
    found = dict(datasets_below(file, f"{section}/{source}", policy, is_wanted))
    is_control = section == CONTROL or (section == "RUN" and not _is_only_instrument(file, source))
    if not is_control:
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
    return {path: spec for path, spec in found.items() if not path.startswith(nested)}


def _is_only_instrument(file: H5, source: str) -> bool:
    """Return whether what lies below the name in INDEX is its groups, and not other sources."""
    return has_link(file, f"{INSTRUMENT}/{source}") and not has_link(file, f"{CONTROL}/{source}")


def _read_index(file: H5, path: str, policy: LinkPolicy) -> GroupIndex | str:
    def column(name: str) -> NDArray[np.int64]:
        values = _read_numbers(file, f"{path}/{name}", policy)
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
    return GroupIndex(first[:known], count[:known], max(len(first), len(count)))
