"""A key's directory: a file for each train."""

import re
from collections.abc import Sequence

import numpy as np

from vfs.base.errors import InputError
from vfs.model import KeyVariable, Scope, Variable
from vfs.storage.blocking import require_worker_thread
from vfs.tree.frames import Resolve, numbered_names
from vfs.tree.nodes import Directory, LazyNames, Link, Node
from vfs.tree.scalars import Scalars, has_scalars
from vfs.tree.view import View

_TRAIN_NAME = re.compile(r"([1-9][0-9]{0,19})(?:~([2-9]|[1-9][0-9]{1,6}))?")


def parse_train_name(name: str) -> tuple[int, int] | None:
    """The ID, and which copy of a repeated train is meant."""
    match = _TRAIN_NAME.fullmatch(name)
    if not match or int(match[1]) >= 2**64:
        return None
    return int(match[1]), int(match[2] or 1)


class KeyDirectory(Directory):
    """The trains of a key, as `TRAIN.EXT`. The key is indexed only once this is entered."""

    def __init__(self, key: KeyVariable, view: View, resolve: Resolve) -> None:
        self.origin = key.index_origin
        self.key = key
        self._view = view
        self._resolve = resolve
        self._is_settled = False
        self._scalars: Scalars | None = None

    def names(self) -> Sequence[str]:
        self._settle()
        ids = self.key.listed_train_ids()
        if not self.key.is_uniform:
            require_worker_thread()
            return [f"{id}.{ext}" for id in ids.tolist() for ext in self._extensions(id)]
        counts = self.key.trains().counts
        if (counts != counts[:1]).any():
            return self._names_by_count()
        extensions = self._extensions(ids.item(0)) if len(ids) else []
        return numbered_names(len(ids), lambda at: str(ids.item(at)), extensions)

    def lookup(self, name: str) -> Node | None:
        if not self._is_settled and name[:1].isdecimal():
            self._settle()
        elif name.startswith("latest.") and self._view.opens(is_listed=False):
            return self._latest(name.removeprefix("latest"))
        if self._scalars and (file := self._scalars.file(name)):
            return file
        return self._resolve(name, self._find, self._view)

    def _latest(self, ending: str) -> Link | None:
        self.key.check_complete()
        ids = self.key.trains().ids
        if len(ids) and self.lookup(target := f"{ids.item(-1)}{ending}"):
            return Link(self.origin, target)
        return None

    def _find(self, stem: str) -> Variable | None:
        wanted = parse_train_name(stem)
        return self.key.train(*wanted) if wanted else None

    def _settle(self) -> None:
        """Take the short way if the key allows it, which shows once all its files have answered."""
        if not self._is_settled and self.key.is_uniform:
            self._scalars = Scalars(self.key) if has_scalars(self.key) else None
            self._is_settled = True

    def _names_by_count(self) -> Sequence[str]:
        """Which formats can hold a train depends on how many entries it has."""
        require_worker_thread()
        ids, counts = self.key.trains().ids, self.key.trains().counts
        _, examples, kinds = np.unique(counts, return_index=True, return_inverse=True)
        extensions = [self._extensions(id) for id in ids[examples].tolist()]
        if all(each == extensions[0] for each in extensions):
            return numbered_names(len(ids), lambda at: str(ids.item(at)), extensions[0])
        ends = np.cumsum(np.array([len(each) for each in extensions])[kinds])

        def name_at(at: int) -> str:
            row = int(ends.searchsorted(at, "right"))
            return f"{ids.item(row)}.{extensions[kinds.item(row)][at - ends.item(row)]}"

        return LazyNames(ends.item(-1), name_at)

    def _extensions(self, train_id: int) -> list[str]:
        return train_extensions(self._view, self.key, train_id)


def train_extensions(view: View, key: KeyVariable, train_id: int) -> list[str]:
    """Those under which a train is listed: none, if the key doesn't have it."""
    try:
        train = key.train(train_id)
    except InputError:
        # Still listed, as a train of one entry would be, so that reading it gives the error.
        train = key.part(0, (1, *key.spec.shape[1:]), Scope.TRAIN)
    return view.extensions(train) if train else []
