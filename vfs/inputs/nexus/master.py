"""What a NeXus master file says of its frames: how they were taken, and which pixels count."""

import posixpath
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure, PixelMask
from vfs.inputs.context import Context
from vfs.inputs.nexus.nxmx import read_experiment, read_planned_frames
from vfs.inputs.nexus.pixels import (
    DATA_FILE,
    MASTERS_FRAMES,
    Marking,
    described_members,
    marks_of,
    read_marking,
    read_masks,
)
from vfs.model.variable import Variable
from vfs.storage.input_file import InputFile

T = TypeVar("T")


def holds_frames(spec: ArraySpec) -> bool:
    """Return whether a dataset is a stack of counts, perhaps with an axis of channels."""
    return len(spec.shape) in (3, 4) and spec.dtype.kind in "iu" and 0 not in spec.shape[1:]


def _from_the_start() -> int:
    return 0


class Master:
    """A file that may describe the frames at a path. A worker reads each part when it is needed."""

    def __init__(self, context: Context, file: InputFile, path: str = MASTERS_FRAMES) -> None:
        self.context = context
        self.file = file
        self._path = path
        self.is_data_file = DATA_FILE.fullmatch(file.name) is not None

    def frames(
        self, variable: Variable, first_frame: Callable[[], int] | None = _from_the_start
    ) -> Variable:
        """Return a stack of frames with its marks, its mask and how each frame was taken.

        `first_frame` gives the stack's place in the scan, and is None where that isn't known.
        """
        spec = variable.spec
        marking = self.marking(spec)
        changes: dict[str, Any] = {}
        if marking.marks:
            changes["encoding"] = variable.encoding._replace(marks=marking.marks)
        if marking.has_mask and (first_frame or not marking.has_mask_per_frame):
            changes["absent"] = partial(self._flagged, spec, first_frame or _from_the_start)
        if first_frame and self._path == MASTERS_FRAMES and not self.is_data_file:
            changes["exposure"] = partial(self._exposure, spec, first_frame)
        return variable._replace(**changes)

    def may_describe_frames(self) -> bool:
        """Return whether the file may say anything of them. One job answers for a whole group."""
        group, name = posixpath.split(self._path)
        return self.is_data_file or name in self._read(described_members, group)

    def marking(self, spec: ArraySpec) -> Marking:
        if self.is_data_file and spec.dtype.kind == "u":
            return Marking(marks_of(8 * spec.dtype.itemsize, spec.dtype))
        return self._read(read_marking, self._path, spec)

    def planned_frames(self) -> int:
        return self.context.storage.run(self.file, read_planned_frames, self.context.policy)

    def _exposure(
        self, spec: ArraySpec, first_frame: Callable[[], int], image: int
    ) -> Exposure | None:
        """Return how an image was taken, or None if the file doesn't say."""
        experiment = self._read(read_experiment, spec)
        if experiment is None:
            return None
        frame, channel = divmod(image, spec.shape[1] if len(spec.shape) == 4 else 1)
        frame += first_frame()
        return experiment.exposure(frame, self._masks(spec, frame)[channel])

    def _masks(self, spec: ArraySpec, frame: int) -> list[PixelMask | None]:
        is_per_frame = self.marking(spec).has_mask_per_frame
        number = frame if is_per_frame else 0
        return self._read(read_masks, self._path, spec, number, pinned=not is_per_frame)

    def _flagged(self, spec: ArraySpec, first_frame: Callable[[], int]) -> Array:
        def of_frame(frame: int) -> NDArray[np.bool_]:
            def make() -> NDArray[np.bool_]:
                masks = self._masks(spec, frame)
                flags = np.zeros(spec.shape[1:], bool)
                for image, mask in zip(flags.reshape(len(masks), -1), masks, strict=True):
                    for indexes in mask or ():
                        image[indexes] = True
                return flags

            name = "flagged", self.file, self._path, spec.shape[1:], frame
            return self.context.cache.get(name, make, _size_of)

        if self.marking(spec).has_mask_per_frame:
            return _Flagged(spec.shape, lambda frame: of_frame(first_frame() + frame))
        return _Flagged(spec.shape, lambda _: of_frame(0), is_constant=True)

    def _read(self, job: Callable[..., T], *arguments: Hashable, pinned: bool = True) -> T:
        context = self.context
        return context.cache.get(
            ("master", self.file, job, arguments),
            lambda: context.storage.run(self.file, job, context.policy, *arguments),
            _size_of,
            pinned=pinned,
        )


class _Flagged(Boxed):
    """An array that is true for each pixel of a stack of frames that the pixel mask flags."""

    def __init__(
        self,
        shape: Shape,
        of_frame: Callable[[int], NDArray[np.bool_]],
        *,
        is_constant: bool = False,
    ) -> None:
        super().__init__(ArraySpec(shape, np.dtype(bool)))
        self._of_frame = of_frame
        self._is_constant = is_constant

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        box = tuple(slice(low, low + n) for low, n in zip(corner[1:], out.shape[1:], strict=True))
        for frame, part in enumerate([out] if self._is_constant else out, corner[0]):
            part[...] = self._of_frame(frame)[box]


def _size_of(record: object) -> int:
    """Return about how much memory a record of nested tuples and arrays takes."""
    if isinstance(record, tuple | list | frozenset):
        return 100 + sum(map(_size_of, record))
    return 100 + getattr(record, "nbytes", 0)
