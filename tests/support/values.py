"""Test data in which every value depends on where it is, so that a wrong offset can't pass."""

import hashlib
import math

import h5py
import numpy as np


def _scrambled(label, count):
    """`count` words of SplitMix64, seeded by `label`."""
    seed = int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest())
    words = np.arange(1, count + 1, dtype="u8") * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def pattern(label, shape, dtype):
    """An array that is the same for the same arguments.

    Integers span their type, floats are finite, and text is bytes of varying length, as h5py
    reads it.
    """
    dtype = np.dtype(dtype)
    if dtype.subdtype:
        return pattern(label, (*shape, *dtype.shape), dtype.base)
    if dtype.names:
        records = np.zeros(shape, dtype)
        for name in dtype.names:
            records[name] = pattern(f"{label}|{name}", shape, dtype[name])
        return records
    if dtype.kind == "c":
        real, imaginary = (pattern(f"{label}|{part}", shape, "f8") for part in ("re", "im"))
        return np.asarray(real + 1j * imaginary).astype(dtype)

    words = _scrambled(label, math.prod(shape))
    if dtype.kind == "b":
        values = words & 1
    elif dtype.kind in "iu":
        values = words
    elif dtype.kind == "f":
        values = ((words >> 40).astype("f8") - 2**23) / 700  # fits float16 too
    elif h5py.check_string_dtype(dtype):
        values = np.array([(b"w%016x" % word)[: 4 + word % 9] for word in words.tolist()], object)
    else:
        raise TypeError(f"no pattern for {dtype}")
    return values.astype(dtype).reshape(shape)
