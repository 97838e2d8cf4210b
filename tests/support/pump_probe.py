"""A small pump-probe run with vetoes, missing trains and an absent module, and its dark run."""

import h5py
import numpy as np

from tests.support.runs import Key, Source, write_run
from vfs.inputs.euxfel.variables import keys_of
from vfs.steps.decoding import physical
from vfs.steps.formula import evaluate
from vfs.steps.registry import apply_steps

TRAINS = range(5000, 5012)
PULSES = 6
DETECTOR = "SPB_DET_AGIPD1M-1/DET"
MODULE, OTHER_MODULE = f"{DETECTOR}/0CH0:xtdf", f"{DETECTOR}/1CH0:xtdf"
XGM, MOTOR = "SA1/XGM/MAIN:output", "SPB/MOTOR/DELAY"
# The positions in the bunch pattern that the detector kept. It lacks train 5004.
KEPT = dict.fromkeys(TRAINS, range(PULSES)) | {5002: (0, 1, 3, 4, 5), 5004: (), 5007: range(5)}
UNUSUAL = 5002
WITHOUT_XGM, WITHOUT_OTHER_MODULE = 5009, 5001
FRAME = (4, 5)


def write(directory, seed=0, frame=FRAME, **storage):
    """Write the run. The memory cells count down, so that none is told by its `entry`."""
    rng = np.random.default_rng(seed)
    for number, name in enumerate((MODULE, OTHER_MODULE)):
        kept = KEPT | ({WITHOUT_OTHER_MODULE: ()} if number else {})
        keys = [Key("image.data", "u2", frame, **storage)]
        keys += [Key(f"image.{label}", "u8", (1,)) for label in ("pulseId", "cellId", "trainId")]
        source = Source(name, keys, {train: len(each) for train, each in kept.items()})
        paths = write_run(
            directory, [source], TRAINS, trains_per_file=5, aggregator=f"AGIPD0{number}"
        )
        for path in paths:
            with h5py.File(path, "r+") as file:
                image, trains = file[f"INSTRUMENT/{name}/image"], file["INDEX/trainId"][:].tolist()
                pulses = np.array([[at] for train in trains for at in kept[train]])
                image["pulseId"][...], image["cellId"][...] = 4 * pulses, 10 - pulses
                image["trainId"][...] = [[train] for train in trains for _ in kept[train]]
                image["data"][...] = rng.integers(0, 2**16, image["data"].shape)
    xgm = Source(XGM, [Key("data.intensityTD", "f4", (PULSES + 2,))], {WITHOUT_XGM: 0})
    motor = Source(MOTOR, [Key("position.value", units="mm"), Key("state.value", "S6")])
    (path,) = write_run(directory, [xgm, motor], TRAINS)
    with h5py.File(path, "r+") as file:
        energy = rng.uniform(1, 9, (len(TRAINS) - 1, PULSES + 2))
        energy[5, 1] = np.nan
        file[f"INSTRUMENT/{XGM}/data/intensityTD"][...] = energy
        delay = np.arange(len(TRAINS)) // 3 * 0.1 + rng.uniform(-0.02, 0.02, len(TRAINS))
        file[f"CONTROL/{MOTOR}/position/value"][...] = delay
        file[f"CONTROL/{MOTOR}/state/value"][...] = [b"ON", b"MOVING", b"ON"] * 4
    return directory


class Names(dict):
    """Variables by name, with no tree around them. Calling it works out a formula and its steps."""

    def __init__(self, run=None, **more):
        super().__init__(more)
        if run:
            self["frames"] = keys_of(run, MODULE).load("image.data")
            self["other"] = keys_of(run, OTHER_MODULE).load("image.data")
            self["modules"] = keys_of(run, f"{DETECTOR}/modules").load("image.data")
            self["pulses"] = keys_of(run, XGM).load("data.intensityTD")
            self["energy"] = self("pulses@flat")
            self["delay"] = keys_of(run, MOTOR).load("position.value")
            self["state"] = keys_of(run, MOTOR).load("state.value")

    def __call__(self, target):
        if target.startswith("("):
            formula, _, steps = (
                target[1:].partition(")@") if ")@" in target else (target[1:-1], "", "")
            )
            variable = evaluate(formula, self.get)
        else:
            name, _, steps = target.partition("@")
            variable = self[name]
        return apply_steps(variable, steps, self.get) if steps else variable

    def values(self, target):
        return physical(self(target)).array().read_all()
