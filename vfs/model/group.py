"""A group: variables and further groups, by name. The tree shows each group as a directory."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.detectors.geometry import Geometry
from vfs.model.variable import Description, Resources, Variable
from vfs.storage.input_file import Origin


class LazyKey(NamedTuple):
    """A key that is indexed only when it is needed, since a source can have thousands.

    Call `load` again for as long as the key is incomplete: a missing file may come back.
    """

    origin: Origin  # the files that tell what it holds
    load: Callable[[], Variable]
    # A cheaper way to a train, by its ID, than through the whole key; None leaves it to that.
    find_train: Callable[[int], Variable | None] | None = None


class Link(NamedTuple):
    """Another name for something in the tree. With a `target`, it takes steps and endings too."""

    origin: Origin
    path: str  # relative to the directory that holds the link
    target: "Group | LazyKey | Variable | None" = None
    holder: "Group | None" = None  # of the target, where another member may claim its name first


class Export(NamedTuple):
    """A name that stands for exactly one file: a variable or a group in one format."""

    subject: "Variable | Group"
    ending: str


class Text(NamedTuple):
    """A small text file, such as a README."""

    origin: Origin
    lines: Callable[[], Iterable[str]]


class Section(NamedTuple):
    """Some of a group's members. Where two sections have one name, the earlier one keeps it."""

    find: "Callable[[str], Member | None]"
    # The names to list. Without any, the section only gets names that no listed one can claim.
    names: Callable[[], Iterable[str]] | None = None
    listed_with: tuple[str, ...] = ()  # words of --list, of which it needs one; or none at all
    is_repeat: bool = False  # whether it only shows other members in another way


def section_of(members: "Mapping[str, Callable[[], Member]]", *listed_with: str) -> Section:
    """Return a section of a few members, each of which is made when it is looked up."""

    def find(name: str) -> Member | None:
        return members[name]() if name in members else None

    return Section(find, members.keys, listed_with)


class DetectorFrames(NamedTuple):
    """A detector's frames as CXI holds them: the modules are the first axis of a frame."""

    pixels: Variable
    mask: Variable
    gain: Variable | None
    labels: dict[str, Variable]  # with a number for each frame; cellId, for each module too
    cells: int | None  # if an entry has so many frames along its first axis
    modules: dict[int, bool]  # by number: whether it has any frame


class Scan(NamedTuple):
    """What an input says about the table of a group of datasets."""

    lengths: Mapping[str, int]  # of the axes whose points are its rows
    leading: Mapping[str, Variable]  # its first columns, in order


def _is_complete() -> None:
    pass


class Group(NamedTuple):
    """An HDF5 group, a source of a run, or any other directory of variables.

    Making one reads nothing. The fields that are functions may block or raise `InputError`.
    """

    origin: Origin  # every input file that it depends on
    recipe: Hashable  # as for a variable
    context: Resources
    sections: Callable[[], Sequence[Section]] | None = None  # without any, it has only files
    name: str = ""

    describe: Callable[[], Description] | None = None  # for NAME.json
    # Raises if a file that can't be read just now may hold more members.
    check_complete: Callable[[], None] = _is_complete
    # If its members are groups named by number, those to list, which can be very many.
    numbers: Callable[[], NDArray[np.uint64]] | None = None
    are_files_listed: bool = False  # whether `--list whole` lists NAME.csv and the like

    # The keys that its table should try to put side by side, in order.
    columns: Callable[[], Mapping[str, Variable]] | None = None
    has_row_per_entry: bool = False  # in that table, as against one for each train
    # For a group of datasets. Without it, the rows are the first axis that most of them have.
    scan: Callable[[], Scan | None] | None = None

    detector_frames: Callable[[], DetectorFrames] | None = None  # of a whole detector
    geometry: Geometry | None = None

    @property
    def identity(self) -> Hashable:
        """Equal identities mean equal bytes, also across a refresh, unless a file links out."""
        return self.origin.fingerprint, self.recipe

    def find(self, name: str) -> "Member | None":
        for section in self.sections() if self.sections else ():
            if member := section.find(name):
                return member
        return None

    def variable(self, name: str) -> Variable | None:
        """Return the key or dataset of this name."""
        for section in self.sections() if self.sections else ():
            member = section.find(name)
            if isinstance(member, LazyKey):
                return member.load()
            if isinstance(member, Variable):
                return member
        return None

    def members(self) -> "Iterator[tuple[str, Member]]":
        """Yield the members that some choice of --list would list, with their names."""
        for section in self.sections() if self.sections else ():
            for name in section.names() if section.names and not section.is_repeat else ():
                if member := section.find(name):
                    yield name, member


Member = Variable | LazyKey | Group | Link | Export | Text
