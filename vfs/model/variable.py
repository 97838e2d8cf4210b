"""A variable: a lazy array, with all that is needed to interpret it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from fractions import Fraction
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, entries_of
from vfs.arrays.generated import Generated
from vfs.base.errors import InputError
from vfs.base.problems import Problems
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure
from vfs.detectors.geometry import Geometry
from vfs.model.encoding import PLAIN, Encoding
from vfs.model.trains import FileBoundaries, TrainIndex
from vfs.storage.cache import OwnedCache
from vfs.storage.input_file import Origin
from vfs.storage.storage import Storage

Description = dict[str, Any]  # ready for JSON

# The length of a first axis that only reading values can tell, as after a filter.
UNKNOWN = -1
# The coordinates that say where an entry was recorded.
TRAIN_ID, ENTRY, PULSE_ID = "trainId", "entry", "pulseId"

Region = Mapping[int, range]  # the positions that are wanted along some axes


class Kind(Enum):
    """What a variable is a whole of. It decides what the first axis means."""

    KEY = auto()  # (entries, *entry_shape) of all trains
    TRAIN = auto()  # the same, of one train
    DATASET = auto()  # an array of any rank, with no trains
    FRAME = auto()  # one image


class Resources(Protocol):
    """The cache, storage and problem log of the snapshot that a variable belongs to."""

    cache: OwnedCache
    storage: Storage
    problems: Problems


class Axes(NamedTuple):
    """The names of a variable's axes, and the variables that label the positions along them."""

    dims: tuple[str, ...]
    coords: "Mapping[str, Variable]"  # the dims of each are among these dims

    def along(self, dims: Sequence[str]) -> "Axes":
        """Return the axes with these names, and the coordinates that need no other."""
        kept = {name: each for name, each in self.coords.items() if {*each.dims} <= {*dims}}
        return Axes(tuple(dims), kept)


class Metadata(NamedTuple):
    """What the input says about a variable."""

    units: str | None = None
    attrs: Mapping[str, Any] = MappingProxyType({})  # ready for JSON
    facts: Mapping[str, Any] = MappingProxyType({})  # the stored variable's NAME.json


class Grouping(NamedTuple):
    """What `@by` has made the groups of."""

    name: str
    width: Fraction | None  # of the bins
    dim: str  # the axis of groups, and the coordinate that labels them


class Trains(NamedTuple):
    """The trains of a key."""

    find_index: Callable[[], TrainIndex]
    # Gives a train by its ID, and by its copy: 1 is the best of a train that was recorded twice.
    train: "Callable[[int, int], Variable | None]"
    # With the trains of unreadable files, so that opening them fails and they don't just vanish.
    listed_ids: Callable[[], NDArray[np.uint64]]
    run_ids: NDArray[np.uint64]  # of the whole run, with or without entries of this key
    is_uniform: bool = True  # whether all trains are known, and have one type and entry shape
    # A cheaper way to the entries of a range of the index than through the whole array.
    entries_of_rows: Callable[[int, int], Array] | None = None
    # Where the options choose trains: a key with these pulses, and all trains of the same files.
    unselected: "Callable[[], Variable] | None" = None


def numbered_axes(variable: "Variable") -> Axes:
    """Return the axes of a variable that the input gives no labels: each entry has its position."""
    rank = len(variable.spec.shape)
    if variable.kind in (Kind.KEY, Kind.TRAIN):
        dims = (ENTRY, *(f"dim_{axis}" for axis in range(rank - 1)))
    else:
        dims = tuple(f"dim_{axis}" for axis in range(rank))
    return Axes(dims, entry_coordinates(variable, dims[0]) if dims else {})


def entry_coordinates(variable: "Variable", dim: str) -> "dict[str, Variable]":
    """Return `entry`, which numbers the first axis, and `trainId` where there are trains."""

    def coordinate(name: str, dtype: str, make: Callable[[NDArray[Any]], Any]) -> Variable:
        def array() -> Array:
            return Generated(variable.shape[:1], dtype, lambda *span: make(np.arange(*span)))

        spec = ArraySpec(variable.spec.shape[:1], np.dtype(dtype))
        return variable.companion(name, spec, array, (dim,))

    if variable.trains:
        return {
            TRAIN_ID: coordinate(TRAIN_ID, "u8", lambda at: variable.train_index.locate(at)[0]),
            ENTRY: coordinate(ENTRY, "i8", lambda at: variable.train_index.locate(at)[1]),
        }
    coords = {ENTRY: coordinate(ENTRY, "i8", np.asarray)}
    if variable.kind is Kind.TRAIN and variable.train_id is not None:
        train_id = np.uint64(variable.train_id)
        coords[TRAIN_ID] = coordinate(TRAIN_ID, "u8", lambda at: np.full(len(at), train_id))
    return coords


