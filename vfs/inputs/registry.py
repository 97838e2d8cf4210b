"""The table of layouts: the kinds of data that a directory's files can be.

Each layout claims some entries, and offers containers. The tree, `README.txt`, `--wait` and
`runfs check` go through these two types. Only a run has a place of its own in the tree.
"""

import contextlib
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from vfs.arrays.content import Content
from vfs.base.errors import OUT_OF_REACH, InputError, is_transient, one_line
from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import index_run_files
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.where import open_run
from vfs.inputs.filenames import (
    is_clutter,
    is_named_as_hdf5,
    is_named_as_run,
    is_named_as_run_file,
    may_be_hdf5,
    may_be_run_file,
)
from vfs.inputs.listings import Entries
from vfs.inputs.readers.hdf5 import LoneGroup
from vfs.inputs.signature import as_hdf5
from vfs.inputs.split.finding import FoundSets
from vfs.inputs.split.merged import MergedGroup, describe_set, merged_file
from vfs.inputs.split.sets import SplitSet
from vfs.model import Group
from vfs.storage.input_file import InputFile

_MOST_EXAMPLES = 3


class Site(NamedTuple):
    """The directory that a layout looks at."""

    context: Context
    directory: InputFile
    entries: Entries
    is_one_file: bool  # a file that is mounted alone, and so is never taken for a part of a set


class Container:
    """What is shown as one HDF5 file: as NAME.d and NAME.json."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.origin = group.origin

    def describe(self) -> dict[str, Any]:
        describe = self.group.describe
        assert describe, "an HDF5 group has attributes"
        return describe()

    def is_broken(self) -> bool:
        """As far as is known. It then has only its NAME.json."""
        return False


class MadeContainer(Container):
    """A container that is no file of the input, and so is also shown as NAME itself."""

    @abstractmethod
    def content(self) -> Content: ...

    @abstractmethod
    def check(self) -> dict[str, Any]:
        """For `runfs check`: with a `summary`, and whether it is `whole`."""


class Layout:
    """What one kind of data makes of a directory. Making one indexes it."""

    def __init__(self, site: Site, earlier: "Sequence[Layout]") -> None:
        self.site = site
        self.taken = {name for layout in earlier for name in (*layout.claimed, *layout.made)}
        self.claimed: Collection[str] = ()  # entries that are no longer listed
        self.parts: Collection[str] = ()  # those of them that `--list parts` lists
        self.likely_hdf5: Collection[str] = ()  # whatever their names say
        self.made: Mapping[str, MadeContainer] = {}  # an entry of the same name gains ~2
        self.run: Run | None = None
        self.opened: Mapping[str, InputFile] = {}  # entries that HDF5 has had a look at
        self.unreadable: dict[InputFile, InputError] = {}
        self.awaited: set[str] = set()  # paths to try again
        self.nbytes = 0

    def container_names(self) -> Iterator[str]:
        """Those that are listed."""
        return iter(self.made)

    def container(self, name: str) -> Container | None:
        return self.made.get(name)

    def has_data(self) -> bool:
        return bool(self.run) or any(not each.is_broken() for each in self.made.values())

    def readme_lines(self) -> Iterator[str]:
        """Of its containers."""
        return iter(())

    def check_as_top(self, input: str) -> None:
        """Refuse options that don't suit, and report what whoever mounts should know."""


class _Merged(MadeContainer):
    """A split set as a container."""

    def __init__(self, split: SplitSet) -> None:
        super().__init__(MergedGroup(split))
        self._split = split

    def describe(self) -> dict[str, Any]:
        return describe_set(self._split)

    def is_broken(self) -> bool:
        return self._split.is_broken()

    def content(self) -> Content:
        return merged_file(self._split)

    def check(self) -> dict[str, Any]:
        summary = self._split.summary()
        if summary["whole"]:
            try:
                self.content()
            except InputError as error:
                return summary | {"whole": False, "summary": f"not merged: {error}"}
        return summary


def _finished(site: Site, sets: Mapping[str, SplitSet]) -> dict[str, SplitSet]:
    """For --watch: in place of a set that is being written, its last whole state, or nothing."""
    context, cache = site.context, site.context.storage.cache
    finished = {}
    for name, split in sets.items():
        key = (split.path, "last whole")
        split.is_broken()
        if split.path not in context.waiting.reasons:
            finished[name] = split
            if split.is_checked_early and not split.damage:
                with contextlib.suppress(InputError):
                    plan = split.plan()
                    cache.put(key, (split, plan), plan.nbytes + 700 * len(split.files), pinned=True)
        elif last := cache.peek(key):
            finished[name] = last[0].carried_over(context, last[1])
    return finished


