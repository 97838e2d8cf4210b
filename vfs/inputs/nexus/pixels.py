"""The h5py jobs that read which of a detector's pixels hold no count: its marks and its masks."""

import contextlib
import re
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import PixelMask
from vfs.hdf5.links import Linked, LinkPolicy, look_behind
from vfs.hdf5.walk import DAMAGE
from vfs.inputs.nexus.fields import Node, detector_of, first_number, first_remark
from vfs.storage.h5jobs import H5, reraise_unless_damage

MASTERS_FRAMES = "/entry/data/data"
# An Eiger's data file has only the frames, and leaves the rest to its master.
DATA_FILE = re.compile(r".+_data_[0-9]{6}\.h5", re.DOTALL)

_GAP_BIT = 1
_MASK_NAME = re.compile(r"pixel_mask(_[0-9]+)?")
_DECTRIS = re.compile("dectris|(?<!g)eiger|pilatus", re.IGNORECASE)
_MODEL_FIELDS = ("description", "detector_information/model")  # NeXus's, and Lima's
# A master has one of these in its detector's group, and other cameras' files have none.
_SIGNS_OF_MARKS = ("detectorSpecific", "bit_depth_image")


class _Stack(NamedTuple):
    """A dataset of frames, and the groups that describe it."""

    data: Node
    entry: Node
    detector: Node | None
    is_main: bool  # whether it is the entry's `data/data`, under any name


class Marking(NamedTuple):
    """The marks and masks by which a file tells the pixels that hold no count."""

    marks: tuple[int, ...] = ()
    has_mask: bool = False
    has_mask_per_frame: bool = False
    channels: tuple[str, ...] = ()  # their names, if the frames have such an axis


def read_marking(file: H5, policy: LinkPolicy, path: str, frames: ArraySpec) -> Marking:
    """Find a dataset's marks and whether it has a mask, without reading the mask.

    Damage is left for `read_masks` to report, so that it fails only what needs the mask.
    """
    marking = Marking()
    try:
        stack = _stack_of(Node(file, policy, path))
        marking = Marking(_marks(stack, frames), channels=_channels(stack, frames))
        masks = [field for fields in _mask_fields(stack, frames) for field in fields]
        marking = marking._replace(has_mask=bool(masks))  # unless they turn out not to fit
        fitting = [field for field in masks if _fits(field, frames)]
        is_per_frame = any(_is_per_frame(field) for field in fitting)
        return marking._replace(has_mask=bool(fitting), has_mask_per_frame=is_per_frame)
    except DAMAGE as error:
        reraise_unless_damage(error)
        return marking


def _stack_of(data: Node) -> _Stack:
    """Find the detector that recorded a dataset, by whichever link the dataset was reached."""
    is_masters = data.path == MASTERS_FRAMES  # which may stand for its data files, end to end
    entry = data / "/entry" if is_masters else _entry_around(data / "..")
    if entry is None:
        return _Stack(data, data / "/", None, is_main=False)
    is_main = is_masters or data.is_same_as(entry / "data/data")
    if is_main and (detector := detector_of(entry)):
        return _Stack(data, entry, detector, is_main)
    owners = (each / ".." for each in _frames_of_detectors(entry) if data.is_same_as(each))
    return _Stack(data, entry, next(owners, None), is_main)


def _frames_of_detectors(entry: Node) -> Iterator[Node]:
    """Yield each path at which a detector of the entry may have its frames."""
    for instrument in entry.groups("NXinstrument"):
        for detector in instrument.groups("NXdetector"):
            yield from (detector / "data", detector / "image")


def described_members(file: H5, policy: LinkPolicy, path: str) -> frozenset[str]:
    """Name the members of a group that are their NXentry's main data, or a detector's frames."""
    group = Node(file, policy, path)
    try:
        entry = _entry_around(group)
        if entry is None:
            return frozenset()
        stacks = {each.target() for each in (entry / "data/data", *_frames_of_detectors(entry))}
        stacks.discard(None)
        return frozenset(each.name for each in group.children() if each.target() in stacks)
    except DAMAGE as error:
        reraise_unless_damage(error)
        return frozenset()


def _entry_around(group: Node) -> Node | None:
    while group.label("NX_class") != "NXentry":
        if group.path == "/":
            return None
        group = group / ".."
    return group


def _marks(stack: _Stack, frames: ArraySpec) -> tuple[int, ...]:
    detector, behind = stack.detector, _behind(stack.data)
    written = _type_of_sources(behind, frames)
    # To other detectors, -1 is a count like any other.
    if not (_is_dectris(detector) or (written.kind == "u" and _has_signs_of_marks(stack, behind))):
        return ()
    if detector:
        with contextlib.suppress(BadData):
            return marks_of(bit_depth(detector, written), frames.dtype)
    return marks_of(8 * written.itemsize, frames.dtype)


def _is_dectris(detector: Node | None) -> bool:
    if not detector:
        return False
    names = detector.name, *(first_remark(detector / field) for field in _MODEL_FIELDS)
    return any(map(_DECTRIS.search, names))


