"""What all the input types of one snapshot share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vfs.arrays.dataset import Dataset
from vfs.base.errors import InputError, one_line
from vfs.base.options import Options
from vfs.base.problems import Problems
from vfs.base.spec import ArraySpec
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.listings import Listings
from vfs.model.group import Group
from vfs.model.variable import Variable
from vfs.storage.blocking import long_work
from vfs.storage.cache import OwnedCache
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

T = TypeVar("T")


@dataclass(eq=False)
class Context:
    """The options, storage and problem log of a snapshot. Its items in `cache` end with it."""

    storage: Storage
    options: Options
    policy: LinkPolicy
    listings: Listings
    mountpoint: str | None = None  # which may lie inside the input, and must not be entered
    problems: Problems = field(default_factory=Problems)
    # Shared by successive snapshots for as long as equal identities mean equal bytes.
    lineage: object = field(default_factory=object)
    # By directory: the run files that couldn't be read when it was last indexed.
    unreadable: dict[str, dict[InputFile, InputError]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Called when a folder has taken in a file that was unavailable.
        self.on_reindex: Callable[[], None] = lambda: None
        # The tree sets this, for --where: it finds an alias or a path in an `AliasSite`.
        self.find_name: Callable[[Any, str], Variable | Group]
        self.options_file: InputFile | None = None  # the TOML file that was given as INPUT
        self.is_other_input = False  # whether --with names it
        self.waiting = self.listings.waiting
        self.cache = OwnedCache(self.storage.cache, self, self.lineage)
        self._parsed: dict[Callable[[Context], Any], Any] = {}

    def once(self, parse: "Callable[[Context], T]") -> T:
        """Return what `parse` makes of the options.

        It is kept outside the memory cache, since reading a file again could change the snapshot.
        """
        if parse not in self._parsed:
            self._parsed.setdefault(parse, parse(self))
        parsed: T = self._parsed[parse]
        return parsed

    def dataset(
        self, file: InputFile, path: str, spec: ArraySpec, *, as_stored: bool = False
    ) -> Dataset:
        return Dataset(self.storage, self.policy, file, path, spec, as_stored=as_stored)

    def progress(self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        """Yield the items, and show the progress through them as long work."""
        with long_work(one_line(label), total) as advance:
            for item in items:
                yield item
                advance(1)
