"""Lone files as an input type. Each HDF5 or netCDF file is a container, listed if unclaimed."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice

from vfs.base.errors import InputError, one_line
from vfs.inputs.filenames import is_named_as_hdf5, may_be_hdf5
from vfs.inputs.found import MOST_EXAMPLES, Container, Found, Site, taken_names
from vfs.inputs.nexus.readme import example_lines, is_named_as_nexus
from vfs.inputs.readers.classic import ClassicFile
from vfs.inputs.readers.hdf5 import Hdf5Group
from vfs.inputs.readers.netcdf3 import header_of
from vfs.inputs.readers.reader import CLASSIC, reader_of
from vfs.inputs.signature import as_container
from vfs.storage.input_file import InputFile


def find_lone_files(site: Site, earlier: Sequence[Found]) -> Found:
    files = _LoneFiles(site, earlier)
    return Found(
        container=files.container,
        container_names=files.container_names,
        has_readable_entry=files.has_readable_entry,
        container_lines=files.readme_lines,
    )


class _LoneFiles:
    """The files of a directory, each of which is looked into only when it is asked for."""

    def __init__(self, site: Site, earlier: Sequence[Found]) -> None:
        self._site = site
        self._taken = taken_names(earlier)
        self._likely = {name for each in earlier for name in each.likely_hdf5}
        self._opened = {name: file for each in earlier for name, file in each.opened.items()}
        self._damaged = {
            file.name for each in earlier for file, e in each.unreadable.items() if e.is_damage
        }

    def container_names(self) -> Iterator[str]:
        """Yield the names to list. A listing looks only into files with a likely name."""
        for name in self._site.entries:
            is_likely = name in self._likely or self._site.is_one_file or may_be_hdf5(name)
            if is_likely and name not in self._taken and self._file(name):
                yield name

    def container(self, name: str) -> Container | None:
        file = self._file(name)
        if file is None:
            return None
        context = self._site.context
        is_classic = reader_of(context.storage, file) is CLASSIC
        top = ClassicFile(context, file) if is_classic else Hdf5Group(context, file)
        return Container(top.group(), top.describe)

    def has_readable_entry(self) -> bool:
        storage = self._site.context.storage
        for name in self.container_names():
            try:
                if not name.startswith(".") and (file := self._file(name)):
                    if reader_of(storage, file) is CLASSIC:
                        return bool(header_of(storage, file))
                    return storage.run(file, bool)  # whether HDF5 opens it
            except InputError:
                continue
        return False

    def readme_lines(self) -> Iterator[str]:
        """Name a few files as examples, and open only those whose names leave little doubt."""
        names = (name for name in self._site.entries if name not in self._taken)
        sure = [name for name in names if is_named_as_hdf5(name) or name.endswith(".nc")]
        sure.sort(key=is_named_as_nexus, reverse=True)  # a master comes before its data files
        for at, name in enumerate(islice(filter(self._file, sure), MOST_EXAMPLES)):
            shown = one_line(name)
            yield f"{shown}.d/ has the datasets of {shown} as plain files."
            with contextlib.suppress(InputError):
                if at == 0 and is_named_as_nexus(name) and (found := self.container(name)):
                    yield from example_lines(found.group, f"{shown}.d")

    def _file(self, name: str) -> InputFile | None:
        file, context = self._site.entries.get(name), self._site.context
        if not isinstance(file, InputFile) or not file.is_regular or name in self._damaged:
            return None
        if name in self._opened:
            return self._opened[name]
        try:
            return as_container(context.storage, file, context.problems)
        except InputError:
            return file  # it may be one, and entering it will give the error
