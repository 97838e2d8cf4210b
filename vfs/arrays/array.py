"""The one array type that every input produces and every format consumes.

An array is read by byte range (`read_into`) or by box (`read_box`). A subclass implements the one
that suits it and inherits the rest. It derives from `Array` if it reads bytes, from `Computed` if
it reads elements, and from `Boxed` if it reads boxes.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content
from vfs.base.spec import ArraySpec
from vfs.storage.blocking import require_worker_thread

Shape = tuple[int, ...]
DType = np.dtype[Any]

_GAP_BYTES = 2**15  # reading through a gap of this size costs about as much as one more read
_SPAN_BYTES = 2**20  # read at once for a box, so that it is still in the CPU's cache when copied
_SPANS_WITHOUT_THREAD = 16


def bytes_of(values: NDArray[Any]) -> memoryview:
    """Return a C-contiguous array's memory as flat bytes, whatever its dtype."""
    return values.reshape(-1).view(np.uint8).data


def opaque(values: NDArray[Any]) -> NDArray[np.void]:
    """View the array as elements with no fields, so that numpy copies their padding too."""
    return values.view(f"V{values.itemsize}")


class Ragged(NamedTuple):
    """Reads variable-length text at the cost of its bytes, without padding each value."""

    read: Callable[[int, int], NDArray[Any]]  # as `read_elements`, with `bytes` objects for text
    width: int  # the bytes of text in an element, on average over the stretch that has the most


class Array(Content):
    """A lazy array. As `Content`, it is its elements in C order and in `dtype`'s byte order.

    No dtype holds objects. Variable-length text is UTF-8 bytes (`S`), as wide as the longest value.
    Only reading tells that width, so listings use `spec`, which never reads.
    """

    def __init__(self, spec: ArraySpec) -> None:
        self.spec = spec
        self.shape = spec.shape
        self._dtype = None if spec.has_variable_text else spec.dtype

    @property
    def dtype(self) -> DType:
        if self._dtype is None:
            self._dtype = self._measure_dtype()
        return self._dtype

    def _measure_dtype(self) -> DType:
        """Return the dtype that holds the longest value of variable-length text."""
        raise NotImplementedError

    @property
    def is_being_read(self) -> bool:
        """Return whether the stored dataset has been read from, so that it may be cached."""
        return False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def prepare(self) -> None:
        """Start to find out where the values lie, since a read is about to follow."""

    def read_elements(self, start: int, stop: int) -> NDArray[Any]:
        """Return a range of the flattened array."""
        values = np.empty(stop - start, self.dtype)
        if values.nbytes:
            self.read_into(start * values.itemsize, values.view(np.uint8).data)
        return values

    def ragged(self) -> Ragged | None:
        """Return a reader for variable-length text that is too wide for `read_elements`."""
        return None

    def chunk_at(self, place: Shape) -> Shape | None:
        """Return the shape of the chunk that is decoded for this element, if any is."""
        return None

    def read_all(self) -> NDArray[Any]:
        return self.read_elements(0, self.size).reshape(self.shape)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        """Fill `out` with the box of its shape that starts at `corner` and lies within bounds.

        `out` has this array's dtype and any strides. Only what the box touches is read.
        """
        read_box_in(self.read_into, 0, self.shape, corner, out)


