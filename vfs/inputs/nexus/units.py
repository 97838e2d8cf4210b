"""Units as NeXus files spell them, turned into metres, seconds, degrees and electronvolts.

General libraries of units don't serve here: they read "A" as amperes and refuse "Angstroms".
"""

import math
import re
import unicodedata
from typing import Literal

Dimension = Literal["length", "time", "angle", "energy"]

_PREFIXES = {
    "": 1.0,
    "k|kilo": 1e3,
    "c|centi": 1e-2,
    "m|milli": 1e-3,
    "u|μ|micro": 1e-6,
    "n|nano": 1e-9,
    "p|pico": 1e-12,
}
_UNITS: dict[Dimension, dict[str, float]] = {
    "length": {"m|meters?|metres?": 1, "microns?": 1e-6, "a|å|ang|(a|å|aa)ngstr(o|ö|oe)ms?": 1e-10},
    "time": {"s|secs?|seconds?": 1, "mins?|minutes?": 60},
    "angle": {"°|degs?|degrees?": 1, "rads?|radians?": 180 / math.pi},
    "energy": {"ev|electron_?volts?": 1},
}


def scale_of(units: str, dimension: Dimension) -> float | None:
    """Return the size of these units in ours, or None if they aren't units of that dimension."""
    spelling = re.sub(r"[\s.]", "", unicodedata.normalize("NFKC", units).lower())
    for unit, size in _UNITS[dimension].items():
        for prefix, factor in _PREFIXES.items():
            if re.fullmatch(f"({prefix})({unit})", spelling):
                return factor * size
    return None