class _SplitSets(Layout):
    """The layout of files that are merged into one."""

    def __init__(self, site: Site, earlier: Sequence[Layout]) -> None:
        super().__init__(site, earlier)
        found = self._found = FoundSets(
            site.context, site.directory, {} if site.is_one_file else site.entries
        )
        self._sets = _finished(site, found.sets) if site.context.options.watch else found.sets
        self.claimed, self.likely_hdf5 = found.unlisted, found.likely_hdf5
        self.parts = found.unlisted
        self.made = {name: _Merged(split) for name, split in self._sets.items()}
        self.awaited = {error.path for error in found.failures if is_transient(error)}
        self.nbytes = 700 * sum(len(split.files) for split in found.sets.values())

    def readme_lines(self) -> Iterator[str]:
        for name, split in islice(self._sets.items(), _MOST_EXAMPLES):
            name, parts = one_line(name), f"{len(split.files)} parts"
            if split.is_broken():
                yield f"{name} is not there, since its parts don't fit together; see problems.txt."
                continue
            yield f"{name} is one HDF5 file, merged from {parts} as it is read."
            yield f"{name}.d/ has its datasets as plain files; {name}.json says how each is built."

    def check_as_top(self, input: str) -> None:
        self._found.check_options(input)
        for split in self._sets.values():
            split.is_broken()


class _RunFiles(Layout):
    """The layout of a European XFEL run."""

    def __init__(self, site: Site, earlier: Sequence[Layout]) -> None:
        super().__init__(site, earlier)
        context, path = site.context, site.directory.path
        indexed = index_run_files(context, path, *self._candidates(), site.is_one_file)
        run_files, self.unreadable, self.opened, unfinished = indexed
        self.run = open_run(context, path, run_files) if run_files else None
        of_run = {each.file.name for each in run_files}
        self.claimed = {
            name
            for name, entry in site.entries.items()
            if not (isinstance(entry, InputFile) and entry.is_directory)
            and (name in of_run or (not site.is_one_file and is_clutter(name, of_run)))
        }
        self.claimed |= unfinished
        # A file that is forbidden or gone leaves a gap, so it is looked for again too.
        failures = self.unreadable.values()
        self.awaited = {e.path for e in failures if is_transient(e) or e.code in OUT_OF_REACH}
        self.nbytes = self.run.nbytes if self.run else 0

    def _candidates(self) -> tuple[list[InputFile], dict[InputFile, InputError]]:
        """The files to look into, and stand-ins for the run files that `stat` failed on."""
        files, unreachable, problems = [], {}, self.site.context.problems
        for name, entry in self.site.entries.items():
            if name in self.taken:
                continue
            if isinstance(entry, InputFile):
                if entry.is_regular and (self.site.is_one_file or may_be_run_file(name)):
                    files.append(entry)
            elif is_named_as_run(name):
                problems.add_error(entry, "the run can't be read")
            elif may_be_run_file(name):
                if is_named_as_run_file(name):
                    unreachable[InputFile.unknown(entry.path)] = entry
                else:
                    problems.add_error(entry, "the file is left out")
        return files, unreachable


class _Hdf5Files(Layout):
    """Every HDF5 file opens as a container. Those that no other layout has claimed are listed."""

    def __init__(self, site: Site, earlier: Sequence[Layout]) -> None:
        super().__init__(site, earlier)
        self._likely = {name for layout in earlier for name in layout.likely_hdf5}
        self._opened = {name: file for each in earlier for name, file in each.opened.items()}
        self._damaged = {
            file.name for each in earlier for file, e in each.unreadable.items() if e.is_damage
        }

    def container_names(self) -> Iterator[str]:
        """A listing looks only into files with a likely name."""
        for name in self.site.entries:
            is_likely = name in self._likely or self.site.is_one_file or may_be_hdf5(name)
            if is_likely and name not in self.taken and self._file(name):
                yield name

    def container(self, name: str) -> Container | None:
        file = self._file(name)
        return Container(LoneGroup(self.site.context, file)) if file else None

    def has_data(self) -> bool:
        for name in self.container_names():
            try:
                if not name.startswith(".") and (file := self._file(name)):
                    return self.site.context.storage.run(file, bool)  # whether HDF5 opens it
            except InputError:
                continue
        return False

    def readme_lines(self) -> Iterator[str]:
        sure = (n for n in self.site.entries if is_named_as_hdf5(n) and n not in self.taken)
        for name in map(one_line, islice(filter(self._file, sure), _MOST_EXAMPLES)):
            yield f"{name}.d/ has the datasets of {name} as plain files."

    def _file(self, name: str) -> InputFile | None:
        file = self.site.entries.get(name)
        if not isinstance(file, InputFile) or not file.is_regular or name in self._damaged:
            return None
        if name in self._opened:
            return self._opened[name]
        try:
            return as_hdf5(self.site.context.storage, file, self.site.context.problems)
        except InputError:
            return file  # it may be one, and entering it will give the error


# In the order in which they claim entries and names.
LAYOUTS: tuple[type[Layout], ...] = (_SplitSets, _RunFiles, _Hdf5Files)
