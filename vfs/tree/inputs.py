"""Opening the inputs of one snapshot: INPUT itself, and those that --with names."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product, starmap

from vfs.base.errors import InputError, RunfsError, UsageError
from vfs.base.options import Options
from vfs.base.paths import is_within
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.context import Context
from vfs.inputs.folder import Folder
from vfs.inputs.found import Site
from vfs.inputs.listings import Entries, Listings
from vfs.inputs.options_file import is_options_file
from vfs.inputs.readers.npy import npy_variable
from vfs.inputs.registry import INPUT_TYPES
from vfs.model.variable import Variable
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage
from vfs.tree.resolver import Resolver
from vfs.tree.root import with_other_inputs
from vfs.tree.view import View


class NothingToShow(RunfsError):
    """The input is there, but none of its entries can be shown."""


class Inputs:
    """Opens inputs, each with a context of its own.

    Making one opens those of --with. They come first, since --where may name what they hold.
    """

    def __init__(
        self,
        options: Options,
        listings: Listings,
        storage: Storage,
        mountpoint: str | None,
        make_context: Callable[[Options, LinkPolicy], Context],
    ) -> None:
        self._options = options
        self._listings = listings
        self._storage = storage
        self._mountpoint = mountpoint
        self._make_context = make_context
        self._options_file: InputFile | None = None
        if options.file:
            with contextlib.suppress(InputError):  # it has been read, and may be gone since
                self._options_file = listings.status(options.file.path)
        self.others: dict[str, Variable | Folder] = {}
        for name, path in options.other_inputs.items():
            try:
                self.others[name] = self._open_other(name, path)
            except RunfsError as error:
                label = f"{options.file.path}: with" if options.file else "--with"
                kind = UsageError if isinstance(error, UsageError) else RunfsError
                raise kind(f"{label} {name}: {error}") from error
        self.view = with_other_inputs(View.of(options), self.others)

    def open_folder(self, path: str, options: Options, *, is_other: bool = False) -> Folder:
        """Index the top of a directory, or one file."""
        directory, entries = _look_at(path, self._listings)
        root = os.path.realpath(directory.path)
        self._storage.index_cache.keep_out_of(root)
        context, is_one_file = self._context_for(root, options), path != directory.path
        context.is_other_input = is_other
        return Folder(Site(context, directory, entries, INPUT_TYPES, True, is_one_file))

    def _context_for(self, root: str, options: Options) -> Context:
        policy = LinkPolicy(root, options.follow_external, options.allow_other, self._mountpoint)
        context = self._make_context(options, policy)
        context.find_name = lambda site, name: Resolver.of_group(site, self.view).find(name)
        context.options_file = self._options_file
        return context

    def _open_other(self, name: str, path: str) -> Variable | Folder:
        if is_options_file(path):
            raise UsageError(f"{path}: give data or a .npy file, not a TOML file")
        self.check_place(path)
        if path.lower().endswith(".npy"):
            context = self._context_for(path, self._options)
            return npy_variable(context, self._listings.status(path), name)
        # Another run has other trains, and its aliases may need any source.
        options = replace(self._options, trains=(), where=(), min_modules=1, select=())
        folder = self.open_folder(path, options, is_other=True)
        check_has_data(path, folder)
        return folder

    def check_place(self, path: str) -> None:
        """Refuse an input that the mount would hide or write into."""
        mountpoint = self._mountpoint
        if mountpoint and any(is_within(each, mountpoint) for each in self._spellings(path)):
            raise UsageError(f"{path}: the mount would hide it; give another mount point")
        for written in filter(None, (self._options.scratch, self._options.log_file)):
            if any(starmap(is_within, product(self._spellings(written), self._spellings(path)))):
                raise UsageError(f"{written}: is inside this input, which is never written to")

    def _spellings(self, path: str) -> Iterator[str]:
        """Yield a path as it is given and then, only if that is needed, with links resolved."""
        yield path
        yield self._storage.call(path, partial(os.path.realpath, path))


def check_has_data(input: str, top: Folder) -> None:
    """Refuse an input that has nothing to show, unless it is watched for more."""
    folder, is_watched = top.index, bool(top.context.options.watch)
    is_bare = not (folder.made or any(found.data for found in folder.found) or is_watched)
    if is_bare and all(folder.shown[name] in folder.unreadable for name in folder.listed):
        for error in folder.unreadable.values():
            raise NothingToShow(f"{error}; the input has nothing else to show")
        raise NothingToShow(f"{input}: nothing to show here; give a directory of data files")


def _look_at(input: str, listings: Listings) -> tuple[InputFile, Entries]:
    try:
        found = listings.status(input)
        if found.is_regular:
            listings.waiting.expect(entries := listings.waiting.settled({found.name: found}))
            return listings.status(os.path.dirname(input)), entries
        if not found.is_directory:
            raise RunfsError(f"{input}: neither a directory nor a regular file; give one of those")
        entries = listings.of(input)
    except InputError as error:
        if error.code in (errno.EACCES, errno.EPERM):
            raise RunfsError(f"{error}; ask its owner for read access") from None
        raise RunfsError(f"{error}; check the path, and that its filesystem is mounted") from None
    if not (entries or listings.waiting.is_watching):
        raise RunfsError(f"{input}: the directory is empty; give one that holds the HDF5 files")
    return found, entries
