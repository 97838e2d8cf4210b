"""Datasets whose values lie in other files: behind external links, virtual, or stored outside.

HDF5 reads a missing source of a virtual dataset, and the missing end of external storage, as fill
values without a word. So each such file is found and checked here before anything is read from it.
"""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vfs.base.errors import OUT_OF_REACH, BadData
from vfs.base.limits import MAX_LINK_HOPS
from vfs.base.paths import is_within
from vfs.hdf5.types import decoded, encoded, is_stored_as_numpy
from vfs.hdf5.virtual import Mapping, Regions, Shape, Slab, box_slab, mappings_of
from vfs.storage.h5jobs import (
    H5,
    damage_cause,
    h5py,
    note_other_file,
    open_hdf5,
    reraise_unless_damage,
    system_errno,
    with_file_access,
)
from vfs.storage.input_file import InputFile
from vfs.storage.permissions import is_as_open


class LinkPolicy(NamedTuple):
    """The rules for which other files an input file may lead to."""

    root: str  # the input directory, links resolved
    follow_external: bool = False
    allow_other: bool = False
    mountpoint: str | None = None

    def __repr__(self) -> str:
        """Return a key for the index cache. It omits the mount point, so all mounts share it."""
        return repr(self[:3])

    def admit(self, target: str, linked_from: str) -> InputFile:
        """Return the file that `linked_from` refers to, or raise BadData if it may not be read."""
        note_other_file()
        real = os.path.realpath(target)
        if self.mountpoint and is_within(real, self.mountpoint):
            raise BadData(f"its data is in {target}, in the mount itself")
        if not self.follow_external and os.path.commonpath([self.root, real]) != self.root:
            raise BadData(f"its data is in {target}, outside the input; see --follow-external")
        try:
            file = InputFile.from_stat(real, os.stat(real))
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            note_other_file(real)  # so that a refresh looks for it again
            raise BadData(f"its data is in {target}: {error.strerror}") from None
        if not file.is_regular:
            raise BadData(f"its data is in {target}, which is no regular file")
        # Who is asking isn't known here, and the file is in no origin that could be checked.
        if self.allow_other and not is_as_open(target, linked_from):
            raise BadData(
                f"its data is in {target}, which fewer users may read; "
                "give both files the same permissions, or mount without allow_other"
            )
        note_other_file(real)
        return file


class LinkedDataset(NamedTuple):
    """A source of a virtual dataset, or what an external link leads to."""

    found_at: str  # the path by which HDF5 opens its file
    path: str
    file: InputFile | None = None  # None for the file that the job ran on
    shape: Shape = ()
    behind: tuple[InputFile, ...] = ()  # the files that it leads to in turn
    is_odd: bool = False  # its stored bytes won't do, as when HDF5 has to convert them
    fault: str = ""  # why none of it can be read
    gap: str = ""  # why some of it can't
    chunk_size: int = 1  # in elements
    dtype: np.dtype[Any] | None = None  # if its stored bytes are plain numbers
    widened_to: np.dtype[Any] | None = None  # the virtual dataset's type, if that is another


class Segment(NamedTuple):
    """A stretch of a plain file that holds values of a dataset: its external storage."""

    file: InputFile
    offset: int
    nbytes: int


class Linked:
    """The other files and datasets that a dataset's values come from. It is false if none do."""

    def __init__(
        self,
        always: Sequence[InputFile] = (),
        sources: Sequence[LinkedDataset] = (),
        mappings: Sequence[tuple[int, Mapping]] = (),  # each after the number of its source
        segments: Sequence[Segment] = (),
    ) -> None:
        self.always = always  # where an external link leads, and external storage
        self.sources = sources
        self.mappings = mappings
        self.segments = segments
        behind = (file for each in sources for file in (each.file, *each.behind) if file)
        self.files = tuple(sorted({*always, *behind}))
        self._regions: tuple[list[int], Regions] | None = None

    def __bool__(self) -> bool:
        return bool(self.files or self.sources)

    @property
    def gaps(self) -> dict[int, str]:
        """Return why each source can't be read in full, by the source's number."""
        return {
            n: each.fault or each.gap
            for n, each in enumerate(self.sources)
            if each.fault or each.gap
        }

    @property
    def slabs_in_gaps(self) -> list[Slab]:
        gaps = self.gaps
        return [slab for n, mapping in self.mappings if n in gaps for slab in mapping.target]

    def within(self, corner: Shape, shape: Shape) -> "Linked":
        """Return the links that a box needs, including sources that decide the dataset's shape."""
        if not self.mappings:
            return self
        if self._regions is None:
            numbered = list(enumerate(mapping for _, mapping in self.mappings))
            slabs = [(i, slab) for i, m in numbered if not m.is_unlimited for slab in m.target]
            self._regions = [i for i, m in numbered if m.is_unlimited], Regions(slabs)
        unlimited, regions = self._regions
        touched = [self.mappings[i] for i in {*unlimited, *regions.touched(corner, shape)}]
        numbers = {old: new for new, old in enumerate({number for number, _ in touched})}
        mappings = [(numbers[number], mapping) for number, mapping in touched]
        return Linked(self.always, [self.sources[number] for number in numbers], mappings)