def _has_signs_of_marks(stack: _Stack, behind: Linked) -> bool:
    _, entry, detector, is_main = stack
    if detector and any(detector / each for each in _SIGNS_OF_MARKS):
        return True
    if is_main and (first_remark(entry / "definition") == "NXmx" or entry / "data/data_000001"):
        return True
    return any(DATA_FILE.fullmatch(file.name) for file in behind.files)


def _behind(data: Node) -> Linked:
    with contextlib.suppress(BadData):
        if data:
            return look_behind(data.file, data.path, data.policy)
    return Linked()


def marks_of(bits: int, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the values of a type by which DECTRIS's detectors mark pixels, at a bit depth."""
    marks = [2**bits - 1] if bits < 32 else [2**32 - 1, 2**32 - 2]
    if dtype.kind == "i":  # HDF5 clips the marks of 32 bits, and other programs wrap them
        marks += [-1, -2] if bits < 32 else [-1, -2, 2**31 - 1]
    return tuple(mark for mark in marks if mark <= np.iinfo(dtype).max)


def written_type(data: Node, frames: ArraySpec) -> np.dtype[Any]:
    """Return the type that the detector wrote, which a virtual dataset may have widened."""
    return _type_of_sources(_behind(data), frames)


def _type_of_sources(behind: Linked, frames: ArraySpec) -> np.dtype[Any]:
    for source in behind.sources:
        if source.dtype is not None and source.dtype.kind in "iu":
            return source.dtype
    return frames.dtype


def bit_depth(detector: Node, written: np.dtype[Any]) -> int:
    """Return the number of bits in an image, whose highest value marks a pixel with no count.

    `bit_depth_readout` is the last resort, because a detector may add readouts up to an image.
    """
    stated = first_number(detector / "bit_depth_image")
    if stated is None and written.kind == "i":
        stated = first_number(detector / "bit_depth_readout")
    if stated in (8, 16) and 2**stated - 1 <= np.iinfo(written).max:
        return int(stated)
    return min(8 * written.itemsize, 32) if written.kind == "u" else 32


def channel_names(entry: Node, frames: ArraySpec) -> tuple[str, ...]:
    """Return the names along the second of four axes, or none if the file gives none."""
    field = entry / "data/channel"
    if len(frames.shape) == 3 or not field.is_field or field.spec.shape != frames.shape[1:2]:
        return ()
    return tuple(each.decode(errors="replace") for each in field.values().astype(bytes))


def _channels(stack: _Stack, frames: ArraySpec) -> tuple[str, ...]:
    return channel_names(stack.entry, frames) if stack.is_main else ()


def read_masks(
    file: H5, policy: LinkPolicy, path: str, frames: ArraySpec, frame: int
) -> list[PixelMask | None]:
    """Return the mask of each channel of a frame. Data with no axis of channels has one."""
    return [
        _combined([field for field in fields if _fits(field, frames)], frame)
        for fields in _mask_fields(_stack_of(Node(file, policy, path)), frames)
    ]


def _mask_fields(stack: _Stack, frames: ArraySpec) -> list[list[Node]]:
    """Return the names of each channel's masks, without opening them."""

    def masks_in(group: Node) -> list[Node]:
        return [each for each in group.children() if _MASK_NAME.fullmatch(each.name)]

    detector = stack.detector
    if detector is None:
        return [[]] * prod(frames.shape[1:-2])
    shared = masks_in(detector) or masks_in(detector / "detectorSpecific")
    if names := _channels(stack, frames):
        return [masks_in(detector / f"{name}_channel") or shared for name in names]
    if len(frames.shape) == 3 or frames.shape[1] == 1:
        return [shared]
    return [[]] * frames.shape[1]  # the second axis may be one of modules


def _fits(field: Node, frames: ArraySpec) -> bool:
    """Return whether a mask suits the frames. DIALS too ignores Diamond's old transposed ones."""
    if not field.is_field:
        return False
    shape, dtype, _ = field.spec
    return len(shape) <= 3 and shape[-2:] == frames.shape[-2:] and dtype.kind in "biu"


def _is_per_frame(field: Node) -> bool:
    return len(field.spec.shape) == 3 and field.spec.shape[0] > 1


def _combined(fields: list[Node], frame: int) -> PixelMask | None:
    flags = None
    for field in fields:
        if _is_per_frame(field) and frame >= field.spec.shape[0]:
            raise field.fault(f"it has no mask for frame {frame + 1}")
        values = field.values(frame) if _is_per_frame(field) else field.values()
        values = values.reshape(-1).astype(np.uint32, copy=False)
        flags = values if flags is None else flags | values
    if flags is None:
        return None
    flagged = np.flatnonzero(flags).astype(np.int32)
    is_gap = flags[flagged] & _GAP_BIT != 0
    return PixelMask(flagged[is_gap], flagged[~is_gap])
