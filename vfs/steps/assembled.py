"""`@assembled`: a detector's modules in their places, as float32 with NaN in the gaps."""

from functools import partial
from itertools import groupby
from math import prod

import numpy as np

from vfs.arrays.array import Array, Shape, bytes_of, cast
from vfs.base.spec import ArraySpec
from vfs.detectors.geometry import Geometry
from vfs.model.variable import Axes, Kind, Variable
from vfs.steps.derivation import StepError, computed, need_numbers
from vfs.storage.blocking import require_worker_thread, stop_if_abandoned
from vfs.storage.cache import CacheKey
from vfs.storage.queues import Stage
from vfs.storage.storage import Storage

_FLOAT32 = np.dtype("<f4")
_ITEM = _FLOAT32.itemsize
_MOST_AHEAD = 4


def assembled(variable: Variable) -> Variable:
    geometry, context = variable.geometry, variable.context
    if geometry is None:
        raise StepError(
            "it takes --geometry, and images of that detector's modules/ "
            "whose rows and columns no earlier step has moved"
        )
    need_numbers(variable)
    modules, rows, columns = geometry.shape
    if variable.image_axes[-2:] != (modules * rows, columns):
        found = variable.image_axes if variable.kind is Kind.KEY else variable.spec.shape
        raise StepError(f"the geometry is for {(modules * rows, columns)}, not for {found}")
    step = "assembled", geometry.digest

    def array() -> Array:
        key = context.cache.key((variable.identity, step))
        return Assembled(variable.array(), geometry, context.storage, key)

    def axes() -> Axes:
        before = variable.axes
        return before.along([*before.dims[:-2], "y", "x"])

    spec = ArraySpec(_assembled_shape(variable.spec.shape, geometry), _FLOAT32)
    made = computed(variable, step, spec, array, axes)
    return made._replace(origin=geometry.origin_with(variable.origin), geometry=None)


def _assembled_shape(shape: Shape, geometry: Geometry) -> Shape:
    return *shape[:-2], *geometry.image_shape


class Assembled(Array):
    """The images of `base`, each with its tiles in their places. `key` names them in the cache.

    An image is made whole, ahead of a reader that takes one after another.
    """

    def __init__(self, base: Array, geometry: Geometry, storage: Storage, key: CacheKey) -> None:
        super().__init__(ArraySpec(_assembled_shape(base.shape, geometry), _FLOAT32))
        self._base = cast(base, _FLOAT32)
        self._geometry = geometry
        self._storage = storage
        self._owner, self._name = key
        self._image_bytes = prod(geometry.image_shape) * _ITEM
        affordable = storage.cache.budget // (4 * self._image_bytes)
        self._ahead = min(storage.threads, _MOST_AHEAD, affordable)
        self._last = -2  # the image that was last read

    def read_into(self, offset: int, out: memoryview) -> None:
        while out:
            number, skip = divmod(offset, self._image_bytes)
            length = min(len(out), self._image_bytes - skip)
            self._read_ahead(number)
            out[:length] = self._image(number)[skip : skip + length]
            offset, out = offset + length, out[length:]

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        number, skip = divmod(offset, self._image_bytes)
        if skip + len(buffer) > self._image_bytes:
            return super().read_view(offset, buffer)
        self._read_ahead(number)
        return self._image(number)[skip : skip + len(buffer)]

    def _read_ahead(self, number: int) -> None:
        """Start on the next images. It takes no lock: a race between readers only costs time."""
        if number == self._last + 1:
            decoders, count = self._storage.decoders, prod(self.shape[:-2])
            decoders.drop((self._owner, (self._name, number - 2)))
            for later in range(number + 1, min(number + 1 + self._ahead, count)):
                decoders.request((self._owner, (self._name, later)), partial(self._image, later))
        if number != self._last - 1:  # the kernel's requests can arrive a little out of order
            self._last = number

    def _image(self, number: int) -> memoryview:
        cache, key = self._storage.cache, (self._owner, (self._name, number))
        image: memoryview | None = cache.await_briefly(key)
        if image is not None:
            return image
        with cache.working_room(key, self._image_bytes, Stage.IMAGE):
            return cache.get(key, partial(self._make, number), len)

    def _make(self, number: int) -> memoryview:
        require_worker_thread()
        stop_if_abandoned()
        geometry = self._geometry
        size, image = prod(geometry.shape[1:]), np.full(geometry.image_shape, np.nan, _FLOAT32)
        # A module at a time, which is then still in the CPU's cache.
        for module, tiles in groupby(geometry.tiles, lambda tile: tile.origin[0]):
            first = (number * geometry.shape[0] + module) * size
            values = self._base.read_elements(first, first + size)
            for tile in tiles:
                place, (down, across) = image[tile.place], tile.steps
                strides = down * _ITEM, across * _ITEM
                place[...] = np.ndarray(place.shape, _FLOAT32, values, tile.start * _ITEM, strides)
        return bytes_of(image)
