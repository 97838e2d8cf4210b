"""The demo run: a motor moves a turning crystal through the beam.

The detectors' signal peaks where the crystal is centred, and follows the pulse energy that the
gas monitor (XGM) measures. Names and types are the facility's; every value is simulated.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vfs.demo.images import Diffraction, microscope_view
from vfs.demo.writer import (
    TEXT,
    Control,
    Instrument,
    WrittenKey,
    WrittenTrains,
    create_all,
    sequence_file,
)

RUN_NUMBER = 42
TRAIN_IDS = range(2_200_000_000, 2_200_000_024)
TRAINS_PER_FILE = 8
SUSPECT_TRAIN = TRAIN_IDS[19]
TRAIN_WITHOUT_FRAMES = TRAIN_IDS[5]
PULSES = 3
ADU_PER_PHOTON = 70
DARK_RUN_NUMBER = 41
DARK_TRAIN_IDS = range(2_199_999_000, 2_199_999_006)

AGIPD = "SPB_DET_AGIPD1M-1/DET/0CH0:xtdf"
JUNGFRAU = "SPB_IRDA_JF4M/CORR/JNGFR01:daqOutput"
JUNGFRAU_LEGACY = "SPB_IRDA_JF4M/DET/JNGFR01:daqOutput"
CAMERA = "SPB_IRU_CAM/CAM/SIDEMIC"
XGM = "SA1_XTD2_XGM/DOOCS/MAIN"
MOTOR_X = "SPB_IRU_SAMPLE/MOTOR/X"
MOTOR_PHI = "SPB_IRU_SAMPLE/MOTOR/PHI"

_START_SECONDS = 1_741_942_800
_PHOTON_KEV = 9.3
_MEAN_PULSE_MICROJOULES = 1500
_MODULE_SHAPE = (512, 128)
_TRAINS = len(TRAIN_IDS)
_ONE_EACH = np.ones(_TRAINS, "i8")


@dataclass(frozen=True)
class _Scan:
    x_mm: NDArray[np.float64]
    phi_degrees: NDArray[np.float64]
    pulse_microjoules: NDArray[np.float64]

    @property
    def exposure(self) -> NDArray[np.float64]:
        """Return each pulse's signal by train. It is about 1 with the crystal in the beam."""
        overlap = 0.25 + 0.75 * np.exp(-((self.x_mm / 0.25) ** 2))
        return overlap[:, np.newaxis] * self.pulse_microjoules / _MEAN_PULSE_MICROJOULES


