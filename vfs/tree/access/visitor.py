"""The tree as one user may see it.

A directory made from a run's or a set's files has them all in its origin. One that stands for a
directory of the input has only that, since looking it up indexes nothing, so each of its names is
judged by what it leads to.
"""

import os
from collections.abc import Iterator, Sequence

from vfs.errors import InputError
from vfs.problems import Problems
from vfs.storage.users import User
from vfs.tree.access.gate import Gate
from vfs.tree.files import text_file
from vfs.tree.nodes import Directory, File, LazyNames, Node


class Visitor:
    """Every method may block."""

    def __init__(self, gate: Gate, user: User, problems: Problems) -> None:
        self._gate = gate
        self._user = user
        self._problems = problems

    def may_read(self, node: Node) -> bool:
        return self._gate.may_read(self._user, node.origin)

    def names_in(self, directory: Directory) -> Sequence[str]:
        """Of a directory that the user may read."""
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

    def view_of(self, node: Node) -> Node:
        """problems.txt, the one volatile file, speaks of files that are in no origin."""
        if not (isinstance(node, File) and node.is_volatile):
            return node

        def lines() -> Iterator[str]:
            given = set(node.content().read_bytes().splitlines())
            for problem in self._problems.so_far():
                is_given = str(problem).encode("utf-8", "backslashreplace") in given
                if is_given and self._gate.may_know_of(self._user, problem.file):
                    yield str(problem)

        filtered = text_file(node.origin, lines)
        filtered.is_volatile = True
        return filtered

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
