"""A small scan with a dark run, a flat field and a TOML file, and what numpy makes of them."""

import textwrap

import h5py
import numpy as np

from tests.support.runs import Key, Source, expected_whole, write_run

TRAINS, DARK_TRAINS = range(1000, 1012), range(500, 504)
KEYS = [Key("image.data", "u2", (4, 6), chunks=(1, 4, 6)), Key("image.cellId", "u2")]
DETECTOR = Source(
    "SPB_DET_AGIPD1M-1/DET/0CH0:xtdf", KEYS, counts=lambda train: (3, 2, 0, 3)[train % 4]
)
XGM = Source("SA1/XGM/MAIN", [Key("flux.value", "f4")], counts={1003: 0})
MOTOR = Source("SPB/MOTOR/X", [Key("position.value")])
FLAT = np.linspace(1, 2, 24, dtype="f4").reshape(4, 6)

TOML = f"""\
input = "raw/r0042"

[with]
dark = "raw/r0041"
flat = "flat.npy"

[alias]
frames = "{DETECTOR.name}/image.data"
flux = "{XGM.name}/flux"
x = "{MOTOR.name}/position"
pedestal = "with/dark/alias/frames@by=cellId@mean"
gain = "with/flat"
signal = "((frames - pedestal) / gain)"
roi = "signal@:,1:3,2:5@total"
"curve.csv" = "(roi / flux)@by=x@mean"
"""


def cells_of(trains):
    """A train with two frames has lost its first, so a frame's position doesn't tell its cell."""
    return np.concatenate([np.arange(3 - DETECTOR.count(train), 3) for train in trains])


def trains_of(trains):
    return np.repeat(trains, [DETECTOR.count(train) for train in trains])


def write_sequence(directory, trains, sequence=0, sources=(DETECTOR, XGM, MOTOR)):
    (path,) = write_run(directory / "new", sources, trains, trains_per_file=len(trains))
    with h5py.File(path, "r+") as file:
        file[f"INSTRUMENT/{DETECTOR.name}/image/cellId"][...] = cells_of(trains)
        if MOTOR in sources:
            file[f"CONTROL/{MOTOR.name}/position/value"][...] = np.array(trains) % 3
            flux = file[f"CONTROL/{XGM.name}/flux/value"]
            flux[...] = [train - 900 for train in trains if XGM.count(train)]
    path.rename(directory / f"RAW-R0001-DA01-S{sequence:05}.h5")
    path.parent.rmdir()


def write_analysis(directory, more=""):
    """Write it all, and return the TOML file. `more` is added to its aliases."""
    write_sequence(directory / "raw/r0042", TRAINS[:6])
    write_sequence(directory / "raw/r0042", TRAINS[6:], 1)
    write_sequence(directory / "raw/r0041", DARK_TRAINS, sources=[DETECTOR])
    np.save(directory / "flat.npy", FLAT)
    (directory / "scan.toml").write_text(TOML + textwrap.dedent(more))
    return directory / "scan.toml"


def pedestal():
    dark, cells = expected_whole(DETECTOR, "image.data", DARK_TRAINS), cells_of(DARK_TRAINS)
    return np.stack([dark[cells == cell].mean(0) for cell in range(3)]).astype("f4")


def signal(trains=TRAINS):
    return (expected_whole(DETECTOR, "image.data", trains) - pedestal()[cells_of(trains)]) / FLAT


def curve(trains=TRAINS):
    """Return the rows of x, count and value."""
    trains = [train for train in trains if XGM.count(train)]
    ids = trains_of(trains)
    ratios = signal(trains)[:, 1:3, 2:5].sum((1, 2), "f8") / (ids - 900)
    return [[x, (ids % 3 == x).sum(), ratios[ids % 3 == x].mean()] for x in np.unique(ids % 3)]


def assert_curve(text, trains=TRAINS):
    header, *rows = text.splitlines()
    assert header == "x,count,value,sem"
    np.testing.assert_allclose(np.loadtxt(rows, delimiter=",")[:, :3], curve(trains), 1e-5)
