"""The one way for tests to read a tree with no mount."""

import contextlib
import io
import json

import h5py
import numpy as np
import pytest

from tests.support.runs import expected
from vfs.base.options import settings_from_keywords
from vfs.inputs.check import inspect
from vfs.inputs.euxfel.input import run_among
from vfs.inputs.options_file import input_and_options
from vfs.storage.storage import Storage
from vfs.storage.timeouts import Rechecks
from vfs.tree.nodes import Directory
from vfs.tree.snapshot import open_tree

AT_ONCE = Rechecks(every=0, awaited_for=60)  # for a file that didn't answer


class Reader:
    def __init__(self, tree):
        self.tree = tree
        self.run = run_among(tree.folder.index.found)

    def read(self, path):
        return self.tree.resolve(path).content().read_bytes()

    def text(self, path):
        return self.read(path).decode()

    def file(self, path):
        return io.BytesIO(self.read(path))

    def npy(self, path):
        return np.load(self.file(path))

    def array(self, path):
        return self.npy(f"{path}.npy")

    def hdf5(self, path):
        return h5py.File(self.file(path))

    def json(self, path):
        return json.loads(self.read(path))

    def names(self, path=""):
        return list(self.tree.resolve(path).names())

    def link(self, path):
        return self.tree.resolve(path, follow=False).target

    def exists(self, path):
        try:
            return bool(self.tree.resolve(path))
        except FileNotFoundError:
            return False

    def why_not(self, path):
        """The hint for a path that must not be there."""
        with pytest.raises(FileNotFoundError) as missing:
            self.tree.resolve(path)
        return missing.value.hint()

    def trains(self, path):
        return [int(name.partition(".")[0]) for name in self.names(path)]

    def assert_holds(self, source, key, trains, top=""):
        """Exactly these trains, each with its own values, by train and as a whole."""
        path = f"{top}{source.name}/{key}"
        assert self.trains(path) == trains
        values = [expected(source, key, train) for train in trains]
        for train, value in zip(trains, values, strict=True):
            np.testing.assert_array_equal(self.array(f"{path}/{train}"), value, strict=True)
        if trains:
            np.testing.assert_array_equal(self.array(path), np.concatenate(values), strict=True)

    def problems(self):
        """The lines of problems.txt."""
        return [str(problem) for problem in self.tree.context.problems.so_far()]

    def checked(self, deep=False):
        """What `runfs check` finds."""
        report = inspect(self.tree.folder, deep=deep)
        return [*self.tree.context.problems.so_far(), *report.warnings]

    def walk(self, path="."):
        """Every listed path, which must also open. Links aren't followed."""
        for name in self.names(path):
            yield (child := f"{path}/{name}").removeprefix("./")
            if isinstance(self.tree.resolve(child, follow=False), Directory):
                yield from self.walk(child)


@contextlib.contextmanager
def reading(input, rechecks=None, **keywords):
    settings = settings_from_keywords({"no_cache": True} | keywords)
    input, options = input_and_options(str(input), settings)
    with contextlib.closing(Storage(options, in_process=True, rechecks=rechecks)) as storage:
        yield Reader(open_tree(input, options, storage))
