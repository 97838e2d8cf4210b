"""What every layout makes of its files, and all that formats, the tree and the engines know of it.

A variable is an array with a name, and a group holds variables and further groups. Both are light
handles: making one reads nothing, and any method may block or raise `InputError`.
"""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from enum import Enum, auto
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, Window, entries_of
from vfs.base.problems import Problems
from vfs.base.spec import ArraySpec
from vfs.detectors.exposure import Exposure
from vfs.detectors.geometry import Geometry
from vfs.storage.cache import OwnedCache
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.storage import Storage

M = TypeVar("M")
Description = dict[str, Any]  # ready for JSON


class Scope(Enum):
    """What an array's axes mean. It decides line breaks, records, frames and `auto`."""

    TRAIN = auto()  # (entries, *entry_shape) of one train
    KEY = auto()  # the same, of all trains
    DATASET = auto()  # a merged or lone HDF5 dataset, of any rank
    FRAME = auto()  # one 2-D image


class Seams(NamedTuple):
    """The stretches of an array's first axis that lie in the same files."""

    starts: list[int]  # and then the axis's length
    origins: list[Origin]

    def files_behind(self, first: int, last: int) -> list[InputFile]:
        """Of the entries from `first` to `last`, both included."""
        among = slice(bisect_right(self.starts, first) - 1, bisect_right(self.starts, last))
        return list({file: None for origin in self.origins[among] for file in origin.files})


class Home(Protocol):
    """What a snapshot lends to the keys of its runs."""

    cache: OwnedCache
    storage: Storage  # to run the job that lays out a container
    problems: Problems


class Named:
    """What a name in the tree stands for, before any ending: a variable or a group."""

    cache: OwnedCache  # the snapshot's, for what is made of it
    describe: Callable[[], Description] | None = None  # for NAME.json

    @property
    @abstractmethod
    def origin(self) -> Origin:
        """Every input file that its bytes depend on."""

    @property
    @abstractmethod
    def recipe(self) -> Hashable:
        """What is taken from those files, as plain values that are the same in every process."""

    @property
    def identity(self) -> Hashable:
        """Equal identities mean equal bytes, also across a refresh, unless a file links out."""
        return self.origin.fingerprint, self.recipe

    @property
    def index_origin(self) -> Origin:
        """The files that tell what it holds: for a key, all of its source's."""
        return self.origin

    def check_complete(self) -> None:
        """Raise if a file that can't be read just now may hold more of it."""


class Derivation(NamedTuple):
    """What a variable was made of."""

    base: "Variable"
    # Where it is only a part of `base`: takes the same part of another of that shape and kind.
    again: "Callable[[Variable], Variable | None] | None" = None


class Variable(Named):
    """An array with a name: a key, one of its trains, a RUN value, a dataset or a frame."""

    scope: Scope
    train_id: int | None = None  # if it all belongs to one train
    exposure: Callable[[int], Exposure | None] | None = None  # of each of its images, by number
    made_of: Derivation | None = None  # for all but a stored key, RUN value or dataset
    steps: str = ""  # as they follow its name, such as "@:,0@mean"
    group: "Group | None" = None  # in which a dataset was found

    @property
    def root(self) -> "Variable":
        """The key or dataset behind all trains, frames and steps."""
        return self.made_of.base.root if self.made_of else self

    def sibling(self, name: str) -> "Variable | None":
        """Of a root: the key or dataset with this name in the same group."""
        member = self.group.members().get(name) if self.group else None
        return member if isinstance(member, Variable) else None

    @property
    @abstractmethod
    def spec(self) -> ArraySpec:
        """For listings: it reads no values, and is there even where `array` fails."""

    @abstractmethod
    def array(self) -> Array: ...

    def seams(self) -> Seams:
        return Seams([0, *self.spec.shape[:1]], [self.origin])

    @property
    def image_axes(self) -> Shape:
        """The axes among which images lie: in a run, never the axis of entries."""
        shape = self.spec.shape
        return shape[1:] if self.scope in (Scope.TRAIN, Scope.KEY) else shape

    def derived(
        self,
        step: Hashable,
        spec: ArraySpec,
        array: Callable[[], Array],
        scope: Scope | None = None,
    ) -> "PlainVariable":
        """An array that is made of this one. `step` tells it from all else that is."""
        scope, recipe = scope or self.scope, (self.recipe, step)
        made = PlainVariable(scope, spec, array, self.origin, recipe, self.cache, self.train_id)
        made.made_of = Derivation(self)
        return made

    def part(self, start: int, shape: Shape, scope: Scope) -> "PlainVariable":
        """Consecutive elements, from the flat index `start`."""
        spec = self.spec._replace(shape=shape)
        part = self.derived((start, shape), spec, lambda: Window(self.array(), start, shape), scope)
        part.made_of = Derivation(self, lambda other: other.part(start, shape, scope))
        return part


class PlainVariable(Variable):
    """A variable whose facts are known when it is made, and which has no trains of its own."""

    __slots__ = ("origin", "recipe", "spec")
    origin: Origin
    spec: ArraySpec
    recipe: Hashable

    def __init__(
        self,
        scope: Scope,
        spec: ArraySpec,
        array: Callable[[], Array],
        origin: Origin,
        recipe: Hashable,
        cache: OwnedCache,
        train_id: int | None = None,
        describe: Callable[[], Description] | None = None,
    ) -> None:
        self.scope = scope
        self.spec = spec
        self.origin = origin
        self.recipe = recipe
        self.cache = cache
        self.train_id = train_id
        self.describe = describe
        self._array = array

    def array(self) -> Array:
        return self._array()


