"""The table of formats, and the choice among them for a variable or a group."""

from typing import Any, NamedTuple

from vfs.formats import (
    cbf,
    cxi,
    description,
    edf,
    netcdf,
    npy,
    raw,
    scan_table,
    tables,
    tiff,
    txt,
    unf,
    vtk,
)
from vfs.formats.format import Format, long_axes
from vfs.model.group import Group
from vfs.model.variable import Kind, Variable
from vfs.steps.decoding import as_float32, physical

# Of several with one ending, the first that accepts a subject is taken.
FORMATS: tuple[Format[Any], ...] = (
    npy.NPY,
    raw.RAW,
    raw.SHAPE,
    unf.UNF,
    txt.TXT,
    *tiff.FORMATS,
    edf.EDF,
    cbf.CBF,
    *tables.FORMATS,
    *scan_table.FORMATS,
    *description.FORMATS,
    *netcdf.FORMATS,
    *vtk.FORMATS,
    *cxi.FORMATS,
)

FLOAT32 = ".f32"  # before the ending of an array format, it casts the values

_BY_ENDING = {
    ending: [each for each in FORMATS if each.ending == ending]
    for ending in dict.fromkeys(each.ending for each in FORMATS)
}
_ARRAY_ENDINGS = [each.ending for each in FORMATS if each.is_array]
# CBF holds integers alone.
_CAST_ENDINGS = {FLOAT32 + ending: ending for ending in _ARRAY_ENDINGS if ending != cbf.CBF.ending}

ARRAY_ENDINGS = (*_ARRAY_ENDINGS, *_CAST_ENDINGS)
ENDINGS = frozenset({*_BY_ENDING, *_CAST_ENDINGS})


class Choice(NamedTuple):
    """A format, and what to give it."""

    format: Format[Any]
    subject: Variable | Group


def choose(subject: Variable | Group, ending: str) -> Choice | None:
    """Return how the subject is written with this ending, or None if it can't be."""
    if ending in _CAST_ENDINGS:
        if not isinstance(subject, Variable) or subject.spec.dtype.kind not in "biuf":
            return None
        subject, ending = as_float32(subject), _CAST_ENDINGS[ending]
    for format in _BY_ENDING.get(ending, ()):
        if isinstance(subject, format.subject):
            shown = subject
            if isinstance(subject, Variable) and not format.is_self_describing:
                shown = physical(subject)
            if format.accepts(shown):
                return Choice(format, shown)
    return None


def why_unfit(ending: str, subject: Variable | Group) -> str:
    """Return a format's own reason for not accepting the subject, if it gives one."""
    shown = physical(subject) if isinstance(subject, Variable) else subject
    alike = (each for each in _BY_ENDING.get(ending, ()) if isinstance(subject, each.subject))
    return next((each.why_not(shown) for each in alike if each.why_not), "")


def what_it_holds(ending: str, subject: Variable | Group) -> str:
    """Return what an ending is for, in words, where it doesn't suit the subject."""
    formats = _BY_ENDING.get(_CAST_ENDINGS.get(ending, ending), [])
    alike = [each for each in formats if isinstance(subject, each.subject)]
    holds = dict.fromkeys(each.holds for each in alike or formats if each.holds)
    return ", or ".join(holds) or ("real numbers" if ending in _CAST_ENDINGS else "")


def auto_ending(variable: Variable) -> str:
    """Return the ending under which a directory lists the variable by default."""
    if variable.kind is Kind.FRAME:
        wanted = ".tif"
    elif variable.spec.dtype.kind == "S":
        wanted = ".txt"
    elif variable.kind is Kind.DATASET:
        wanted = ".txt" if len(variable.spec.shape) < 2 else ".npy"
    else:
        wanted = ".txt" if len(long_axes(variable.image_axes)) < 2 else ".tif"
    return wanted if choose(variable, wanted) else ".npy"
