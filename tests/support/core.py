"""Storage and datasets with no tree."""

import contextlib
from pathlib import Path

from vfs.arrays.array import entries_of
from vfs.arrays.dataset import Dataset
from vfs.base.options import parse_options, settings_from_keywords
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.walk import datasets_below
from vfs.storage.storage import Storage


def options_from_keywords(keywords):
    return parse_options(settings_from_keywords(keywords))


def storage_with(in_process=True, **options):
    return contextlib.closing(Storage(options_from_keywords(options), in_process=in_process))


def read_entries(array, start, stop):
    return entries_of(array, start, stop - start).read_all()


def _specs(file, policy):
    return dict(datasets_below(file, "/.", policy))


def dataset_in(storage, path, name="d", **keywords):
    policy = LinkPolicy(str(Path(path).parent.resolve()))
    file = storage.stat(str(path))
    spec = storage.run(file, _specs, policy)[name]
    assert not isinstance(spec, str), spec
    return Dataset(storage, policy, file, name, spec, **keywords)
