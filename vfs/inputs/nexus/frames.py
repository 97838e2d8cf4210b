"""The group of a NeXus file that holds a detector's frames, and its data files as one series."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from vfs.arrays.array import Array
from vfs.arrays.joined import Joined
from vfs.arrays.picked import Pick
from vfs.base.errors import InputError
from vfs.base.names import safe_name
from vfs.inputs.context import Context
from vfs.inputs.datasets import stored_section
from vfs.inputs.nexus.master import Master, holds_frames
from vfs.model.group import Member, Section
from vfs.model.trains import FileBoundaries
from vfs.model.variable import Variable
from vfs.steps.selection import picked
from vfs.storage.input_file import InputFile, Origin

DATA_GROUP = "/entry/data"
FRAMES = "data"

_PART_NAME = re.compile(r"data_[0-9]{6}")

# Each `data_NNNNNN` of a master, or why it can't be read.
Parts = Mapping[str, Variable | InputError]


def is_of_series(path: str) -> bool:
    """Return whether a dataset is one that `DataGroup` gives its marks and its headers."""
    group, name = posixpath.split(path)
    return group == DATA_GROUP and (name == FRAMES or _PART_NAME.fullmatch(name) is not None)


class DataGroup:
    """The members of `/entry/data`, whose frames get what the file says of them.

    With `--format cbf` it lists each frame once, in a series that has the detector's header. With
    other formats it lists what is stored, and `browse/` has the series too.
    """

    def __init__(
        self,
        context: Context,
        file: InputFile,
        names: Collection[str],
        faults: Mapping[str, str],
        member: Callable[[str], Member],
    ) -> None:
        self._master = Master(context, file)
        self._names = names
        self._faults = faults
        self._stored = member
        self._has_own_frames = FRAMES in names or FRAMES in faults

    def sections(self) -> Sequence[Section]:
        stored = stored_section(self._names, self._member)

        def section(wanted: Callable[[str], bool], *listed_with: str) -> Section:
            return Section(
                lambda name: stored.find(name) if wanted(name) else None,
                lambda: filter(wanted, map(safe_name, self._names)),
                listed_with,
            )

        return [
            section(lambda name: not self._is_repeated(name)),
            section(self._is_repeated, "other formats"),
            Section(self._made, self._made_names, ("cbf", "images")),
        ]

    def _is_repeated(self, name: str) -> bool:
        """Return whether a stored member's frames are also in a series that suits CBF better."""
        if name == FRAMES:
            return self._master.is_data_file or bool(self._channels())
        return _PART_NAME.fullmatch(name) is not None

    def _member(self, name: str) -> Member:
        member = self._stored(name)
        if not (isinstance(member, Variable) and holds_frames(member.spec)):
            return member
        if name == FRAMES:
            return self._master.frames(member)
        if _PART_NAME.fullmatch(name):
            # A virtual dataset may take a file's frames in any order.
            first = None if self._has_own_frames else partial(self._first_frame, name)
            return self._master.frames(member, first)
        return member

    def _made_names(self) -> list[str]:
        if self._has_own_frames:
            return list(self._channels())
        return [FRAMES] if self._series() else []

    def _made(self, name: str) -> Variable | None:
        """Return the data files as one series, or one channel of the frames."""
        if not self._has_own_frames:
            series = self._series() if name == FRAMES else None
            return series.variable() if series else None
        is_possible = name.startswith(f"{FRAMES}_") and name not in self._names
        channel = self._channels().get(name) if is_possible else None
        if channel is None:
            return None
        frames = self._member(FRAMES)
        assert isinstance(frames, Variable)
        count, _, rows, columns = map(range, frames.spec.shape)
        picks: list[Pick] = [count, channel, rows, columns]
        return picked(frames, ("channel", channel), picks, frames.kind)._replace(name=name)

    def _channels(self) -> dict[str, int]:
        """Return the index of each channel by the name of its series, if there are several."""
        frames = self._stored(FRAMES) if FRAMES in self._names else None
        if not (isinstance(frames, Variable) and holds_frames(frames.spec)):
            return {}
        if len(frames.spec.shape) == 3 or frames.spec.shape[1] == 1:
            return {}
        names = self._master.marking(frames.spec).channels
        return {safe_name(f"{FRAMES}_{name}"): at for at, name in enumerate(names) if name}

    def _first_frame(self, name: str) -> int:
        series = self._series()
        assert series
        return series.first_frame(name)

    def _series(self) -> "FrameSeries | None":
        master = self._master

        def find() -> FrameSeries | None:
            lost = {
                name: InputError(master.file.path, f"{DATA_GROUP}/{name}: {fault}")
                for name, fault in self._faults.items()
                if _PART_NAME.fullmatch(name)
            }
            members = {n: self._stored(n) for n in self._names if _PART_NAME.fullmatch(n)}
            present = {name: each for name, each in members.items() if isinstance(each, Variable)}
            return FrameSeries(master, {**lost, **present}) if present else None

        size = 2000 * len(self._names)
        return master.context.cache.get(("series", master.file), find, lambda _: size, pinned=True)


class FrameSeries:
    """The frames of a master's data files, end to end. Those of a missing file give its error."""

    def __init__(self, master: Master, parts: Parts) -> None:
        self._master = master
        self._names = sorted(parts)
        self._parts = [parts[name] for name in self._names]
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
        series = Variable(
            spec,
            self._join,
            self._origin,
            (DATA_GROUP, tuple(self._counts)),
            master.context,
            name=FRAMES,
            find_boundaries=self._boundaries,
        )
        return master.frames(series) if holds_frames(spec) else series

    def first_frame(self, name: str) -> int:
        """Return the position in the series of the first frame of a `data_NNNNNN`."""
        if self._fault:
            raise self._fault.copy()
        return sum(self._counts[: self._names.index(name)])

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
