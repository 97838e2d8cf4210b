"""What the first bytes of a file tell: its format, and whether a writer has it open."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from vfs.base.errors import InputChanged, InputError
from vfs.base.problems import Problem, Problems
from vfs.inputs.filenames import is_named_as_hdf5
from vfs.storage.h5jobs import (
    HEAD_BYTES,
    OPEN_FOR_SWMR,
    OPEN_FOR_WRITING,
    take_checkpoints,
    writer_marks,
)
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

T = TypeVar("T")

CLASSIC_NETCDF = "classic netCDF"
_SIGNATURES = {
    b"\x89HDF\r\n\x1a\n": "HDF5",
    # NeXus files and others come in these formats too, under the same extensions.
    b"\x0e\x03\x13\x01": "HDF4",
    b"CDF\x01": CLASSIC_NETCDF,
    b"CDF\x02": CLASSIC_NETCDF,
    b"CDF\x05": CLASSIC_NETCDF,
    b"<?xml": "XML",
}


class Head(NamedTuple):
    """The format and the writer's marks in a file's header. A dead writer leaves its marks set."""

    format: str  # empty if it is none that runfs knows
    is_open_for_writing: bool = False
    is_swmr: bool = False
    is_closed_swmr: bool = False  # we have seen it open for SWMR, and it no longer is


def head_of(storage: Storage, file: InputFile) -> Head:
    """Return what a file's first bytes say. The answer is kept in the memory cache."""
    look = partial(_read_head, storage, file._replace(checkpoints=()))
    return storage.cache.get((file, "head"), look, lambda _: 0, pinned=True)


def as_growing(storage: Storage, file: InputFile) -> InputFile:
    """Return a SWMR file with the checkpoints that let HDF5 jobs read it while it grows."""
    take = partial(storage.run, file._replace(checkpoints=()), take_checkpoints)
    return file._replace(
        checkpoints=storage.cache.get((file, "checkpoints"), take, len, pinned=True)
    )


def failed_for_swmr(storage: Storage, file: InputFile, error: InputError) -> bool:
    """Return whether a job failed only because a SWMR writer has the file; see `as_growing`."""
    has_changed = isinstance(error, InputChanged)
    if not (error.is_damage or has_changed):
        return False
    head = head_of(storage, file)
    return head.is_swmr or (head.is_closed_swmr and has_changed)


def run_even_if_growing(
    storage: Storage, file: InputFile, job: Callable[..., T], *args: Any
) -> tuple[InputFile, T]:
    """Run a job, in SWMR mode if need be. Return the file to give later jobs, and the result."""
    try:
        return file, storage.run(file, job, *args)
    except InputError as error:
        if not failed_for_swmr(storage, file, error):
            raise
    growing = as_growing(storage, file)
    return growing, storage.run(growing, job, *args)


def as_container(storage: Storage, file: InputFile, problems: Problems) -> InputFile | None:
    """Return an HDF5 or netCDF file, ready for jobs. Report one that only has the name of one."""
    head = head_of(storage, file)
    if head.is_swmr:
        return as_growing(storage, file)
    if head.format in ("HDF5", CLASSIC_NETCDF):
        return file
    if is_named_as_hdf5(file.name) and not file.name.startswith("._"):
        cause = f"{head.format}, not HDF5" if head.format else "not an HDF5 file"
        problems.add(
            Problem(file.path, cause, "it is shown as it is", is_warning=bool(head.format))
        )
    return None


def _read_head(storage: Storage, file: InputFile) -> Head:
    first, offset = "", 0
    while offset < file.size:
        head = bytearray(HEAD_BYTES)
        storage.read_into(file, offset, memoryview(head)[: file.size - offset])
        found = next((name for mark, name in _SIGNATURES.items() if head.startswith(mark)), "")
        if found == "HDF5" and (marks := writer_marks(head)) is not None:
            seen = file.path, ("seen in SWMR", file.inode)
            if is_swmr := bool(marks & OPEN_FOR_SWMR):
                storage.cache.put(seen, True, 0, pinned=True)
            is_open = bool(marks & OPEN_FOR_WRITING)
            return Head(found, is_open, is_swmr, not is_open and seen in storage.cache)
        if found == "HDF5":
            return Head(found)
        if found == CLASSIC_NETCDF and not offset:
            return Head(found)
        first = first if offset else found
        offset = max(512, 2 * offset)  # HDF5's follows a user block, which may hold anything
    return Head(first)
