"""What a format is, and where the images of an array lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, Generic, Protocol, TypeVar

from vfs.arrays.array import Shape
from vfs.arrays.content import Content
from vfs.model.group import Group
from vfs.model.variable import Kind, Variable
from vfs.steps.derivation import StepError
from vfs.storage.input_file import Origin

T = TypeVar("T", Variable, Group)

_PLAN_BYTES = 50_000


def _always(subject: Any) -> bool:
    return True


@dataclass(frozen=True)
class Format(Generic[T]):
    """A way to turn a variable, or a group, into the bytes of a file.

    `accepts` and `is_arithmetic` run for each name of a listing, so they read no values.
    """

    ending: str  # with its dot
    subject: type[T]
    build: Callable[[T], Content]
    accepts: Callable[[T], bool] = _always
    holds: str = ""  # what it accepts, for the message where it doesn't

    # An array format holds just the values. `--format` chooses among these, and `.f32` casts them.
    is_array: bool = False
    # Whether the size of such a file comes without reading values, variable text aside.
    is_arithmetic: Callable[[T], bool] = _always
    # Any other format is listed with this word of `--list`, if at all.
    listed_with: str | None = None
    # Whether it holds the stored numbers and the attributes that explain them. Otherwise it is
    # given physical values.
    is_self_describing: bool = False
    # Whether its size needs no values, as with any array format, though reading it does.
    streams_values: bool = False

    # Why it doesn't accept a subject, where `holds` wouldn't tell.
    why_not: Callable[[T], str] | None = None
    # The input files behind it, where they can be more than the subject's.
    origin_of: Callable[[T], Origin] | None = None
    # Whether it refers to other files by name. Its subject's `name` is then that in the path.
    names_its_neighbours: bool = False


class Plan(Protocol):
    """What a format makes of a subject before it writes anything."""

    @property
    def origin(self) -> Origin: ...


P = TypeVar("P", bound=Plan)


def planned(
    ending: str,
    subject: type[T],
    plan: Callable[[T], P],
    write: Callable[[P], Content],
    size_of: Callable[[P], int] = lambda plan: 0,
    **more: Any,
) -> Format[T]:
    """Return a format that accepts a subject unless `plan` raises `StepError` with a reason.

    Planning may read attributes and coordinates, so no default listing has such a format.
    `size_of` gives the bytes of any arrays that a plan holds.
    """

    def kept_plan(subject: T) -> P:
        steps = subject.steps if isinstance(subject, Variable) else ""
        name = subject.identity, subject.name, steps, plan
        cache = subject.context.cache
        return cache.get(name, lambda: plan(subject), lambda made: _PLAN_BYTES + size_of(made))

    def why_not(subject: T) -> str:
        try:
            kept_plan(subject)
        except StepError as reason:
            return str(reason)
        return ""

    return Format(
        ending,
        subject,
        lambda subject: write(kept_plan(subject)),
        lambda subject: not why_not(subject),
        why_not=why_not,
        origin_of=lambda subject: kept_plan(subject).origin,
        **more,
    )


def is_whole(variable: Variable) -> bool:
    """Return whether it is a key or a dataset, as against a train or a frame."""
    return variable.kind is Kind.KEY or variable.kind is Kind.DATASET


@lru_cache(maxsize=1024)
def long_axes(axes: Shape) -> Shape:
    """Return the axes that remain once those of length 1 are dropped."""
    return tuple(length for length in axes if length != 1)


def image_shape(variable: Variable) -> tuple[int, int] | None:
    """Return the height and width of each image, or None for scalars, vectors and empty images."""
    axes = variable.image_axes
    if len(axes) < 2:
        return None
    long = long_axes(axes)
    height, width = long[-2:] if len(long) >= 2 else axes[-2:]
    return (height, width) if height and width else None


def frame_shape(variable: Variable) -> Shape | None:
    """Return the shape of each frame, which is that of an image and any axis of its colours."""
    if variable.spec.dtype.kind == "S":
        return None
    if variable.colour_axis:
        return variable.spec.shape[-3:] if 0 not in variable.spec.shape[-3:] else None
    return image_shape(variable)


def frame_count(variable: Variable) -> int:
    frame = frame_shape(variable)
    return prod(variable.shape) // prod(frame) if frame else 0