def write_run(directory: str | os.PathLike[str]) -> None:
    """Write the run's files, the same every time. After a failure none of them is left."""
    random = np.random.default_rng(RUN_NUMBER)
    steps = np.arange(_TRAINS)
    pulse_microjoules, pedestals = _beam_and_pedestals(random)
    scan = _Scan(
        x_mm=(steps - _TRAINS // 2) / 20,
        phi_degrees=np.linspace(0, 34.5, _TRAINS),
        pulse_microjoules=pulse_microjoules,
    )
    ids = np.array(TRAIN_IDS, "u8")
    trains = WrittenTrains(
        ids, (_START_SECONDS * 10**9 + steps * 10**8).astype("u8"), ids != SUSPECT_TRAIN
    )
    aggregators: dict[tuple[str, str], list[Control | Instrument]] = {
        ("RAW", "AGIPD00"): [_agipd(scan, pedestals, random)],
        ("CORR", "JNGFR01"): [_jungfrau(scan, random)],
        ("RAW", "DA01"): [*_xgm(scan, random), *_camera(scan, random), *_motors(scan)],
    }
    metadata: dict[str, str | int] = {
        "proposalNumber": 700000,
        "runNumber": RUN_NUMBER,
        "runType": "Sample scan",
        "sample": "Simulated crystal and powder",
    }

    files = (
        (
            f"{category}-R{RUN_NUMBER:04}-{aggregator}-S{sequence:05}.h5",
            sequence_file(
                sources,
                trains,
                slice(start, start + TRAINS_PER_FILE),
                metadata | {"sequenceNumber": sequence},
            ),
        )
        for (category, aggregator), sources in aggregators.items()
        for sequence, start in enumerate(range(0, _TRAINS, TRAINS_PER_FILE))
    )
    create_all(Path(directory), files)


def write_dark_run(directory: str | os.PathLike[str]) -> None:
    """Write a short run of the same AGIPD module with no beam, taken just before the scan."""
    _, pedestals = _beam_and_pedestals(np.random.default_rng(RUN_NUMBER))
    ids = np.array(DARK_TRAIN_IDS, "u8")
    counts = np.full(len(ids), PULSES)
    frames = _dark_frames(pedestals, counts, np.random.default_rng(DARK_RUN_NUMBER))
    nanoseconds = _START_SECONDS * 10**9 - (TRAIN_IDS[0] - ids) * 10**8
    trains = WrittenTrains(ids, nanoseconds, np.ones(len(ids), bool))
    metadata: dict[str, str | int] = {
        "proposalNumber": 700000,
        "runNumber": DARK_RUN_NUMBER,
        "runType": "Dark",
    }
    data = sequence_file([_agipd_source(frames, counts)], trains, slice(0, len(ids)), metadata)
    create_all(Path(directory), [(f"RAW-R{DARK_RUN_NUMBER:04}-AGIPD00-S00000.h5", data)])


def _beam_and_pedestals(
    random: np.random.Generator,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each pulse's energy, and each pixel's pedestal and analogue gain level."""
    energies = random.normal(_MEAN_PULSE_MICROJOULES, 120, (_TRAINS, PULSES))
    levels = np.array([4200, 6100]).reshape(2, 1, 1)
    return energies, levels + random.integers(-8, 9, (2, *_MODULE_SHAPE))


def _agipd(scan: _Scan, pedestals: NDArray[np.int64], random: np.random.Generator) -> Instrument:
    """Simulate raw frames: the signal on each pixel's pedestal, and the analogue gain level."""
    counts = np.full(_TRAINS, PULSES)
    counts[3::4] -= 1  # a vetoed pulse
    counts[TRAIN_IDS.index(TRAIN_WITHOUT_FRAMES)] = 0
    pattern = Diffraction(_MODULE_SHAPE, centre=(256, 64), spacing=30)
    frames, trains = _dark_frames(pedestals, counts, random), np.repeat(range(_TRAINS), counts)
    for frame, train, cell in zip(frames, trains, _cells(counts), strict=True):
        photons = pattern.photons(scan.phi_degrees[train]) * scan.exposure[train, cell]
        frame[0] += (ADU_PER_PHOTON * random.poisson(photons)).astype("u2")
    return _agipd_source(frames, counts)


def _dark_frames(
    pedestals: NDArray[np.int64], counts: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.uint16]:
    noise = random.integers(0, 16, (counts.sum(), *pedestals.shape), dtype=np.uint16)
    return noise + pedestals.astype(np.uint16)


def _cells(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([np.arange(count) for count in counts])


def _agipd_source(frames: NDArray[np.uint16], counts: NDArray[np.int64]) -> Instrument:
    cells = _cells(counts)[:, np.newaxis]
    keys = [
        WrittenKey("data", frames),
        WrittenKey("cellId", cells.astype("u2")),
        WrittenKey("pulseId", (4 * cells).astype("u8")),
    ]
    return Instrument(AGIPD, "image", keys, counts)


def _jungfrau(scan: _Scan, random: np.random.Generator) -> Instrument:
    """Simulate corrected frames in keV, each summed over a train, and a mask of bad pixels."""
    shape = (256, 320)
    pattern = Diffraction(shape, centre=(128, 160), spacing=36)
    bad = random.random(shape) < 0.0005
    frames = np.empty((_TRAINS, 1, *shape), "f4")
    for frame, degrees, exposure in zip(frames, scan.phi_degrees, scan.exposure, strict=True):
        frame[0] = _PHOTON_KEV * random.poisson(pattern.photons(degrees) * exposure.sum()) * ~bad
    keys = [
        WrittenKey("adc", frames, compressed=True),
        WrittenKey("mask", np.broadcast_to(bad, frames.shape).astype("u4"), compressed=True),
        WrittenKey("memoryCell", np.full((_TRAINS, 1), 15, "u1")),
    ]
    return Instrument(JUNGFRAU, "data", keys, _ONE_EACH, legacy_name=JUNGFRAU_LEGACY)


def _xgm(scan: _Scan, random: np.random.Generator) -> list[Control | Instrument]:
    intensity = np.ones((_TRAINS, 1000), "f4")  # the real device pads with 1, too
    intensity[:, :PULSES] = scan.pulse_microjoules
    slow_keys = [
        WrittenKey("pulseEnergy/photonFlux", intensity[:, :PULSES].mean(axis=1), ("u", "J")),
        WrittenKey(
            "pulseEnergy/wavelengthUsed", np.full(_TRAINS, 1.2398 / _PHOTON_KEV, "f4"), ("n", "m")
        ),
        WrittenKey("pulseEnergy/numberOfBunchesActual", np.full(_TRAINS, PULSES, "i4")),
        WrittenKey(
            "beamPosition/ixPos", random.normal(0.2, 0.01, _TRAINS).astype("f4"), ("m", "m")
        ),
        WrittenKey(
            "beamPosition/iyPos", random.normal(-0.1, 0.01, _TRAINS).astype("f4"), ("m", "m")
        ),
        WrittenKey("state", np.array(["ON"] * _TRAINS, TEXT)),
    ]
    return [
        Control(XGM, slow_keys, {"classId": "DoocsXGM", "location": "XGM.2643.T9"}),
        Instrument(
            f"{XGM}:output", "data", [WrittenKey("intensityTD", intensity, ("u", "J"))], _ONE_EACH
        ),
    ]


def _camera(scan: _Scan, random: np.random.Generator) -> list[Control | Instrument]:
    """Simulate a microscope that looks at the sample in every second train."""
    shape = (120, 160)
    views = np.stack([microscope_view(shape, 100 * x) for x in scan.x_mm[::2]])
    keys = [
        WrittenKey("image/pixels", random.poisson(3000 * views).astype("u2")),
        WrittenKey("image/dims", np.tile(np.array(shape, "u8"), (len(views), 1))),
    ]
    state = WrittenKey("state", np.array(["ACQUIRING"] * _TRAINS, TEXT))
    return [
        Control(CAMERA, [state], {"classId": "AravisBaslerCamera"}),
        Instrument(f"{CAMERA}:daqOutput", "data", keys, 1 - np.arange(_TRAINS) % 2),
    ]


def _motors(scan: _Scan) -> list[Control]:
    states = np.array(["ON", *["MOVING"] * (_TRAINS - 2), "ON"], TEXT)
    return [
        Control(
            name,
            [
                WrittenKey("actualPosition", positions, unit),
                WrittenKey("targetPosition", np.full(_TRAINS, positions[-1]), unit),
                WrittenKey("isOnTarget", (positions == positions[-1]).astype("u1")),
                WrittenKey("state", states),
            ],
            {"classId": "BeckhoffSimpleMotor"},
        )
        for name, positions, unit in (
            (MOTOR_X, scan.x_mm, ("m", "m")),
            (MOTOR_PHI, scan.phi_degrees, ("", "deg")),
        )
    ]