class Computed(Array):
    """An array that computes whole elements. This base class serves any range of bytes."""

    @abstractmethod
    def elements(self, start: int, stop: int) -> NDArray[Any]:
        """Return a range of the flattened array, contiguous and of `dtype`."""

    def read_into(self, offset: int, out: memoryview) -> None:
        itemsize = self.dtype.itemsize
        start, skip = divmod(offset, itemsize)
        values = self.elements(start, -(-(offset + len(out)) // itemsize))
        out[:] = bytes_of(values)[skip : skip + len(out)]


class Boxed(Computed):
    """An array that reads boxes. This base class cuts a range of elements into boxes."""

    @abstractmethod
    def read_box(self, corner: Shape, out: NDArray[Any]) -> None: ...

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        return self._fill(start, np.empty(stop - start, self.dtype))

    def read_into(self, offset: int, out: memoryview) -> None:
        dtype = self.dtype
        if offset % dtype.itemsize or len(out) % dtype.itemsize:
            super().read_into(offset, out)
        else:
            self._fill(offset // dtype.itemsize, np.frombuffer(out, dtype))

    def _fill(self, start: int, values: NDArray[Any]) -> NDArray[Any]:
        done = 0
        for corner, shape in boxes_of_range(self.shape, start, start + len(values)):
            self.read_box(corner, values[done : done + prod(shape)].reshape(shape))
            done += prod(shape)
        return values


def read_box_in(
    read_into: Callable[[int, memoryview], None],
    offset: int,
    shape: Shape,
    corner: Shape,
    out: NDArray[Any],
) -> None:
    """Fill `out` with a box of an array of `shape` that `read_into` has from `offset`."""
    if not out.size:
        return
    strides = [prod(shape[axis + 1 :]) * out.itemsize for axis in range(len(shape))]
    offset += sum(map(mul, strides, corner))
    # One read takes `group` steps along `axis`, each of which spans the whole box beyond it.
    span, axis, group = out.itemsize, -1, 1
    for each in reversed(range(len(shape))):
        is_near = strides[each] - span <= _GAP_BYTES
        group = 1 + max(_SPAN_BYTES - span, 0) // strides[each] if is_near else 1
        if group < out.shape[each]:
            axis = each
            break
        span += (out.shape[each] - 1) * strides[each]
    if axis < 0:
        out, strides, axis = out[np.newaxis], [0, *strides], 0
    if prod(out.shape[: axis + 1]) > group * _SPANS_WITHOUT_THREAD:
        require_worker_thread()
    out, step = opaque(out), strides[axis]
    room = np.empty(0, np.uint8)
    for index in np.ndindex(out.shape[:axis]):
        row, first = out[index], offset + sum(map(mul, strides, index))
        for low in range(0, len(row), group):
            piece = row[low : low + group]
            length = span + (len(piece) - 1) * step
            if length == piece.nbytes and piece.flags.c_contiguous:
                read_into(first + low * step, bytes_of(piece))
                continue
            room = room if len(room) >= length else np.empty(length, np.uint8)
            read_into(first + low * step, room.data[:length])
            piece[...] = np.ndarray(piece.shape, piece.dtype, room, 0, strides[axis:])


def boxes_of_range(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a range of elements into at most 2N - 1 boxes, each as (first corner, shape), in order.

    Each box is consecutive in C order: one long on the first axes, and whole on the last.
    """
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape and start < stop:
        yield (), ()
        return
    while start < stop:
        corner = tuple(start // stride % n for stride, n in zip(strides, shape, strict=True))
        axis = next(a for a, s in enumerate(strides) if start % s == 0 and start + s <= stop)
        steps = min((stop - start) // strides[axis], shape[axis] - corner[axis])
        yield corner, (1,) * axis + (steps, *shape[axis + 1 :])
        start += steps * strides[axis]


class Window(Array):
    """An array of consecutive elements of `base`, from the flat index `start`."""

    def __init__(self, base: Array, start: int, shape: Shape) -> None:
        spec = base.spec
        super().__init__(ArraySpec(shape, spec.dtype, spec.has_variable_text))
        self._base = base
        self._start = start

    def _measure_dtype(self) -> DType:
        return self._base.dtype

    @property
    def is_being_read(self) -> bool:
        return self._base.is_being_read

    def prepare(self) -> None:
        self._base.prepare()

    def read_into(self, offset: int, out: memoryview) -> None:
        self._base.read_into(self._start * self.dtype.itemsize + offset, out)

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        return self._base.read_view(self._start * self.dtype.itemsize + offset, buffer)

    def ragged(self) -> Ragged | None:
        base, at = self._base.ragged(), self._start
        return base and Ragged(lambda start, stop: base.read(at + start, at + stop), base.width)

    def chunk_at(self, place: Shape) -> Shape | None:
        base, rank = self._base, len(place)
        if not rank or self.shape[1:] != base.shape[len(base.shape) - rank + 1 :]:
            return None
        at = self._start + place[0] * prod(self.shape[1:])
        (corner, _), *_ = boxes_of_range(base.shape, at, at + 1)
        chunk = base.chunk_at(corner)
        return chunk[-rank:] if chunk and len(chunk) >= rank else None

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        base, entry = self._base, self.shape[1:]
        outer = base.shape[: len(base.shape) - len(entry)]
        if (
            not (out.size and self.shape)
            or outer + entry != base.shape
            or self._start % prod(entry)
        ):
            super().read_box(corner, out)
            return
        first = self._start // prod(entry) + corner[0]
        for low, lengths in boxes_of_range(outer, first, first + len(out)):
            piece, out = out[: prod(lengths)], out[prod(lengths) :]
            base.read_box(low + corner[1:], piece.reshape(lengths + piece.shape[1:]))


def entries_of(base: Array, first: int, count: int) -> Window:
    entry_shape = base.shape[1:]
    return Window(base, first * prod(entry_shape), (count, *entry_shape))


class Cast(Computed):
    """An array with the values of `base` in another dtype."""

    def __init__(self, base: Array, dtype: DType) -> None:
        super().__init__(ArraySpec(base.shape, dtype))
        self._base = base

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        return self._converted(self._base.read_elements(start, stop))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        values = np.empty(out.shape, self._base.dtype)
        self._base.read_box(corner, values)
        opaque(out)[...] = opaque(self._converted(values))

    def chunk_at(self, place: Shape) -> Shape | None:
        return self._base.chunk_at(place)

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        # Zeros, so that a record's padding is the same at every read.
        converted = np.zeros(values.shape, self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            converted[...] = values
        return converted


def cast(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else Cast(array, dtype)


def little_endian(array: Array) -> Array:
    return cast(array, array.dtype.newbyteorder("<"))
