"""Datasets whose values lie in other files: behind external links, virtual, or stored outside.

HDF5 reads a missing source of a virtual dataset, and the missing end of external storage, as fill
values without a word. So each such file is found and checked here before HDF5 may read it.
"""

import os
from typing import NamedTuple

from vfs.errors import Refused
from vfs.limits import MAX_LINK_HOPS
from vfs.storage.files import InputFile
from vfs.storage.library import (
    H5,
    damage_cause,
    h5py,
    note_other_file,
    open_hdf5,
    reraise_unless_damage,
)
from vfs.storage.users import is_as_open


class LinkPolicy(NamedTuple):
    root: str  # the input directory, links resolved
    follow_external: bool = False
    allow_other: bool = False

    def admit(self, target: str, linked_from: str) -> InputFile:
        """The file that `linked_from` refers to, if it may be read."""
        note_other_file()
        real = os.path.realpath(target)
        if not self.follow_external and os.path.commonpath([self.root, real]) != self.root:
            raise Refused(f"its data is in {target}, outside the input; see --follow-external")
        try:
            file = InputFile.from_stat(real, os.stat(real))
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise Refused(f"its data is in {target}: {error.strerror}") from None
        if not file.is_regular:
            raise Refused(f"its data is in {target}, which is no regular file")
        # Who is asking isn't known here, and the file is in no origin that could be checked.
        if self.allow_other and not is_as_open(target, linked_from):
            raise Refused(
                f"its data is in {target}, which fewer users may read; "
                "give both files the same permissions, or mount without allow_other"
            )
        note_other_file(real)
        return file


def open_object(file: H5, path: str, policy: LinkPolicy) -> tuple[H5, InputFile | None]:
    """A low-level object, and the file that it is in if an external link led to another."""
    try:
        found = h5py.h5o.open(file.id, path.encode("utf-8", "surrogateescape"))
    except KeyError:
        note_other_file()  # it may be a link to a file that is still to come
        raise
    if found.fileno == file.id.fileno:
        return found, None
    return found, policy.admit(os.fsdecode(h5py.h5f.get_name(found)), file.filename)


def open_dataset(file: H5, path: str) -> H5:
    """A low-level dataset whose external storage is looked for beside its file."""
    name = path.encode("utf-8", "surrogateescape")
    dataset = h5py.h5d.open(file.id, name)
    # Only where it is needed: HDF5 refuses another prefix while this process has the dataset open.
    if not dataset.get_create_plist().get_external_count():
        return dataset
    del dataset
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_efile_prefix(b"${ORIGIN}")
    return h5py.h5d.open(file.id, name, access)


def files_behind(file: H5, path: str, policy: LinkPolicy, hops: int = 0) -> set[InputFile]:
    """Every other file that HDF5 reads for this dataset. Refuses if one is missing or barred."""
    if hops > MAX_LINK_HOPS:
        raise Refused(f"its virtual datasets nest more than {MAX_LINK_HOPS} deep, or in a cycle")
    dataset, elsewhere = open_object(file, path, policy)
    if not isinstance(dataset, h5py.h5d.DatasetID):
        raise Refused(f"{path} is not a dataset")
    home = os.fsdecode(h5py.h5f.get_name(dataset))
    files = {elsewhere} if elsewhere else set()
    creation = dataset.get_create_plist()
    if creation.get_external_count():
        files |= _external_storage(dataset, home, policy)
    if creation.get_layout() == h5py.h5d.VIRTUAL:
        for (name, inner), reach in _virtual_sources(creation).items():
            source = home if name == "." else _find_virtual_source(name, home)
            if name != ".":
                files.add(policy.admit(source, home))
            files |= _behind_virtual_source(source, inner, reach, policy, hops)
    return files


def _external_storage(dataset: H5, home: str, policy: LinkPolicy) -> set[InputFile]:
    creation = dataset.get_create_plist()
    needed = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
    files = set()
    for index in range(creation.get_external_count()):
        name, offset, size = creation.get_external(index)
        if (used := min(size, needed)) > 0:
            file = policy.admit(os.path.join(os.path.dirname(home), os.fsdecode(name)), home)
            if file.size < offset + used:
                raise Refused(f"its data is in {file.path}, which is too short")
            files.add(file)
        needed -= used
    return files


def _virtual_sources(creation: H5) -> dict[tuple[str, str], tuple[int, ...]]:
    """For each source file and dataset, the last index on each axis that is read, where known."""
    sources: dict[tuple[str, str], tuple[int, ...]] = {}
    for index in range(creation.get_virtual_count()):
        source = (creation.get_virtual_filename(index), creation.get_virtual_dsetname(index))
        if any("%b" in name.replace("%%", "") for name in source):
            raise Refused("its data is in files or datasets that are named by a pattern")
        reach = sources.setdefault(source, ())
        space = creation.get_virtual_srcspace(index)
        if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and not _is_unlimited(space):
            last = space.get_select_bounds()[1]
            sources[source] = tuple(map(max, last, reach or last))
    return sources


def _is_unlimited(space: H5) -> bool:
    return space.is_regular_hyperslab() and any(
        h5py.h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab()
    )


def _find_virtual_source(name: str, home: str) -> str:
    """Where HDF5 will look: by the name, or beside the file if an absolute name is gone."""
    name = name.replace("%%", "%")
    if os.path.isabs(name) and not os.path.exists(name):
        name = os.path.basename(name)
    return os.path.join(os.path.dirname(home), name)


def _behind_virtual_source(
    path: str, inner: str, reach: tuple[int, ...], policy: LinkPolicy, hops: int
) -> set[InputFile]:
    try:
        with open_hdf5(path) as source:
            files = files_behind(source, inner, policy, hops + 1)
            shape = source[inner].shape
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        reraise_unless_damage(error)
        raise Refused(f"its data is in {path}: {inner}: {damage_cause(error)}") from None
    if any(last >= length for last, length in zip(reach, shape, strict=False)):
        raise Refused(f"its data is in {path}: {inner}, which is too short")
    return files
