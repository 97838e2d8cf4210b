"""A run with the awkward keys, and the examples of docs/python.md."""

import contextlib
import os
import re
from pathlib import Path

import h5py
import numpy as np

from tests.support.detectors import small
from tests.support.runs import TEXT, Key, Source, expected, write_run

TRAINS = range(10000, 10030)
GAPS = {10003: 0, 10010: 0, 10011: 0, 10029: 0}
GZIP = {"compression": "gzip", "shuffle": True}

XGM = Source(
    "SA1/XGM/MAIN",
    [
        Key("flux.value", "f4"),
        Key("state.value", TEXT),
        Key("trace.value", ">i4", (5,)),
        Key("open.value", "?", (3,)),
        Key("wave.value", "c8", (2,)),
        Key("roi.value", [("x", "<i2"), ("size", "<f8", (2,))]),
        Key("names.value", "S12", (2,)),
    ],
)
CAMERA = Source(
    "SPB/CAM/1:out",
    [Key("data.image", "u2", (96, 128), chunks=(1, 96, 128), **GZIP), Key("data.count", "u8")],
    counts=GAPS,
    legacy="SPB/OLD/1:out",
)
DETECTOR = Source(
    "SPB/DET/0CH0:xtdf",
    [Key("image.data", "u2", (8, 6), chunks=(2, 8, 6), **GZIP), Key("image.cell", "u2")],
    counts=lambda train: train % 4,
)
BURST = Source("SPB/BURST/1:out", [Key("data.adc", "f4", (7,))], counts=lambda t: 3 * (t % 7 > 0))
SOURCES = (XGM, CAMERA, DETECTOR, BURST)
KEYS = [f"{source.name}/{key.name}" for source in SOURCES for key in source.keys]

FLUX = f"{XGM.name}/flux.value"
IMAGE = f"{CAMERA.name}/data.image"
FRAMES = f"{DETECTOR.name}/image.data"


def write_sample(directory):
    write_run(directory, [XGM, BURST], TRAINS, trains_per_file=12)
    write_run(directory, [CAMERA], TRAINS, trains_per_file=10, aggregator="DA02")
    write_run(directory, [DETECTOR], TRAINS, trains_per_file=8, aggregator="AGIPD00")
    return Path(directory)


def write_packed(directory):
    """Write packed.h5, and return the physical values of its dataset `level`."""
    stored = np.arange(60, dtype="i2").reshape(-1, 2)
    with h5py.File(directory / "packed.h5", "w") as file:
        file["level"] = stored
        file["level"].attrs.update(scale_factor=0.5, add_offset=10.0, _FillValue=np.int16(3))
    return np.where(stored == 3, np.nan, stored * 0.5 + 10)


def write_lacking_module(directory):
    """Write a detector of integers that lacks modules. Return a path, and its values by train.

    The path is the mean of each column of a frame, in which the absent ones must not count as 0.
    """
    detector = small(dtype="u2").write(directory)
    means = {}
    for train in (10000, 10001, 10003):
        present = [each for each in detector.sources.values() if each.count(train, "image")]
        means[train] = np.mean([expected(each, detector.key, train) for each in present], (0, 2))
    return f"{detector.path}/{detector.key}@mean1", means


def change_flux(run, sequence=1):
    """In place, with the size unchanged."""
    with h5py.File(Path(run, f"RAW-R0001-DA01-S{sequence:05}.h5"), "r+") as file:
        file[f"CONTROL/{XGM.name}/flux/value"][0] = 7


def open_input_files(directory):
    paths = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            paths.append(os.readlink(f"/proc/self/fd/{fd}"))
    return [path for path in paths if path.startswith(f"{directory}/")]


def run_examples(heading, demo_run):
    """Run the Python blocks of one section beside `r0042`, and return their variables."""
    text = Path(__file__).parents[2].joinpath("docs/python.md").read_text()
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert blocks, f"no examples under {heading}"
    variables = {}
    with contextlib.chdir(Path(demo_run).parent):
        for block in blocks:
            exec(block, variables)
    return variables
