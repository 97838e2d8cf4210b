"""EXtra-data's own mock runs, made small and filled, and EXtra-data as the oracle.

As EXtra-data writes them they hold only zeros, on which any wrong offset would pass. Each
function of `RUNS` takes a directory and a format version, and returns the directory.
"""

import warnings
from pathlib import Path

import h5py
import numpy as np
from extra_data import DataCollection
from extra_data.tests import make_examples as examples

from tests.support.values import pattern


def open_with_extra_data(directory, **options):
    """Unlike RunDirectory, this writes no cache file into the run."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Train validation is not fully supported")
        paths = sorted(map(str, Path(directory).glob("*.h5")))
        return DataCollection.from_paths(paths, **{"is_single_run": True} | options)


def fill(path, max_bytes=4 << 20):
    """Fill each dataset of a file, or of a directory's files, except the train IDs.

    A dataset larger than `max_bytes` gets only its first and last entries, up to that size (but
    at least one of each); the chunks between stay unallocated.
    """
    path = Path(path)
    for file_path in sorted(path.glob("*.h5")) if path.is_dir() else [path]:

        def fill_dataset(name, item, label=file_path.name):
            is_data = name.startswith(("CONTROL/", "INSTRUMENT/", "RUN/"))
            if not (is_data and isinstance(item, h5py.Dataset) and item.size):
                return
            if name.endswith("/trainId"):
                return
            spans = [(0, len(item))]
            if item.nbytes > max_bytes:
                count = max(1, len(item) * max_bytes // item.nbytes // 2)
                spans = [(0, count), (len(item) - count, len(item))]
            for start, stop in spans:
                shape = (stop - start, *item.shape[1:])
                item[start:stop] = pattern(f"{label}|{name}|{start}", shape, item.dtype)

        with h5py.File(file_path, "r+") as file:
            file.visititems(fill_dataset)
    return path


def _write(directory, name, devices, trains, version, first=10000):
    path = Path(directory, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    examples.write_file(str(path), devices, trains, first, chunksize=4, format_version=version)
    if version == "1.1":
        # EXtra-data's writer forgets that this version inverts the flag.
        with h5py.File(path, "r+") as file:
            file["INDEX/flag"][:trains] = 0
    fill(path)


def _shrunk(device, frame):
    """The same device, with images of shape `frame`."""
    keys = [
        (name, dtype, (*shape[:-2], *frame) if len(shape) > 1 and shape[-1] > 100 else shape)
        for name, dtype, shape in device.instrument_keys
    ]
    device.__class__ = type("Shrunk", (type(device),), {"instrument_keys": keys})
    vars(device).pop("instrument_keys", None)
    return device


def spb_run(directory, version="1.2"):
    """Two raw AGIPD modules with uneven frame counts, an XGM and a camera, in two sequences."""
    for sequence, counts in enumerate([[2, 0, 3, 1], [1, 2, 0, 2]]):
        first = 10000 + sequence * len(counts)
        for module in range(2):
            agipd = examples.AGIPDModule(f"SPB_DET_AGIPD1M-1/DET/{module}CH0", np.array(counts))
            name = f"RAW-R0238-AGIPD{module:02}-S{sequence:05}.h5"
            _write(directory, name, [agipd], len(counts), version, first)
        devices = [
            examples.XGM("SA1_XTD2_XGM/DOOCS/MAIN"),
            examples.BaslerCam("SPB_IRU_CAM/CAM/SIDEMIC", sensor_size=(96, 128)),
        ]
        _write(directory, f"RAW-R0238-DA01-S{sequence:05}.h5", devices, len(counts), version, first)
    return Path(directory)


def spb_proc_run(directory, version="1.2"):
    """A corrected AGIPD module, partly compressed, with a legacy name and auxiliary sources."""
    devices = [
        examples.AGIPDModule(
            "SPB_DET_AGIPD1M-1/CORR/0CH0",
            np.array([2, 1, 0, 3]),
            raw=False,
            channel_name="output",
            legacy_name="SPB_DET_AGIPD1M-1/DET/0CH0",
        ),
        examples.LitFrameFinderAux("SPB_IRU_AGIPD1M1/REDU/LITFRM"),
        examples.TrainsOutsideBufferRange("TRAINS_OUTSIDE_BUFFER_RANGE"),
    ]
    _write(directory, "CORR-R0142-AGIPD00-S00000.h5", devices, 4, version)
    return Path(directory)


def fxe_run(directory, version="0.5"):
    """An LPD module, a JUNGFRAU with its control source, and cameras with and without data."""
    lpd = examples.LPDModule("FXE_DET_LPD1M-1/DET/0CH0", frames_per_train=3)
    _write(directory, "RAW-R0450-LPD00-S00000.h5", [lpd], 6, version)
    jungfrau = [
        _shrunk(examples.JUNGFRAUModule("FXE_XAD_JF1M/DET/JNGFR01"), (32, 64)),
        examples.JUNGFRAUControl("FXE_XAD_JF1M/DET/CONTROL"),
    ]
    _write(directory, "RAW-R0450-JNGFR01-S00000.h5", jungfrau, 6, version)
    cameras = [
        examples.GECCamera("FXE_XAD_GEC/CAM/CAMERA", nsamples=3),
        examples.GECCamera("FXE_XAD_GEC/CAM/CAMERA_NODATA", nsamples=0),
    ]
    _write(directory, "RAW-R0450-DA01-S00000.h5", cameras, 6, version)
    return Path(directory)


def sa3_run(directory, version="1.0"):
    """Slow devices: a one-part name, a source with no data and one with only RUN values."""
    devices = [
        examples.Motor("SA3_XTD10_MCP/MOTOR/X2"),
        examples.TemperatureSensor("SA3_XTD10_VAC/TSENS/S30100K"),
        examples.Gauge("SA3_XTD10_VAC/GAUGE/G30510C"),
        examples.Gauge("SA3_XTD10_VAC/GAUGE/G30520C", no_ctrl_data=True),
        examples.BaslerCam("SPB_IRU_SIDEMIC_CAM", nsamples=2, sensor_size=(20, 30)),
        examples.ReconstructedDLD6("SA3_REMI_DLD6/DET/TOP"),
    ]
    _write(directory, "RAW-R0317-DA01-S00000.h5", devices, 5, version)
    return Path(directory)


RUNS = {"spb": spb_run, "spb_proc": spb_proc_run, "fxe": fxe_run, "sa3": sa3_run}
