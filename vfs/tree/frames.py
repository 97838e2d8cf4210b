"""A variable's 2-D images as a numbered series of files."""

import re
from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from vfs.formats.format import image_shape
from vfs.model import KeyVariable, Scope, Variable
from vfs.tree.nodes import Directory, LazyNames, Node
from vfs.tree.view import View

# `forms.resolve`, which is handed in since its table holds the directories that use it.
Resolve = Callable[[str, Callable[[str], Variable | None], View], Node | None]

_NUMBER = re.compile(r"[0-9]{1,20}")


def has_frames(variable: Variable) -> bool:
    """Whether the array is made of images. Reads no values."""
    return image_shape(variable) is not None and variable.spec.dtype.kind != "S"


def frame_count(variable: Variable) -> int:
    image = image_shape(variable)
    return prod(variable.spec.shape) // prod(image) if image else 0


def numbered_names(count: int, stem_at: Callable[[int], str], extensions: list[str]) -> LazyNames:
    """Each of `count` stems with each extension."""
    each = len(extensions)
    return LazyNames(count * each, lambda at: f"{stem_at(at // each)}.{extensions[at % each]}")


class FramesDirectory(Directory):
    """The images of a variable that has some, as `00000001.EXT` and so on, in C order."""

    def __init__(self, variable: Variable, view: View, resolve: Resolve, digits: int = 8) -> None:
        self.origin = variable.origin
        self._variable = variable
        self._view = view
        self._resolve = resolve
        self._digits = digits
        self._counted: int | None = None

    def names(self) -> Sequence[str]:
        count = self._count()
        extensions = self._view.extensions(self._frame(0)) if count else []
        return numbered_names(count, self._stem, extensions)

    def lookup(self, name: str) -> Node | None:
        return self._resolve(name, self._find, self._view)

    def _count(self) -> int:
        if self._counted is None:
            self._variable.array()  # where that fails, the spec's length can't be trusted
            self._counted = frame_count(self._variable)
        return self._counted

    def _stem(self, index: int) -> str:
        return str(index + 1).zfill(self._digits)

    def _find(self, stem: str) -> Variable | None:
        if _NUMBER.fullmatch(stem) and stem == self._stem(index := int(stem) - 1):
            return self._frame(index) if 0 <= index < self._count() else None
        return None

    def _frame(self, index: int) -> Variable:
        whole = self._variable
        image = image_shape(whole)
        assert image, "only images have frames"
        frame = whole.part(start := index * prod(image), image, Scope.FRAME)
        if isinstance(whole, KeyVariable):
            entry = np.array([start // prod(whole.image_axes)])
            frame.train_id = whole.trains().locate(entry)[0].item()
        if exposure := whole.exposure:
            frame.exposure = lambda _: exposure(index)
        return frame
