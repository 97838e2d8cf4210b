"""A NeXus master file, as Eiger detectors write it: its frames as one series, and their headers."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from vfs.arrays.array import Array
from vfs.arrays.joined import Joined
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.context import Context
from vfs.inputs.nexus.nxmx import read_experiment, read_masks, read_planned_frames
from vfs.model.trains import FileBoundaries
from vfs.model.variable import Variable
from vfs.storage.h5jobs import H5
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")

FRAMES_PATH = "/entry/data/data"

_PART_NAME = re.compile(r"data_[0-9]{6}")

# Each `data_NNNNNN` of a master, or why it can't be read.
Parts = Mapping[str, Variable | InputError]


def is_part_name(name: str) -> bool:
    return _PART_NAME.fullmatch(name) is not None


class Master:
    """What a master file says of its frames. Each part is read in a worker when first needed."""

    def __init__(self, context: Context, file: InputFile) -> None:
        self.context = context
        self.file = file

    def exposure(self, spec: ArraySpec, image: int) -> Exposure | None:
        """Return how one of the frames' images was taken, or None if the file doesn't say."""
        experiment = self._read(read_experiment, spec)
        if experiment is None:
            return None
        masks = self._read(read_masks, spec)
        frame, channel = divmod(image, len(masks))
        return experiment.exposure(frame, masks[channel])

    def planned_frames(self) -> int:
        return self.context.storage.run(self.file, read_planned_frames, self.context.policy)

    def _read(self, job: Callable[[H5, LinkPolicy, ArraySpec], T], spec: ArraySpec) -> T:
        context = self.context
        return context.cache.get(
            ("master", self.file, job, spec),
            lambda: context.storage.run(self.file, job, context.policy, spec),
            _size_of,
            pinned=True,
        )


def _size_of(record: object) -> int:
    """Return about how much memory a record of nested tuples and arrays takes."""
    if isinstance(record, tuple | list):
        return 100 + sum(map(_size_of, record))
    return 100 + getattr(record, "nbytes", 0)


def holds_frames(spec: ArraySpec) -> bool:
    """Return whether a master's `data` is a stack of images, perhaps with an axis of channels."""
    return len(spec.shape) in (3, 4) and spec.dtype.kind in "iu" and 0 not in spec.shape[1:]


class FrameSeries:
    """The frames of a master's data files, end to end. Those of a missing file give its error."""

    def __init__(self, master: Master, parts: Parts) -> None:
        self._master = master
        self._parts = [parts[name] for name in sorted(parts)]
        present = [part for part in self._parts if isinstance(part, Variable)]
        spec = present[0].spec
        self._fault = _misfit(master.file.path, parts)
        self._counts = [0] if self._fault else self._count_frames()
        self._origin = Origin.of_all([part.origin for part in present])
        if not self._fault:
            spec = spec._replace(shape=(sum(self._counts), *spec.shape[1:]))
        self._spec = spec

    def variable(self) -> Variable:
        master, spec = self._master, self._spec
        return Variable(
            spec,
            self._join,
            self._origin,
            (FRAMES_PATH, tuple(self._counts)),
            master.context,
            name="data",
            find_boundaries=self._boundaries,
            exposure=partial(master.exposure, spec) if holds_frames(spec) else None,
        )

    def _boundaries(self) -> FileBoundaries:
        alone = Origin.of([self._master.file])
        origins = [getattr(part, "origin", alone) for part in self._parts[: len(self._counts)]]
        return FileBoundaries([0, *np.cumsum(self._counts).tolist()], origins)

    def _count_frames(self) -> list[int]:
        """Return the length of each file. All but the last are equally long, which tells what a
        missing one would hold. A short file with none after it ends a scan that was aborted.
        """
        counts = [each.spec.shape[0] if isinstance(each, Variable) else -1 for each in self._parts]
        if -1 not in counts:
            return counts
        planned = self._master.planned_frames()
        last = max(number for number, count in enumerate(counts) if count >= 0)
        earlier = set(counts[:last]) - {-1}
        is_short = counts[last] < max(earlier, default=0) or counts[last] * len(counts) < planned
        if is_short:
            del counts[last + 1 :]
        if -1 not in counts:
            return counts
        usual = set(counts[:-1]) - {-1}
        if len(usual) != 1:
            self._fault = next(each for each in self._parts if isinstance(each, InputError))
            return [0]
        full, is_last_missing = usual.pop(), counts[-1] < 0
        counts = [full if count < 0 else count for count in counts]
        left = planned - sum(counts[:-1])
        if is_last_missing and 0 < left < full:
            counts[-1] = left
        return counts

    def _join(self) -> Array:
        if self._fault:
            raise self._fault.copy()

        def part(number: int) -> Array:
            if isinstance(found := self._parts[number], InputError):
                raise found.copy()
            return found.array()

        counts, (shape, dtype, _) = np.array(self._counts), self._spec
        return Joined(part, np.arange(len(counts)), np.zeros_like(counts), counts, shape[1:], dtype)


def _misfit(master: str, parts: Parts) -> InputError | None:
    """Return why the parts make no series, or None if they make one."""
    kinds = set()
    for number, name in enumerate(sorted(parts), 1):
        if isinstance(part := parts[name], Variable):
            shape, dtype, is_text = part.spec
            kinds.add((shape[1:], dtype))
            if len(shape) != 3 or is_text or len(kinds) > 1:
                return InputError(
                    master, f"{name} holds {dtype} {shape}, which doesn't fit a series"
                )
        if name != f"data_{number:06}":
            return InputError(master, f"it has {name} but no data_{number:06}, so no one series")
    return None