class _TooDeep(BadData):
    """Virtual datasets nest too deeply. This ends the search, since a cycle would never end."""


def open_object(file: H5, path: str, policy: LinkPolicy) -> tuple[H5, InputFile | None]:
    """Return a low-level object, and its file if an external link led to another one."""
    found = _open(file, path)
    if found.fileno == file.id.fileno:
        return found, None
    return found, policy.admit(os.fsdecode(h5py.h5f.get_name(found)), file.filename)


def _open(file: H5, path: str) -> H5:
    def open_with(file_access: H5) -> H5:
        links = h5py.h5p.create(h5py.h5p.LINK_ACCESS)
        links.set_elink_fapl(file_access)
        return h5py.h5o.open(file.id, encoded(path), links)

    try:
        return h5py.h5o.open(file.id, encoded(path))
    except KeyError as error:
        note_other_file()  # it may be a link to a file that is still to come
        reraise_unless_damage(error)
        link = _external_link_on(file, path)
        if link is None:
            raise
    name, inner = link
    try:
        return with_file_access(open_with)  # this program may have the other file open
    except KeyError as error:
        reraise_unless_damage(error)
        target = _find_linked_file(name, file.filename)
        try:
            if stat.S_ISREG(os.stat(target).st_mode):
                os.close(os.open(target, os.O_RDONLY))
        except OSError as fault:
            if fault.errno not in OUT_OF_REACH:
                raise
            note_other_file(os.path.realpath(target))  # so that --watch looks for it
            raise BadData(f"its data is in {target}: {fault.strerror}") from None
        raise BadData(f"its data is in {target}: {inner}: {damage_cause(error)}") from None


def _external_link_on(file: H5, path: str, hops: int = 0) -> tuple[str, str] | None:
    """Return the file name and object path that the first external link on a path leads to."""
    links, here = file.id.links, "/"
    steps = list(filter(None, path.split("/")))
    with contextlib.suppress(KeyError, RuntimeError, ValueError):  # absent, or damaged
        for depth, step in enumerate(steps, 1):
            link = encoded(posixpath.join(here, step))
            kind = links.get_info(link).type
            if kind == h5py.h5l.TYPE_EXTERNAL:
                name, inner = links.get_val(link)
                return os.fsdecode(name), posixpath.join(decoded(inner), *steps[depth:])
            if kind == h5py.h5l.TYPE_SOFT and hops < MAX_LINK_HOPS:
                target = posixpath.join(here, decoded(links.get_val(link)), *steps[depth:])
                return _external_link_on(file, target, hops + 1)
            here = decoded(link)
    return None


def open_dataset(file: H5, path: str) -> H5:
    """Open a low-level dataset so that HDF5 looks for its external storage beside its file."""
    dataset = _open(file, path)
    # Only where it is needed: HDF5 refuses another prefix while this process has the dataset open.
    if not dataset.get_create_plist().get_external_count():
        return dataset
    del dataset
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_efile_prefix(b"${ORIGIN}")
    return h5py.h5d.open(file.id, encoded(path), access)


def files_behind(file: H5, path: str, policy: LinkPolicy) -> Linked:
    """Find and check a dataset's other files, and raise BadData unless all values can be read."""
    linked = look_behind(file, path, policy)
    for cause in linked.gaps.values():
        raise BadData(cause)
    return linked


