"""Parts of a variable: positions along its axes, entries of each train, frames, and `@flat`.

None of them renumbers. The coordinates of a part are those that its values had in the whole.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape, Window
from vfs.arrays.generated import Generated
from vfs.arrays.picked import Pick, Picked, Positions
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure
from vfs.model.directions import index_name, indexes_along
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, UNKNOWN, Axes, Kind, Region, Variable
from vfs.steps.derivation import Once, derived, selected
from vfs.steps.labels import is_numbered, stored_behind

Counts = NDArray[np.int64]
# Given the number of entries in a train, gives the ascending positions of those to keep.
Choice = Callable[[int], range | NDArray[np.int64]]

_QUICK_TRAINS = 20_000
_INT64 = np.dtype("i8")


class LazyPositions:
    """Positions along a first axis that may take reading values to find."""

    def __init__(self, find: Callable[[], Positions]) -> None:
        self._find = Once(find)

    def __len__(self) -> int:
        return len(self._find())

    def __getitem__(self, which: slice, /) -> range | NDArray[np.int64]:
        return self._find()[which]


def all_entries(variable: Variable) -> Positions:
    length = variable.spec.shape[0]
    return LazyPositions(lambda: range(variable.shape[0])) if length == UNKNOWN else range(length)


def picked(
    variable: Variable,
    step: Hashable,
    picks: Sequence[Pick],
    kind: Kind,
    index: Callable[[], TrainIndex] | None = None,
) -> Variable:
    """Return the chosen positions along each axis. `index` is as for `selected`."""
    shape = _shape_of(picks)

    def take(array: Array) -> Array:
        return Picked(array, picks)

    # Whole entries need no positions of their own, since `entry` goes with them.
    is_of_whole_entries = (
        kind in (Kind.KEY, Kind.TRAIN)
        and variable.positions is None
        and [*picks[1:]] == [*map(range, variable.spec.shape[1:])]
    )
    made = selected(
        variable,
        step,
        shape,
        take,
        partial(_picked_axes, variable, step, picks),
        kind=kind,
        index=index,
        positions=None if is_of_whole_entries else lambda: take(positions_of(variable)),
        colour_axis=_picked_colour_axis(variable.colour_axis, picks),
        exposure=_picked_exposure(variable, picks),
        geometry=variable.geometry if len(_shape_of(picks[-2:])) == 2 else None,
    )
    if variable.narrow and (region := _region_around(variable, picks)):
        part = variable.narrow(region)
        axes = count()
        within = [pick if pick is None else _within(pick, region.get(next(axes))) for pick in picks]
        return made._replace(array=Once(lambda: Picked(part.array(), within)), operands=(part,))
    return made


def _region_around(variable: Variable, picks: Sequence[Pick]) -> Region:
    """Return what the picks take of the axes that they don't take whole, but for the entries."""
    region = {}
    for axis, pick in enumerate(pick for pick in picks if pick is not None):
        part = range(pick, pick + 1) if isinstance(pick, int) else pick
        is_entries = axis == 0 and variable.kind is not Kind.DATASET
        if isinstance(part, range) and not is_entries and 0 < len(part) < variable.spec.shape[axis]:
            region[axis] = part
    return region


def _within(pick: Pick, part: range | None) -> Pick:
    """Return what a pick takes of an axis that has been cut down to the pick's own `part`."""
    if part is None:
        return pick
    return 0 if isinstance(pick, int) else range(len(part))


def region_of(variable: Variable, region: Region) -> Variable:
    """Return the values of a region, computed from as little as can be. All axes stay."""
    if region and variable.narrow:
        return variable.narrow(region)
    return picked_region(variable, region)


def picked_region(variable: Variable, region: Region) -> Variable:
    """Return a region, as it is cut from the whole."""
    if not region:
        return variable
    whole = [all_entries(variable), *map(range, variable.spec.shape[1:])]
    picks = [region.get(axis, each) for axis, each in enumerate(whole)]
    step = repr(sorted(region.items()))
    return picked(variable._replace(narrow=None), step, picks, variable.kind)


def _picked_colour_axis(axis: int | None, picks: Sequence[Pick]) -> int | None:
    """Return the axis of colours, if the picks leave all three and the two axes of an image."""
    if axis is None or len(_shape_of(picks)) < 3 or picks[axis] != range(3):
        return None
    return None if any(pick is None or isinstance(pick, int) for pick in picks[axis:]) else axis


def _picked_exposure(
    variable: Variable, picks: Sequence[Pick]
) -> Callable[[int], Exposure | None] | None:
    """Return how each of the chosen images was taken, if they are whole images."""
    exposure, shape = variable.exposure, variable.spec.shape
    along = [range(p, p + 1) if isinstance(p, int) else p for p in picks if p is not None]
    if exposure is None or not all(isinstance(each, range) for each in along[-2:]):
        return None
    if along[-2:] != [range(length) for length in shape[-2:]]:
        return None

    def of_image(number: int) -> Exposure | None:
        image, images_per_step = 0, 1
        for positions, length in zip(along[-3::-1], shape[-3::-1], strict=True):
            number, at = divmod(number, len(positions))
            image += images_per_step * int(positions[at : at + 1][0])
            images_per_step *= length
        return exposure(image)

    return of_image


