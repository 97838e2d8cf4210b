"""The core with no mount."""

import contextlib
import io
from pathlib import Path

import numpy as np

from vfs.arrays.dataset import Dataset
from vfs.arrays.views import entries_of
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.walk import datasets_below
from vfs.options import options_from_keywords
from vfs.storage.store import Storage


class Browsed:
    """A tree, read by paths."""

    def __init__(self, tree):
        self.tree = tree

    def names(self, path=""):
        return list(self.tree.resolve(path).names())

    def read(self, path):
        return self.tree.resolve(path).content().read_bytes()

    def array(self, path):
        return np.load(io.BytesIO(self.read(f"{path}.npy")))


def storage_with(in_process=True, **options):
    return contextlib.closing(Storage(options_from_keywords(options), in_process=in_process))


def read_entries(array, start, stop):
    return entries_of(array, start, stop - start).read_all()


def _outlines(file, policy):
    return dict(datasets_below(file, "/.", policy))


def dataset_in(storage, path, name="d", **keywords):
    policy = LinkPolicy(str(Path(path).parent.resolve()))
    file = storage.stat(str(path))
    outline = storage.run(file, _outlines, policy)[name]
    assert not isinstance(outline, str), outline
    return Dataset(storage, policy, file, name, outline, **keywords)
