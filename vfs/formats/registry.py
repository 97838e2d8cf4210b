"""Every array format by its extension, and the one that `auto` chooses."""

from vfs.formats import cbf, edf, npy, raw, tiff, txt, unf
from vfs.formats.format import Format, float32_variant, long_axes
from vfs.model import Scope, Variable

_PLAIN = (
    npy.NPY,
    raw.RAW,
    raw.SHAPE,
    unf.UNF,
    txt.TXT,
    tiff.TIF,
    tiff.BTF,
    edf.EDF,
)

FORMATS: dict[str, Format] = {
    each.extension: each for each in (*_PLAIN, *map(float32_variant, _PLAIN), cbf.CBF)
}


def auto_format(variable: Variable) -> Format:
    """The format that a directory lists by default. It always accepts the variable."""
    if variable.scope is Scope.FRAME:
        wanted = tiff.TIF
    elif variable.spec.dtype.kind == "S":
        wanted = txt.TXT
    elif variable.scope is Scope.DATASET:
        wanted = txt.TXT if len(variable.spec.shape) < 2 else npy.NPY
    else:
        wanted = txt.TXT if len(long_axes(variable.image_axes)) < 2 else tiff.TIF
    return wanted if wanted.accepts(variable) else npy.NPY
