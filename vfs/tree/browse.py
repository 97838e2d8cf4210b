"""`browse/`, and the words of `--list` behind it, each of which lists one kind of file.

A file dialog follows its links, while `find`, `tar` and `rsync` don't.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from math import prod

from vfs.formats.format import frame_shape, is_whole
from vfs.formats.registry import choose
from vfs.formats.scan_table import MAX_COMPONENTS, plan_table
from vfs.formats.tables import table_keys, table_trains
from vfs.model.group import Group
from vfs.model.variable import UNKNOWN, Kind, Variable
from vfs.steps.decoding import physical
from vfs.steps.derivation import StepError
from vfs.steps.registry import apply_steps
from vfs.storage.input_file import Origin
from vfs.tree.nodes import Directory, Link, fixed_directory

Subject = Variable | Group

# A dialog asks for the size of every file that it shows, and a table's size takes rendering it.
_MOST_CELLS_OF_SMALL_TABLE = 2**20
_NEARLY_4_GIB = 4 * 10**9
_LINKS = {
    "tables": "tables",
    "large-tables": "large-tables",
    "images": "images,detectors",
    "frames": "frames,images,detectors,tif",
    "netcdf": "netcdf,detectors",
    "paraview": "vtk",
}


def browse_directory(origin: Origin) -> Directory:
    links = {name: partial(Link, origin, f"../.as/{words}") for name, words in _LINKS.items()}
    return fixed_directory(origin, links)


def _tables(subject: Subject, *, large: bool) -> list[str]:
    if not choose(subject, ".csv"):
        return []
    if isinstance(subject, Variable):
        # A lone value or an image is a table too, but nobody looks for it there.
        shape = subject.spec.shape
        if prod(shape) == 1 or sum(length > 1 for length in shape) > 2:
            return []
        is_large = UNKNOWN in shape or prod(shape) > _MOST_CELLS_OF_SMALL_TABLE
    elif subject.columns:
        keys = table_keys(subject)
        is_large = table_trains(keys).entries * len(keys) > _MOST_CELLS_OF_SMALL_TABLE
    else:
        table = plan_table(subject)
        is_large = table.rows * len(table.columns) > _MOST_CELLS_OF_SMALL_TABLE
    return [".csv"] if is_large == large else []


def _images(subject: Subject) -> list[str]:
    if not (isinstance(subject, Variable) and is_whole(subject) and frame_shape(subject)):
        return []
    endings = _first_of(subject, ".tif")
    # These are for ImageJ, which misreads some types and doesn't open BigTIFF.
    shape, dtype, _ = physical(subject).spec
    if not endings or dtype.itemsize == 8 or dtype.str[1:] == "u4":
        endings += _first_of(subject, ".f32.tif")
    if prod(shape) * min(dtype.itemsize, 4) > _NEARLY_4_GIB:
        endings += _first_of(subject, endings[-1].replace(".tif", ".ij.tif")) if endings else []
    return [*endings, *(f"{step}.tif" for step in assembling_steps(subject))]


def assembling_steps(variable: Variable) -> list[str]:
    """Return `@assembled`, if the variable is a whole detector's images and has a geometry."""
    if variable.geometry:
        with contextlib.suppress(StepError):
            return [apply_steps(variable, "assembled").steps.removeprefix(variable.steps)]
    return []


def _netcdf(subject: Subject) -> list[str]:
    return _first_of(subject, ".nc")


def _vtk(subject: Subject) -> list[str]:
    if isinstance(subject, Variable):
        shape = subject.spec.shape
        is_list_of_vectors = len(shape) == 2 and shape[1] <= MAX_COMPONENTS
        if subject.kind is not Kind.DATASET or is_list_of_vectors:
            return []
    single = _first_of(subject, ".vtp", ".vti", ".vtr", ".vts")
    return single or _first_of(subject, ".pvd")


def _first_of(subject: Subject, *endings: str) -> list[str]:
    return next(([ending] for ending in endings if choose(subject, ending)), [])


# For each word, the endings under which it lists a variable or a group.
KINDS: dict[str, Callable[[Subject], list[str]]] = {
    "tables": partial(_tables, large=False),
    "large-tables": partial(_tables, large=True),
    "images": _images,
    "netcdf": _netcdf,
    "vtk": _vtk,
}