def _shape_of(picks: Sequence[Pick]) -> Shape:
    return tuple(_length_of(pick) for pick in picks if not isinstance(pick, int))


def _length_of(pick: Positions | None) -> int:
    if pick is None:
        return 1
    return UNKNOWN if isinstance(pick, LazyPositions) else len(pick)


def _picked_axes(variable: Variable, step: Hashable, picks: Sequence[Pick]) -> Axes:
    before = variable.axes
    by_dim = dict(zip(before.dims, (pick for pick in picks if pick is not None), strict=True))
    old_dims, new_dims = iter(before.dims), _unused_dims(before.dims)
    named = [(next(new_dims if pick is None else old_dims), pick) for pick in picks]

    def take(coordinate: Variable) -> Variable:
        dims = coordinate.dims
        own = [by_dim[dim] for dim in dims]
        spec = coordinate.spec._replace(shape=_shape_of(own))
        part = derived(coordinate, step, spec, lambda: Picked(coordinate.array(), own))
        return part.with_axes(Axes(tuple(d for d in dims if not isinstance(by_dim[d], int)), {}))

    dims = tuple(dim for dim, pick in named if not isinstance(pick, int))
    coords = {**before.coords, **_indexes_of_cut_axes(variable, by_dim)}
    gone = {index_name(dim) for dim in before.dims if dim not in dims}
    return Axes(dims, {name: take(each) for name, each in coords.items() if name not in gone})


def _indexes_of_cut_axes(variable: Variable, picks: Mapping[str, Pick]) -> dict[str, Variable]:
    """Number the axes that are about to be cut for the first time, so that a slice has a place."""
    axes, coords = variable.axes, {}
    for (dim, pick), length in zip(picks.items(), variable.spec.shape, strict=True):
        if isinstance(pick, range) and len(pick) < length and not indexes_along(axes, dim):
            name, spec = index_name(dim), ArraySpec((length,), _INT64)
            indexes = partial(Generated, spec.shape, spec.dtype, np.arange)
            coords[name] = variable.companion(name, spec, indexes, (dim,))
    return coords


def _unused_dims(taken: Sequence[str]) -> Iterator[str]:
    return (name for number in count() if (name := f"new_{number}") not in taken)


def chosen_in_each_train(
    variable: Variable, step: Hashable, choose: Choice, inner: Sequence[Pick] | None = None
) -> Variable:
    """Return the same positions of each train of a key, or of one train.

    `inner` picks along the further axes. A train that is left with no entry drops out of a key.
    """
    if inner is None:
        inner = [range(length) for length in variable.spec.shape[1:]]
    if variable.kind is not Kind.KEY:
        return picked(variable, step, [choose(variable.shape[0]), *inner], variable.kind)
    index = _recounted(variable, step, partial(_for_each, lambda count: len(choose(count))))

    def find() -> Positions:
        return _ChosenEntries(variable.train_index, index(), choose)

    entries = LazyPositions(find) if UNKNOWN in variable.spec.shape else find()
    return picked(variable, step, [entries, *inner], Kind.KEY, index)


def _for_each(of_count: Callable[[int], int], counts: Counts) -> Counts:
    distinct, kinds = np.unique(counts, return_inverse=True)
    return np.array([of_count(count) for count in distinct.tolist()], np.int64)[kinds]


def _recounted(
    key: Variable, step: Hashable, recount: Callable[[Counts], Counts]
) -> Callable[[], TrainIndex]:
    """Return a way to the key's trains with other numbers of entries."""

    def find() -> TrainIndex:
        before = key.train_index

        def count() -> TrainIndex:
            counts = recount(before.counts)
            return TrainIndex(before.ids[counts > 0], counts[counts > 0])

        return key.context.cache.get(
            (key.identity, step, "trains"),
            count,
            lambda trains: 3 * trains.ids.nbytes,
            pinned=True,
            quick=len(before.ids) <= _QUICK_TRAINS,
        )

    return Once(find)


@dataclass(frozen=True, eq=False)
class _ChosenEntries:
    """The positions in a key of the entries that are chosen from each of its trains."""

    before: TrainIndex
    after: TrainIndex
    choose: Choice

    def __len__(self) -> int:
        return self.after.entries

    def __getitem__(self, which: slice) -> NDArray[np.int64]:
        ids, places = self.after.locate(np.arange(which.start, which.stop))
        rows = self.before.ids.searchsorted(ids)
        positions, counts = self.before.starts[rows], self.before.counts[rows]
        for each in np.unique(counts).tolist():
            chosen, alike = self.choose(each), counts == each
            if isinstance(chosen, range):
                positions[alike] += chosen.start + chosen.step * places[alike]
            else:
                positions[alike] += chosen[places[alike]]
        return positions


