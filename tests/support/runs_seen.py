"""Open a run with no mount, and say what it shows."""

import contextlib
import json
from pathlib import Path

import numpy as np

from tests.support.core import Browsed
from tests.support.mounts import runfs
from tests.support.runs import Key, Source, expected, write_run
from vfs.layouts.inspection import inspect
from vfs.options import options_from_keywords
from vfs.storage.store import Storage
from vfs.tree.tree import open_tree

T = 2**31 + 100
TRAINS = list(range(T, T + 12))
XGM = Source(
    "SA1/XGM/MAIN",
    [Key("flux.value", "f4"), Key("flux.timestamp", "u8"), Key("state.value", "i2")],
    run_values={"classId.value": "Xgm", "flux.value": 1.5},
)
DETECTOR = Source(
    "SPB/DET/0CH0:xtdf",
    [
        Key("image.data", "u2", (8, 6), chunks=(1, 8, 6), compression="gzip"),
        Key("image.cellId", "u2"),
        Key("header.pulses", "u8"),
    ],
    group_counts={"image": lambda train: 1 + train % 3},
)


def write_sample(directory, trains=TRAINS, run=1, **options):
    """Returns the XGM's sequence files and the detector's: four trains in each."""
    return [
        write_run(
            directory, [source], trains, trains_per_file=4, aggregator=name, run=run, **options
        )
        for source, name in ((XGM, "DA01"), (DETECTOR, "AGIPD00"))
    ]


class Seen(Browsed):
    def __init__(self, tree):
        super().__init__(tree)
        self.run = tree.folder.run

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

    def problems(self, deep=False):
        """What `runfs check` finds."""
        findings = inspect(self.tree.folder, deep=deep)
        return [*self.tree.context.problems.so_far(), *findings.warnings]


@contextlib.contextmanager
def seeing():
    """Gives `see(input, **options)`, whose trees last as long as the block."""
    with contextlib.ExitStack() as stack:

        def see(input, **keywords):
            options = options_from_keywords({"no_cache": True} | keywords)
            storage = stack.enter_context(contextlib.closing(Storage(options, in_process=True)))
            return Seen(open_tree(str(input), options, storage))

        yield see


def record_jobs(monkeypatch):
    """A list that gains (file name, job name) for each h5py job."""
    jobs = []
    run = Storage.run

    def recording(self, file, job, *args, **keywords):
        jobs.append((Path(file.path).name, job.__name__))
        return run(self, file, job, *args, **keywords)

    monkeypatch.setattr(Storage, "run", recording)
    return jobs


def check_json(*arguments):
    result = runfs("check", "--json", *arguments)
    assert result.stderr == ""
    return result.returncode, json.loads(result.stdout)
