"""The h5py jobs that read which of a detector's pixels hold no count: its marks and its masks."""

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np

from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import PixelMask
from vfs.hdf5.links import LinkPolicy, look_behind
from vfs.hdf5.walk import DAMAGE
from vfs.inputs.nexus.fields import Node, detector_of, first_number, first_remark
from vfs.storage.h5jobs import H5, reraise_unless_damage

_GAP_BIT = 1
_MASK_NAME = re.compile(r"pixel_mask(_[0-9]+)?")
_DECTRIS = re.compile("dectris|eiger|pilatus", re.IGNORECASE)
# A master has one of these in its detector's group, and other cameras' files have none.
_SIGNS_OF_MARKS = ("detectorSpecific", "bit_depth_image", "/entry/data/data_000001")


class Marking(NamedTuple):
    """The marks and masks by which a file tells the pixels that hold no count."""

    marks: tuple[int, ...] = ()
    has_mask: bool = False
    has_mask_per_frame: bool = False
    channels: tuple[str, ...] = ()  # their names, if the frames have such an axis


def read_marking(file: H5, policy: LinkPolicy, frames: ArraySpec) -> Marking:
    """Find a file's marks and whether it has a mask, without reading the mask.

    Damage is left for `read_masks` to report, so that it fails only what needs the mask.
    """
    top = Node(file, policy)
    marking = Marking()
    try:
        detector = detector_of(top)
        marking = Marking(_marks(detector, frames), channels=channel_names(top, frames))
        masks = [field for fields in _mask_fields(top, frames) for field in fields]
        marking = marking._replace(has_mask=bool(masks))  # unless they turn out not to fit
        fitting = [field for field in masks if _fits(field, frames)]
        is_per_frame = any(_is_per_frame(field) for field in fitting)
        return marking._replace(has_mask=bool(fitting), has_mask_per_frame=is_per_frame)
    except DAMAGE as error:
        reraise_unless_damage(error)
        return marking


def _marks(detector: Node, frames: ArraySpec) -> tuple[int, ...]:
    written = written_type(detector, frames)
    is_dectris = _DECTRIS.search(first_remark(detector / "description")) is not None
    if written.kind == "u":
        is_nxmx = first_remark(detector / "/entry/definition") == "NXmx"
        has_marks = is_dectris or is_nxmx or any(detector / each for each in _SIGNS_OF_MARKS)
    else:  # to other detectors, -1 is a count like any other
        has_marks = is_dectris
    if not has_marks:
        return ()
    with contextlib.suppress(BadData):
        return marks_of(bit_depth(detector, written), frames.dtype)
    return marks_of(8 * written.itemsize, frames.dtype)


def marks_of(bits: int, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the values of a type by which DECTRIS's detectors mark pixels, at a bit depth."""
    marks = [2**bits - 1] if bits < 32 else [2**32 - 1, 2**32 - 2]
    if dtype.kind == "i":  # HDF5 clips the marks of 32 bits, and other programs wrap them
        marks += [-1, -2] if bits < 32 else [-1, -2, 2**31 - 1]
    return tuple(mark for mark in marks if mark <= np.iinfo(dtype).max)


def written_type(detector: Node, frames: ArraySpec) -> np.dtype[Any]:
    """Return the type that the detector wrote, which a virtual dataset may have widened."""
    data = detector / "/entry/data/data"
    with contextlib.suppress(BadData):
        for source in look_behind(data.file, data.path, data.policy).sources if data else ():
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


def channel_names(top: Node, frames: ArraySpec) -> tuple[str, ...]:
    """Return the names along the second of four axes, or none if the file gives none."""
    field = top / "entry/data/channel"
    if len(frames.shape) == 3 or not field.is_field or field.spec.shape != frames.shape[1:2]:
        return ()
    return tuple(each.decode(errors="replace") for each in field.values().astype(bytes))


def read_masks(
    file: H5, policy: LinkPolicy, frames: ArraySpec, frame: int
) -> list[PixelMask | None]:
    """Return the mask of each channel of a frame. Data with no axis of channels has one."""
    return [
        _combined([field for field in fields if _fits(field, frames)], frame)
        for fields in _mask_fields(Node(file, policy), frames)
    ]


def _mask_fields(top: Node, frames: ArraySpec) -> list[list[Node]]:
    """Return the names of each channel's masks, without opening them."""

    def masks_in(group: Node) -> list[Node]:
        return [each for each in group.children() if _MASK_NAME.fullmatch(each.name)]

    detector = detector_of(top)
    shared = masks_in(detector) or masks_in(detector / "detectorSpecific")
    if names := channel_names(top, frames):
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
