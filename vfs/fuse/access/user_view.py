"""The tree as one user may see it.

A directory that is made from a run or a split set has all their files in its origin. One that
stands for a directory of the input has only that directory, since looking it up indexes nothing. So
each of its names is judged by the node that it leads to.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from vfs.base.errors import InputError
from vfs.fuse.access.gate import Gate
from vfs.fuse.access.users import Caller, User, user_of_process
from vfs.storage.input_file import InputFile, Origin
from vfs.tree.files import text_file
from vfs.tree.nodes import Directory, File, GeneratedFile, LazyNames, Node
from vfs.tree.snapshot import Snapshot


def view_for(gate: Gate, caller: Caller, snapshot: Snapshot) -> "UserView | None":
    """Return the caller's view, or None if their groups can't be seen and they get nothing."""
    user = user_of_process(caller)
    return UserView(gate, user, snapshot) if user else None


class UserView:
    """A snapshot as one user may see it. Every method may block."""

    def __init__(self, gate: Gate, user: User, snapshot: Snapshot) -> None:
        self._gate = gate
        self._user = user
        self._snapshot = snapshot

    def may_read(self, node: Node) -> bool:
        origins = [node.origin]
        is_of_the_top = node.origin.fingerprint == self._snapshot.root.origin.fingerprint
        if is_of_the_top and isinstance(node, GeneratedFile) and not node.is_volatile:
            # README.txt speaks of these too.
            origins += [made.group.origin for made in self._snapshot.folder.index.made.values()]
        return all(self._gate.may_read(self._user, origin) for origin in origins)

    def names_in(self, directory: Directory) -> Sequence[str]:
        """Return the names that the user may see in a directory that they may read."""
        names = directory.names()
        if isinstance(names, LazyNames):  # trains or frames, from the directory's own origin
            return names
        return [name for name in names if self._may_list(directory, name)]

    def may_look_up(self, directory: Directory, name: str, found: Node | None) -> bool:
        if found is None:
            # Beside a name that is withheld, "no such file" would tell which guesses are right.
            return len(self.names_in(directory)) == len(directory.names())
        if self.may_read(found):
            return True
        first, *others = found.origin.files
        is_the_inputs_own = not others and first.name == name
        return is_the_inputs_own and self._gate.may(self._user, first.path, os.F_OK)

    def view_of(self, node: File) -> File:
        """Return the file, or of problems.txt only the lines about files that the user may read."""
        if not node.is_volatile:
            return node

        def lines() -> Iterator[str]:
            given = set(node.content().read_bytes().splitlines())
            may_know_of = cache(self._may_know_of)
            for problem in self._snapshot.context.problems.so_far():
                is_given = str(problem).encode("utf-8", "backslashreplace") in given
                if is_given and may_know_of(problem.file):
                    yield str(problem)

        filtered = text_file(node.origin, lines)
        filtered.is_volatile = True
        return filtered

    def _may_know_of(self, path: str) -> bool:
        """Return whether the user may be told of a problem with this path.

        A problem with a directory, or with a missing file, may quote any file beside it.
        """
        storage, scratch = self._snapshot.context.storage, self._snapshot.context.options.scratch
        if scratch and path.startswith(
            storage.call(scratch, lambda: os.path.realpath(scratch)) + "/"
        ):
            return self._is_owner_of(path)
        try:
            found = storage.stat(path)
            if not found.is_directory:
                return self._gate.may(self._user, path, os.R_OK)
        except InputError:
            path = os.path.dirname(path)
        try:
            beside = [storage.stat(path), *storage.list_directory(path).values()]
        except InputError:
            return False
        files = [file for file in beside if isinstance(file, InputFile)]
        return self._gate.may_read(self._user, Origin.of(files))

    def _is_owner_of(self, path: str) -> bool:
        try:
            return self._snapshot.context.storage.stat(path).uid == self._user.uid
        except InputError:
            return False

    def _may_list(self, directory: Directory, name: str) -> bool:
        try:
            node = directory.lookup(name)
        except InputError:
            node = None
        if node is not None and self.may_read(node):
            return True
        files = directory.origin.files
        places = {file.path if file.is_directory else os.path.dirname(file.path) for file in files}
        return any(self._gate.may(self._user, f"{place}/{name}", os.F_OK) for place in places)