def look_behind(file: H5, path: str, policy: LinkPolicy, hops: int = 0) -> Linked:
    """Find and check a dataset's other files, and raise BadData if no value can be read."""
    if hops > MAX_LINK_HOPS:
        raise _TooDeep(f"its virtual datasets nest more than {MAX_LINK_HOPS} deep, or in a cycle")
    dataset, elsewhere = open_object(file, path, policy)
    if not isinstance(dataset, h5py.h5d.DatasetID):
        raise BadData(f"{path} is not a dataset")
    home = os.fsdecode(h5py.h5f.get_name(dataset))
    always = [elsewhere] if elsewhere else []
    creation = dataset.get_create_plist()
    segments = []
    for name, offset, nbytes in _external_storage(dataset, creation):
        if hops and not os.path.isabs(name):
            raise BadData(f"HDF5 would look for {name} in the working directory")
        stored = policy.admit(os.path.join(os.path.dirname(home), name), home)
        if stored.size < offset + nbytes:
            raise BadData(f"its data is in {stored.path}, which is too short")
        always.append(stored)
        segments.append(Segment(stored, offset, nbytes))
    if creation.get_layout() == h5py.h5d.VIRTUAL:
        return Linked(always, *_sources_of(dataset, elsewhere, policy, hops))
    if elsewhere and always == [elsewhere] and (inner := _path_at_home(file, path, dataset)):
        shape = dataset.shape or (1,)
        source = LinkedDataset(home, inner, elsewhere, shape, (), not is_stored_as_numpy(dataset))
        return Linked(always, [source], [(0, Mapping((box_slab([0] * len(shape), shape),), None))])
    return Linked(always, segments=segments)


def _path_at_home(file: H5, path: str, dataset: H5) -> str | None:
    """Return a dataset's path in the file that holds it, if a single external link leads there."""
    _, inner = _external_link_on(file, path) or ("", "/")
    with contextlib.suppress(KeyError):
        if h5py.h5o.open(dataset, encoded(posixpath.join("/", inner))) == dataset:
            return inner
    return None


def _sources_of(
    dataset: H5, elsewhere: InputFile | None, policy: LinkPolicy, hops: int
) -> tuple[list[LinkedDataset], list[tuple[int, Mapping]]]:
    """Return a virtual dataset's sources, and its mappings with the number of each one's source."""
    home = os.fsdecode(h5py.h5f.get_name(dataset))
    note_other_file()  # even its own file is opened again by name

    def find(name: str, inner: str) -> LinkedDataset:
        found_at = home if name == "." else _find_linked_file(name, home)
        try:
            file = elsewhere if name == "." else policy.admit(found_at, home)
            return _examined(LinkedDataset(found_at, inner, file), dataset, policy, hops)
        except _TooDeep:
            raise
        except BadData as refusal:
            return LinkedDataset(found_at, inner, fault=str(refusal))

    numbers: dict[tuple[str, str], int] = {}
    sources: list[LinkedDataset] = []
    mappings = []
    for name, inner, mapping in mappings_of(dataset):
        if mapping is None:
            if not (unused := find(name, inner)).fault:  # so not even the shape can be trusted
                raise BadData(f"a source that its pattern names before {unused.found_at} is lost")
            continue
        number = numbers.setdefault((name, inner), len(sources))
        if number == len(sources):
            sources.append(find(name, inner))
        source = sources[number]
        if not source.fault and (misfit := mapping.misfit(source.shape)):
            fault = f"its data is in {source.found_at}: {inner}, {misfit}"
            # HDF5 itself reads part of a source only if the mapping names a part.
            can_cut = mapping.taken is not None or not source.is_odd
            halves = mapping.cut_short(source.shape) if can_cut else None
            if halves:
                mapping, lacking = halves
                mappings.append((len(sources), lacking))
                sources.append(source._replace(fault=fault))
            else:
                source = sources[number] = source._replace(fault=fault)
        if mapping.is_unlimited and (source.fault or source.gap):
            raise BadData(source.fault or source.gap)  # not even the shape can be trusted
        mappings.append((number, mapping))
    if sources and all(source.fault for source in sources):
        raise BadData(sources[0].fault)
    return sources, mappings


