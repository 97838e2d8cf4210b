"""What an input type is: a function from a directory to a record of what it has found there."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from vfs.arrays.content import Content
from vfs.base.errors import InputError, one_line
from vfs.inputs.aliases import AliasSite
from vfs.inputs.context import Context
from vfs.inputs.listings import Entries
from vfs.inputs.report import CheckReport
from vfs.model.group import Group
from vfs.model.variable import Description
from vfs.storage.input_file import InputFile

MOST_EXAMPLES = 3  # of each input type, in README.txt
_NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Site(NamedTuple):
    """The directory that the input types look at."""

    context: Context
    directory: InputFile
    entries: Entries
    input_types: "Sequence[InputType]"  # in the order in which they claim entries and names
    is_top: bool = False
    is_one_file: bool = False  # a file that is mounted alone is never taken for a part of a set


class Container(NamedTuple):
    """An input file or a merge, which is shown as NAME.d and NAME.json."""

    group: Group
    describe: Callable[[], Description]
    is_broken: Callable[[], bool] = bool  # as far as is known; it then has only its NAME.json
    # For one that is no file of the input, such as a merge: the bytes of NAME itself, and a
    # summary for `runfs check`, which says whether it is `whole`.
    content: Callable[[], Content] | None = None
    check: Callable[[], Description] | None = None


class Found(NamedTuple):
    """What one input type makes of a directory."""

    claimed: Collection[str] = ()  # entries that are no longer listed
    parts: Collection[str] = ()  # those of them that `--list parts` lists
    likely_hdf5: Collection[str] = ()  # whatever their names say
    opened: Mapping[str, InputFile] = _NOTHING  # entries that HDF5 has had a look at
    unreadable: Mapping[InputFile, InputError] = _NOTHING
    awaited: Collection[str] = ()  # paths to try again
    nbytes: int = 0

    # Names from the data, such as a run's sources. They come before the directory's own entries.
    data: Group | None = None
    added: Group | None = None  # names of ours, such as run.json, which come after those
    made: Mapping[str, Container] = _NOTHING  # an entry of the same name gains ~2
    # Entries that are containers, and the names of those that are listed.
    container: Callable[[str], Container | None] = _NOTHING.get
    container_names: Callable[[], Iterable[str]] = tuple
    has_readable_entry: Callable[[], bool] = bool
    alias_site: AliasSite | None = None  # if the directory has its own alias/
    alias_site_below: Callable[[str], AliasSite | None] | None = None  # for groups in `added`
    subject: object = None  # for the input type's own use

    # Lines for README.txt: about its groups, and about its containers.
    readme_lines: Callable[[], Iterable[str]] = tuple
    container_lines: Callable[[], Iterable[str]] = tuple
    # For the top directory: given the input's path, and whether more may lie below or come later,
    # it refuses options that don't suit, and reports what whoever mounts should know.
    check_options: Callable[[str, bool], None] = lambda input, may_hold_more: None
    # Looks at all that its groups hold, for `runfs check`. With the flag, it reads every value.
    inspect: Callable[[CheckReport, bool], None] = lambda report, deep: None


# It indexes the site, given what the earlier input types have found.
InputType = Callable[[Site, Sequence[Found]], Found]


def taken_names(earlier: Sequence[Found]) -> set[str]:
    return {name for found in earlier for name in (*found.claimed, *found.made)}


def heading_lines(directory: str) -> list[str]:
    """Return the first lines of a README.txt."""
    return [f"This is {one_line(directory)}, shown by runfs as plain files.", ""]