def frame_of(variable: Variable, number: int, image: Shape) -> Variable:
    """Return one of the images that the variable is made of, counted from 0 in C order."""
    start, train_id, exposure = number * prod(image), variable.train_id, variable.exposure
    if variable.kind is Kind.KEY:
        entry = np.array([start // prod(variable.image_axes)])
        train_id = variable.train_index.locate(entry)[0].item()

    def axes() -> Axes:
        whole = variable.axes
        long = [dim for dim, n in zip(whole.dims, variable.spec.shape, strict=True) if n != 1]
        return whole.along((whole.dims if 1 in image else long)[-len(image) :])

    return selected(
        variable,
        (start, image),
        image,
        lambda array: Window(array, start, image),
        axes,
        kind=Kind.FRAME,
        train_id=train_id,
        exposure=exposure and (lambda _: exposure(number)),
        colour_axis=variable.colour_axis,
    )


def flat(variable: Variable) -> Variable:
    """Make an entry of each value. Its `entry` is the value's position in the stored train."""
    shape, kind = variable.spec.shape, variable.kind
    size, index = prod(shape[1:]), None
    if kind is Kind.KEY:
        index = _recounted(variable, "flat", lambda counts: counts * size)
    elif kind is Kind.FRAME:
        kind = Kind.DATASET
    length = UNKNOWN if UNKNOWN in shape else prod(shape)
    axes = partial(_flat_axes, variable, length)
    made = selected(variable, "flat", (length,), _flattened, axes, kind=kind, index=index)
    return made if _is_flat(variable) else made._replace(recorded=None, is_one_pulse=False)


def _is_flat(variable: Variable) -> bool:
    """Return whether `@flat` leaves a key, or a train, the very entries that were recorded."""
    key = variable.recorded
    if key is None or prod(variable.spec.shape[1:]) != 1:
        return False
    is_uncut = variable.positions is None and not any(_indexes_in_entry(variable))
    return is_uncut or prod(key.spec.shape[1:]) == 1


def _flattened(array: Array) -> Array:
    return Window(array, 0, (array.size,))


def _flat_axes(variable: Variable, length: int) -> Axes:
    before, size = variable.axes, prod(variable.spec.shape[1:])
    has_entries = variable.kind in (Kind.KEY, Kind.TRAIN) or len(before.dims) == 1
    dims = before.dims[:1] if has_entries else ("value",)

    def repeated(coordinate: Variable) -> Variable:
        spec = coordinate.spec._replace(shape=(length,))
        made = derived(coordinate, "flat", spec, lambda: _repeated(coordinate.array(), size))
        return made.with_axes(Axes(dims, {}))

    coords = {
        name: repeated(each) if each.dims else each
        for name, each in before.along(before.dims[:1]).coords.items()
    }
    coords[ENTRY] = variable.companion(
        "flat entry",
        ArraySpec((length,), _INT64),
        lambda: _flattened(positions_of(variable)),
        dims,
    )
    return Axes(dims, coords)


def _repeated(values: Array, times: int) -> Array:
    def make(start: int, stop: int) -> NDArray[Any]:
        first = start // times
        found = values.read_elements(first, -(-stop // times))
        return found[np.arange(start, stop) // times - first]

    return Generated((values.size * times,), values.dtype, make)


def positions_of(variable: Variable) -> Array:
    """Return each value's position in its train as recorded, or in its dataset."""
    if variable.positions:
        return variable.positions()
    shape, inner = variable.shape, _indexes_in_entry(variable)
    first = variable.coords[ENTRY] if is_numbered(variable) else None
    lengths = [
        stored_behind(indexes).spec.shape[0] if indexes else length
        for indexes, length in zip(inner, shape[1:], strict=True)
    ]
    return _Positions(shape, [each.array() if each else None for each in (first, *inner)], lengths)


def _indexes_in_entry(variable: Variable) -> list[Variable | None]:
    """Return, for each axis after the first, its indexes in the whole if it has been cut."""
    dims, coords = variable.axes
    return [coords.get(index_name(dim)) for dim in dims[1:]]


class _Positions(Boxed):
    """Flat indexes into a whole whose entries have these `lengths`.

    Along each axis, `indexes` has those of the part in the whole, or None if it is all there.
    """

    def __init__(
        self, shape: Shape, indexes: Sequence[Array | None], lengths: Sequence[int]
    ) -> None:
        super().__init__(ArraySpec(shape, _INT64))
        self._indexes = indexes
        self._lengths = lengths

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        out[...] = 0
        for axis, (low, length) in enumerate(zip(corner, out.shape, strict=True)):
            if indexes := self._indexes[axis]:
                steps = indexes.read_elements(low, low + length)
            else:
                steps = np.arange(low, low + length)
            later_axes = self._lengths[axis:]
            out += (steps * prod(later_axes)).reshape((length,) + (1,) * len(later_axes))