def _examined(source: LinkedDataset, virtual: H5, policy: LinkPolicy, hops: int) -> LinkedDataset:
    """Open a source of a virtual dataset, and fill in its shape, its type and its own links."""
    try:
        with open_hdf5(source.found_at) as file:
            inner = look_behind(file, source.path, policy, hops + 1)
            dataset = _open(file, source.path)
            shape = (0,) if dataset.shape is None else dataset.shape
            creation = dataset.get_create_plist()
            chunk = creation.get_chunk() if creation.get_layout() == h5py.h5d.CHUNKED else ()
            is_alike = dataset.get_type() == virtual.get_type()
            is_alike = is_alike and is_stored_as_numpy(dataset) and is_stored_as_numpy(virtual)
            is_plain = dataset.dtype.kind in "iuf" and is_stored_as_numpy(dataset)
            dtype = dataset.dtype if is_plain else None
            is_widened = is_plain and not is_alike and _is_widened(dataset, virtual)
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        if system_errno(error) not in OUT_OF_REACH:
            reraise_unless_damage(error)
        fault = f"its data is in {source.found_at}: {source.path}: {damage_cause(error)}"
        return source._replace(fault=fault)
    # Opened by its real path, a symbolic link's target would look for its own files elsewhere.
    is_odd = not (is_alike or is_widened) or (bool(inner.files) and os.path.islink(source.found_at))
    gap = next(iter(inner.gaps.values()), "")
    return source._replace(
        shape=shape,
        behind=inner.files,
        is_odd=is_odd,
        gap=gap,
        chunk_size=prod(chunk),
        dtype=dtype,
        widened_to=virtual.dtype if is_widened else None,
    )


def _is_widened(source: H5, virtual: H5) -> bool:
    """Return whether a virtual dataset has a type of integers that holds all of its source's."""
    are_integers = source.dtype.kind in "iu" and virtual.dtype.kind in "iu"
    are_plain = not (source.dtype.metadata or virtual.dtype.metadata)  # an enum goes by its names
    fits = np.can_cast(source.dtype, virtual.dtype) and virtual.dtype.isnative
    return are_integers and are_plain and fits and is_stored_as_numpy(virtual)


def confirm_files_read(file: H5, dataset: H5, start: Shape, shape: Shape, linked: Linked) -> None:
    """Check that the box which HDF5 has just read came from the files in `linked`.

    The dataset must still be open.
    """
    home = os.fsdecode(h5py.h5f.get_name(dataset))
    linked = linked.within(start, shape)
    known = {other.path: other for other in linked.files}

    def confirmed(path: str) -> os.stat_result:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise BadData(f"its data is in {path}: {error.strerror}") from None
        indexed = known.get(os.path.realpath(path))
        if indexed is None or indexed.was_replaced(status):
            raise BadData(f"{path} is now another file; refresh or open it anew")
        return status

    if dataset.fileno != file.id.fileno:
        confirmed(home)
    for name, *_ in _external_storage(dataset, dataset.get_create_plist()):
        confirmed(os.path.join(os.path.dirname(home), name))
    # HDF5 passes over a source that fails to open, and keeps the others open with the dataset.
    gaps = linked.gaps
    read = {each.found_at for n, each in enumerate(linked.sources) if n not in gaps} - {home}
    held = _open_files() if read else set()
    for source in read:
        status = confirmed(source)
        if (status.st_dev, status.st_ino) not in held:
            os.close(os.open(source, os.O_RDONLY))  # for the cause, if it lasts
            raise OSError(errno.EIO, os.strerror(errno.EIO), source)


def _open_files() -> set[tuple[int, int]]:
    """Return the device and inode of each file that HDF5 has open.

    This raises OSError if no descriptor is left, in which case HDF5 couldn't open a source either.
    """
    held = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.get_inheritable(int(number)):  # as HDF5's are, and Python's are not
                status = os.fstat(int(number))
                held.add((status.st_dev, status.st_ino))
    return held


def _external_storage(dataset: H5, creation: H5) -> Iterator[tuple[str, int, int]]:
    """Yield the file name, offset and length of each used segment of external storage."""
    if not creation.get_external_count():
        return
    needed = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
    for index in range(creation.get_external_count()):
        name, offset, size = creation.get_external(index)
        used = min(size, needed)
        if used > 0:
            yield os.fsdecode(name), offset, used
        needed -= used


def _find_linked_file(name: str, home: str) -> str:
    """Search for a linked file in HDF5's order. If it is absent, return its path beside `home`."""
    if os.path.isabs(name):
        if os.path.exists(name):
            return name
        name = os.path.basename(name)
    beside = os.path.join(os.path.dirname(home), name)
    if os.path.exists(beside):
        return beside
    others = (name, os.path.join(os.path.dirname(os.path.realpath(home)), name))
    return next(filter(os.path.exists, others), beside)