class TrainIndex:
    """The trains in which a key has entries, in ascending order, and how many each has."""

    def __init__(self, ids: NDArray[np.uint64], counts: NDArray[np.int64]) -> None:
        self.ids = ids
        self.counts = counts
        self._starts: NDArray[np.int64] | None = None

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first entry of each train, and then the number of entries."""
        if self._starts is None:
            self._starts = np.concatenate([np.zeros(1, np.int64), np.cumsum(self.counts)])
        return self._starts

    @property
    def has_one_entry_each(self) -> bool:
        return bool((self.counts == 1).all())

    def row_of(self, train_id: int) -> int | None:
        ids = self.ids.data  # for one ID, several times quicker than numpy
        row = bisect_left(ids, train_id)
        return row if row < len(ids) and ids[row] == train_id else None

    def locate(self, entries: NDArray[Any]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        """Each entry's train, and its position in that train."""
        rows = self.starts.searchsorted(entries, "right") - 1
        return self.ids[rows], entries - self.starts[rows]


class KeyVariable(Variable):
    """A variable that is recorded train by train: its first axis is the entries of all trains."""

    scope = Scope.KEY
    geometry: Geometry | None = None  # for a key of a whole detector

    def __init__(self, home: Home, source: str, name: str, run_ids: NDArray[np.uint64]) -> None:
        self.cache, self.storage, self.problems = home.cache, home.storage, home.problems
        self.source = source
        self.name = name
        self.run_train_ids = run_ids  # of its whole run, with or without entries of this key

    @abstractmethod
    def trains(self) -> TrainIndex:
        """As far as they are known; see `check_complete`."""

    @abstractmethod
    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        """Copy 1 is the best; a train that was recorded several times has more."""

    def own(self, train: Variable | None, train_id: int, copy: int) -> Variable | None:
        """For `train` to end with, so that a step can tell whose train it is."""
        if train:
            train.made_of = Derivation(self, methodcaller("train", train_id, copy))
        return train

    @property
    def is_uniform(self) -> bool:
        """Whether all its trains are known, and have entries of one type and shape."""
        return True

    @property
    def entry_spec(self) -> ArraySpec:
        return self.spec._replace(shape=self.spec.shape[1:])

    def listed_train_ids(self) -> NDArray[np.uint64]:
        """With the trains of files that can't be read just now: better an error than a gap."""
        return self.trains().ids

    def array_of_rows(self, start: int, stop: int) -> Array:
        """The entries of a range of `trains`."""
        first, end = self.trains().starts[[start, stop]].tolist()
        return entries_of(self.array(), first, end - first)


class Alias(NamedTuple):
    """Another name for a group of the same file."""

    path: str
    home: str  # the path of the group that holds the name


class Group(Named):
    """Variables and further groups, by name: an HDF5 group, a merged set, a source."""

    __slots__ = ("origin", "recipe")  # in place of the abstract properties
    origin: Origin
    recipe: Hashable

    def __init__(self, cache: OwnedCache, origin: Origin, recipe: Hashable) -> None:
        self.cache = cache
        self.origin = origin
        self.recipe = recipe

    @abstractmethod
    def members(self) -> "Mapping[str, Member]": ...

    def made_member(self, name: str) -> Variable | None:
        """One that runfs makes from the others, under a name that none has. It isn't listed."""
        return None


class KeyGroup(Group):
    """Keys of one run, which a table can put side by side: a source's, or those with aliases."""

    has_index_groups = False  # whether keys that start alike, as `image.*`, have the same entries

    def __init__(self, home: Home, name: str, origin: Origin, recipe: Hashable) -> None:
        super().__init__(home.cache, origin, recipe)
        self.storage, self.problems = home.storage, home.problems
        self.name = name

    @abstractmethod
    def members(self) -> Mapping[str, KeyVariable]: ...

    def columns(self) -> Mapping[str, KeyVariable]:
        """The members that a table of the group should try to hold."""
        return self.members()

    def full_name(self, name: str) -> str | None:
        """The member that a name means, where a member may go by a shorter one."""
        return name if name in self.members() else None

    def run_values(self) -> Group | None:
        """Values that were recorded once for the whole run."""
        return None


class Shots(NamedTuple):
    """A detector's frames as CXI holds them: the modules are the first axis of a frame."""

    pixels: KeyVariable
    mask: KeyVariable
    gain: KeyVariable | None
    labels: dict[str, KeyVariable]  # with a number for each frame; cellId, for each module too
    cells: int | None  # if an entry has so many frames along its first axis
    modules: dict[int, bool]  # by number: whether it has any frame


class DetectorGroup(KeyGroup):
    """A detector's modules as one source."""

    geometry: Geometry | None

    @abstractmethod
    def shots(self) -> Shots: ...


Member = Variable | Group | Alias


class LazyMembers(Mapping[str, M]):
    """The members of a group that can be huge: each is made on use."""

    def __init__(self, names: Collection[str], make: Callable[[str], M]) -> None:
        self._names = names
        self._make = make

    def __getitem__(self, name: str) -> M:
        if name not in self._names:
            raise KeyError(name)
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def type_name(spec: ArraySpec) -> str:
    """As a description gives it: the width of variable text would take reading it all."""
    return "text" if spec.has_variable_text and not spec.dtype.names else str(spec.dtype)


def describe_extent(key: KeyVariable) -> Description:
    """For a key among others."""
    entry, trains = key.entry_spec, key.trains()
    counted = {"entries": trains.starts.item(-1), "trains": len(trains.ids)}
    return {"dtype": type_name(entry), "entry_shape": entry.shape, **counted}


def describe_key(key: KeyVariable) -> Description:
    """How the description of any key begins."""
    key.check_complete()
    ids = key.trains().ids
    first, last = ids[[0, -1]].tolist() if len(ids) else (None, None)
    names = {"source": key.source, "key": key.name}
    return names | describe_extent(key) | {"first_train": first, "last_train": last}
