"""What each directory held when a tree first looked into it."""

import pickle
import zlib
from collections.abc import Mapping

from vfs.errors import InputError
from vfs.layouts.failures import may_pass
from vfs.storage.blocking import about_to_block
from vfs.storage.files import InputFile
from vfs.storage.store import Storage

Entries = Mapping[str, InputFile | InputError]


class Listings:
    """Compressed, and outside the memory cache: whatever that drops is made again from the same
    files, so that a tree never mixes two states of a directory.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._packed: dict[str, bytes] = {}

    def of(self, path: str) -> Entries:
        """Only an entry that didn't answer is looked at again."""
        about_to_block()
        if (packed := self._packed.get(path)) is None:
            listed = self._storage.list_directory(path)
            ours = _pack(listed)
            if (packed := self._packed.setdefault(path, ours)) is ours:
                return listed
        entries: dict[str, InputFile | InputError] = pickle.loads(zlib.decompress(packed))
        awaited = {
            n: e.path for n, e in entries.items() if isinstance(e, InputError) and may_pass(e)
        }
        for name, entry_path in awaited.items():
            try:
                entries[name] = self._storage.stat(entry_path)
            except InputError as error:
                entries[name] = error
        if awaited:
            self.amend(path, entries)
        return entries

    def amend(self, path: str, entries: Entries) -> None:
        """For when entries that didn't answer have done so."""
        if path in self._packed:
            self._packed[path] = _pack(entries)


def _pack(entries: Entries) -> bytes:
    return zlib.compress(pickle.dumps(dict(entries)))
