"""Runs of whole detectors, whose modules agree on their pulses and cells."""

from pathlib import Path

import h5py
import numpy as np

from tests.support.runs import Key, Source, expected, write_run

TRAINS = range(10000, 10004)
COUNTS = {10000: 2, 10001: 1, 10002: 0, 10003: 3}
AGIPD = "SPB_DET_AGIPD1M-1/CORR"


class Detector:
    """Modules 0 and 10, or a JUNGFRAU's 1 and 3, of which the second lacks `lacking`."""

    def __init__(self, device, entry, dtype="f4", numbers=None, lacking=(10001,), counts=COUNTS):
        self.device, self.path = device, f"{device}/modules"
        self.is_jungfrau = "_JF" in device
        self.numbers = numbers or ((1, 3) if self.is_jungfrau else (0, 10))
        self.group, self.pixels = ("data", "adc") if self.is_jungfrau else ("image", "data")
        self.key = f"{self.group}.{self.pixels}"
        self.is_raw = dtype == "u2"
        keys = [Key(self.key, dtype, entry, chunks=(1, *entry))]
        if self.is_jungfrau:
            keys += [Key("data.memoryCell", "u1", entry[:1]), Key("data.gain", "u1", entry)]
        else:
            label = (1,) if self.is_raw else ()
            keys += [Key(f"image.{name}", "u8", label) for name in ("pulseId", "trainId", "cellId")]
            keys += [Key("header.linkId", "u8")] + [Key("image.gain", "u1", entry)] * (
                dtype == "f4"
            )
        keys += [] if self.is_raw else [Key(f"{self.group}.mask", "u4", entry)]
        self.sources = {}
        for number in self.numbers:
            own = dict.fromkeys(TRAINS, 1) if self.is_jungfrau else dict(counts)
            own |= dict.fromkeys(lacking if number == self.numbers[1] else (), 0)
            name = f"JNGFR{number:02}:daqOutput" if self.is_jungfrau else f"{number}CH0:xtdf"
            self.sources[number] = Source(f"{device}/{name}", keys, group_counts={self.group: own})

    def write(self, directory, trains=TRAINS, **options):
        for number, source in self.sources.items():
            options = {"trains_per_file": 2, "aggregator": f"DET{number:02}"} | options
            paths = write_run(directory, [source], trains, **options)
            del options["aggregator"]
            for path in paths:
                with h5py.File(path, "r+") as file:
                    self._label(file, source)
        self.directory = Path(directory)
        return self

    def _label(self, file, source):
        group = file[f"INSTRUMENT/{source.name}/{self.group}"]
        if self.is_jungfrau:
            group["memoryCell"][...] = 15 - np.indices(group["memoryCell"].shape)[1]
            return
        counts = file[f"INDEX/{source.name}/image/count"][...].astype(int)
        ids = file["INDEX/trainId"][...].repeat(counts)
        pulses = np.concatenate([4 * np.arange(count, dtype="u8") for count in counts]) + ids % 3
        labels = {"pulseId": pulses, "cellId": pulses // 4 + ids % 2, "trainId": ids}
        for name, values in labels.items():
            group[name][...] = values.reshape(group[name].shape)

    def file(self, number, sequence):
        return self.directory / f"RAW-R0001-DET{number:02}-S{sequence:05}.h5"

    def expected(self, train, key=None, fill=np.nan):
        """Of 16 modules, end to end."""
        parts = {n: expected(source, key or self.key, train) for n, source in self.sources.items()}
        gap = np.full_like(max(parts.values(), key=len), fill)
        return np.concatenate([parts[n] if len(parts.get(n, ())) else gap for n in range(16)], -2)


def small(**options):
    """An AGIPD with modules of 4 by 3 pixels."""
    return Detector(AGIPD, (4, 3), **options)
