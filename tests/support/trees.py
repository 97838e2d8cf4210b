"""A tree with no mount."""

import contextlib
import io
import json

import numpy as np

from vfs.options import options_from_keywords
from vfs.storage.store import Storage
from vfs.tree.nodes import Directory
from vfs.tree.tree import open_tree


class Reader:
    def __init__(self, tree):
        self.tree = tree

    def bytes(self, path):
        return self.tree.resolve(path).content().read_bytes()

    def text(self, path):
        return self.bytes(path).decode()

    def file(self, path):
        return io.BytesIO(self.bytes(path))

    def npy(self, path):
        return np.load(self.file(path))

    def json(self, path):
        return json.loads(self.bytes(path))

    def names(self, path=""):
        return list(self.tree.resolve(path).names())

    def link(self, path):
        return self.tree.resolve(path, follow=False).target

    def exists(self, path):
        try:
            return bool(self.tree.resolve(path))
        except FileNotFoundError:
            return False

    def walk(self, path="."):
        """Every listed path, which must also open. Links aren't followed."""
        for name in self.names(path):
            yield (child := f"{path}/{name}").removeprefix("./")
            if isinstance(self.tree.resolve(child, follow=False), Directory):
                yield from self.walk(child)


@contextlib.contextmanager
def reading(input, **keywords):
    options = options_from_keywords({"no_cache": True} | keywords)
    with contextlib.closing(Storage(options, in_process=True)) as storage:
        yield Reader(open_tree(str(input), options, storage))