class Variable(NamedTuple):
    """A key, a train, a frame, a dataset, or what steps make of one. Making one reads no values.

    The fields that are functions do their work when called, and may block or raise `InputError`.
    """

    spec: ArraySpec  # of the stored values; it is there even where `array` fails
    array: Callable[[], Array]  # the stored values
    origin: Origin  # every input file that its bytes depend on
    recipe: Hashable  # what is taken from those, in plain values that every process agrees on
    context: Resources
    kind: Kind = Kind.DATASET

    name: str = ""  # of the stored key or dataset
    source: str = ""  # of a key
    steps: str = ""  # as they follow the name, such as "@:,0@mean"
    find_axes: "Callable[[Variable], Axes]" = numbered_axes
    metadata: Callable[[], Metadata] = Metadata

    encoding: Encoding = PLAIN
    # True for each value that was never recorded, as in an absent module; or None if all were.
    absent: Callable[[], Array | None] | None = None
    # The detector's mask, of the same shape, or None. It costs a read, so only `@masked` uses it.
    bad: "Callable[[], Variable | None] | None" = None
    is_masked: bool = False  # whether `@masked` has made its values
    # Each value's position in its train as recorded, once an index has taken a part of the entries.
    positions: Callable[[], Array] | None = None
    # What is on disk, where that has another shape, such as the characters of netCDF's text.
    stored: "Callable[[], Variable] | None" = None

    trains: Trains | None = None  # of a key
    train_id: int | None = None  # if it all belongs to one train
    recorded: "Variable | None" = None  # the stored key whose entries it has, or some of them
    is_one_pulse: bool = False  # whether an index has taken just one entry of each train
    find_boundaries: Callable[[], FileBoundaries] | None = None
    incomplete: InputError | None = None  # from a file that may hold more, but can't be read now

    operands: "tuple[Variable, ...]" = ()  # what it was made of
    deciders: "tuple[Variable, ...]" = ()  # those operands whose values decide its length
    computations: int = 0  # how many of the steps behind it compute, as against select
    # Gives the values of a region of a computed variable, from just that region of its operands.
    narrow: "Callable[[Region], Variable] | None" = None
    grouping: Grouping | None = None
    # The columns of its table, if not the usual ones. The one that is no coordinate is the value.
    columns: tuple[str, ...] = ()

    geometry: Geometry | None = None  # of a whole detector, whose pixels are the last two axes
    exposure: Callable[[int], Exposure | None] | None = None  # of each of its images, by number
    colour_axis: int | None = None  # that of red, green and blue: -1, or -3 for planes

    @property
    def identity(self) -> Hashable:
        """Equal identities mean equal bytes, also across a refresh, unless a file links out."""
        return self.origin.fingerprint, self.recipe

    @property
    def shape(self) -> Shape:
        """The exact shape. It reads values if the spec's first length is `UNKNOWN`."""
        shape = self.spec.shape
        return self.array().shape if UNKNOWN in shape else shape

    @property
    def entry_spec(self) -> ArraySpec:
        return self.spec._replace(shape=self.spec.shape[1:])

    @property
    def image_axes(self) -> Shape:
        """The axes among which images lie. In a run, the axis of entries is never one of them."""
        shape = self.spec.shape
        return shape[1:] if self.kind is Kind.TRAIN or self.kind is Kind.KEY else shape

    @property
    def axes(self) -> Axes:
        return self.find_axes(self)

    @property
    def dims(self) -> tuple[str, ...]:
        return self.axes.dims

    @property
    def coords(self) -> "Mapping[str, Variable]":
        return self.axes.coords

    @property
    def units(self) -> str | None:
        return self.metadata().units

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.metadata().attrs

    @property
    def label(self) -> str:
        """What messages call it."""
        place = self.source or self.origin.files[0].name
        return f"{place}/{self.name}{self.steps}"

    @property
    def boundaries(self) -> FileBoundaries:
        if self.find_boundaries:
            return self.find_boundaries()
        return FileBoundaries([0, *self.shape[:1]], [self.origin])

    @property
    def train_index(self) -> TrainIndex:
        """A key's trains, as far as they are known; see `check_complete`."""
        assert self.trains, "only a key has trains"
        return self.trains.find_index()

    def train(self, train_id: int, copy: int = 1) -> "Variable | None":
        assert self.trains, "only a key has trains"
        return self.trains.train(train_id, copy)

    def listed_train(self, train_id: int) -> "Variable | None":
        """Return a train for a listing. One that can't be read has one entry, and its error."""
        try:
            return self.train(train_id)
        except InputError as error:
            spec = self.spec._replace(shape=(1, *self.spec.shape[1:]))
            return self._replace(spec=spec, kind=Kind.TRAIN, trains=None, incomplete=error.copy())

    def entries_of_rows(self, start: int, stop: int) -> Array:
        """Return the entries of a range of a key's `train_index`."""
        if self.trains and self.trains.entries_of_rows:
            return self.trains.entries_of_rows(start, stop)
        first, end = self.train_index.starts[[start, stop]].tolist()
        return entries_of(self.array(), first, end - first)

    def check_complete(self) -> None:
        """Raise if a file that can't be read just now may hold more of it."""
        if self.incomplete:
            raise self.incomplete.copy()

    def companion(
        self, name: str, spec: ArraySpec, array: Callable[[], Array], dims: tuple[str, ...]
    ) -> "Variable":
        """Return a plain array that belongs to this variable, such as a coordinate."""
        recipe = self.recipe, name
        made = Variable(spec, array, self.origin, recipe, self.context, name=name)
        return made.with_axes(Axes(dims, {}))

    def with_axes(self, axes: Axes) -> "Variable":
        return self._replace(find_axes=lambda _: axes)


def type_name(spec: ArraySpec) -> str:
    """Return the type as a description names it. The width of variable text would take a read."""
    return "text" if spec.has_variable_text and not spec.dtype.names else str(spec.dtype)


def describe_extent(key: Variable) -> Description:
    """Describe the type and size of a key, as the list of its source's keys does."""
    entry, trains = key.entry_spec, key.train_index
    counted = {"entries": trains.entries, "trains": len(trains.ids)}
    return {"dtype": type_name(entry), "entry_shape": entry.shape, **counted}


def describe_key(key: Variable) -> Description:
    """Return the fields with which the description of any key begins."""
    ids = key.train_index.ids
    first, last = ids[[0, -1]].tolist() if len(ids) else (None, None)
    names = {"source": key.source, "key": key.name}
    return names | describe_extent(key) | {"first_train": first, "last_train": last}
