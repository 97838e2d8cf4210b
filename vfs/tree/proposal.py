"""A proposal's runs, each merged from raw/ and proc/."""

import errno
import re
from collections.abc import Sequence
from operator import itemgetter

from vfs.errors import InputError
from vfs.layouts.euxfel.merge import merge_runs
from vfs.layouts.folder import Folder, open_folder
from vfs.problems import Problem
from vfs.storage.files import InputFile, Origin
from vfs.tree.nodes import Directory, Node
from vfs.tree.run.top import run_layers
from vfs.tree.union import Union
from vfs.tree.view import View

_CLASSES = ("raw", "proc")
_RUN_NAME = re.compile(r"r[0-9]{4,}")
_DENIED = (errno.EACCES, errno.EPERM)
_LAYERS_BYTES = 4000

Place = InputFile | InputError


def proposal_layers(folder: Folder, view: View) -> list[Directory]:
    """The merged rNNNN directories, if this folder is a proposal."""
    if any(_directory_in(folder, name) for name in _CLASSES):
        return [_Runs(folder, view)]
    return []


def _directory_in(folder: Folder, name: str) -> Place | None:
    """An error where there may be a directory that can't be reached."""
    entry = folder.entries.get(name)
    if isinstance(entry, InputError):
        return entry if name in folder.shown or entry.code in _DENIED else None
    return entry if entry and entry.is_directory and name in folder.shown else None


class _Runs(Directory):
    def __init__(self, proposal: Folder, view: View) -> None:
        self.origin = Origin.of([proposal.directory])
        self._proposal = proposal
        self._view = view

    def names(self) -> Sequence[str]:
        return sorted(
            {
                name
                for folder in self._classes().values()
                if isinstance(folder, Folder)
                for name in folder.entries
                if _RUN_NAME.fullmatch(name) and _directory_in(folder, name)
            }
        )

    def lookup(self, name: str) -> Node | None:
        if not _RUN_NAME.fullmatch(name):
            return None
        places: dict[str, Place] = {}
        on_the_way = []
        for storage_class, folder in self._classes().items():
            if isinstance(folder, InputError):
                places[storage_class] = folder
            elif place := _directory_in(folder, name):
                places[storage_class] = place
                on_the_way.append(folder.directory)
        if not on_the_way:
            return None
        directories = [place for place in places.values() if isinstance(place, InputFile)]
        origin = Origin.of([*directories, *on_the_way])
        return _MergedRun(origin, self._proposal, places, self._view)

    def _classes(self) -> dict[str, Folder | InputError]:
        """Only a denial is an answer: any other failure may pass, and would hide runs."""
        context = self._proposal.context
        classes: dict[str, Folder | InputError] = {}
        for name in _CLASSES:
            if place := _directory_in(self._proposal, name):
                try:
                    classes[name] = _open(self._proposal, place)
                except InputError as error:
                    if error.code not in _DENIED:
                        raise
                    context.problems.add_error(error, "its runs can't be read")
                    classes[name] = error
            elif isinstance(link := self._proposal.entries.get(name), InputError):
                consequence = f"runs are shown without {name}"
                context.problems.add(Problem(link.path, link.cause, consequence, is_warning=True))
        return classes


def _open(proposal: Folder, place: Place) -> Folder:
    if isinstance(place, InputError):
        raise place.with_traceback(None)
    return open_folder(proposal.context, place)


class _MergedRun(Directory):
    """Nothing is indexed until it is listed or searched."""

    def __init__(
        self, origin: Origin, proposal: Folder, places: dict[str, Place], view: View
    ) -> None:
        self.origin = origin
        self._proposal = proposal
        self._places = places
        self._view = view

    def names(self) -> Sequence[str]:
        return self._union().names()

    def lookup(self, name: str) -> Node | None:
        return self._union().lookup(name)

    def _union(self) -> Union:
        raw, proc = map(self._folder, _CLASSES)
        cache = self._proposal.context.storage.cache
        key = ("merged", raw and raw.version, proc and proc.version, self._view)
        return cache.get(key, lambda: self._merge(raw, proc), itemgetter(1), index=True)[0]

    def _merge(self, raw: Folder | None, proc: Folder | None) -> tuple[Union, int]:
        """With its weight in the cache."""
        lost = raw.unreadable if raw else {}
        run = merge_runs(raw.run if raw else None, proc.run if proc else None, lost)
        if run is None:
            for folder in filter(None, (raw, proc)):
                for error in folder.unreadable.values():
                    raise error.with_traceback(None)
            return Union(self.origin, []), _LAYERS_BYTES
        theirs, ours = run_layers(run, self._view)
        return Union(self.origin, [*theirs, *ours]), _LAYERS_BYTES + run.nbytes

    def _folder(self, storage_class: str) -> Folder | None:
        if (place := self._places.get(storage_class)) is None:
            return None
        try:
            return _open(self._proposal, place)
        except InputError as error:
            # Without raw, nobody can tell which of proc's names would mean raw data.
            if storage_class == "raw" or error.code not in _DENIED or "raw" not in self._places:
                raise
            self._proposal.context.problems.add_error(error, "only raw is shown")
            return None
