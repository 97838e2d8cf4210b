"""Arrays whose values depend on their position, and ways to read what is made of them."""

import io
import subprocess
from contextlib import contextmanager
from math import prod
from types import SimpleNamespace

import numpy as np
from hypothesis import HealthCheck, settings

from vfs.arrays.array import Array, Computed, bytes_of
from vfs.base.spec import ArraySpec
from vfs.formats.registry import choose
from vfs.model.variable import Kind, Variable
from vfs.storage.blocking import allow_blocking
from vfs.storage.cache import MemoryCache, OwnedCache
from vfs.storage.input_file import InputFile, Origin

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", ">u2", ">i2", ">i4", ">u8"]
REALS = [*INTEGERS, "?", "f2", "f4", "f8", "g", ">f2", ">f4", ">f8", ">g"]
PADDED_RECORD = np.dtype(
    {"names": ["id", "at"], "formats": [">u2", ("f4", (2,))], "offsets": [1, 8], "itemsize": 20}
)
NESTED_RECORD = np.dtype([("name", "S5"), ("parts", [("z", "c8"), ("n", "i1")], (2,)), ("é€", "?")])
DTYPES = [*REALS, "c8", ">c16", "G", "S7", "V3", PADDED_RECORD, NESTED_RECORD]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def sample(dtype, shape):
    values = np.zeros(shape, dtype)
    _fill(values, 0)
    return values


def _fill(values, salt):
    counts = (np.arange(values.size) * 37 + salt).reshape(values.shape)
    kind = values.dtype.kind
    if values.dtype.names:
        for number, name in enumerate(values.dtype.names):
            _fill(values[name], salt + number + 1)
    elif kind == "V":
        values[...] = counts.astype(f"S{values.itemsize}").view(values.dtype)
    elif kind in "fc":
        values[...] = (counts % 9973 - 50) / 7 * (1 - 2j if kind == "c" else 1)
    else:
        values[...] = (counts % 3 if kind == "b" else counts - 50).astype(values.dtype)


def edge_values(dtype, count=2000):
    """Limits, special values and random bit patterns of a real type."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng(1)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        near_powers = [s * 10**p + d for s in (1, -1) for p in range(20) for d in (-1, 0)]
        edges = np.array([low, high, *(n for n in near_powers if low <= n <= high)], dtype)
    else:
        limits = np.finfo(dtype)
        edges = np.array([0, np.inf, np.nan, 0.1, limits.max, limits.tiny, 1], dtype)
        edges[-1] = limits.smallest_subnormal
        edges = np.concatenate([edges, -edges])
    if dtype.itemsize > 8:
        random = np.ldexp(rng.normal(size=50).astype(dtype) / 3, rng.integers(-9000, 9000, 50))
    else:
        random = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    return np.concatenate([edges, random[~np.isnan(random)]]).astype(dtype)


def assert_same_numbers(got, wanted):
    np.testing.assert_array_equal(got, wanted)
    if wanted.dtype.kind == "f":
        # numpy's parser drops the sign of a long double's NaN.
        signed = ~np.isnan(wanted) | (wanted.itemsize <= 8)
        np.testing.assert_array_equal(np.signbit(got[signed]), np.signbit(wanted[signed]))


class Counting(Computed):
    """An array of any size, whose elements are their own flat index, modulo a prime."""

    def __init__(self, dtype, shape):
        super().__init__(ArraySpec(shape, np.dtype(dtype)))
        self.bytes_read = 0

    def expected(self, start, stop):
        return (np.arange(start, stop) % 251).astype(self._dtype)

    elements = expected

    def read_into(self, offset, out):
        assert 0 <= offset <= offset + len(out) <= prod(self.shape) * self.dtype.itemsize
        self.bytes_read += len(out)
        super().read_into(offset, out)


class ContentFile(io.RawIOBase):
    def __init__(self, content):
        self._content = content
        self._at = 0

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=0):
        self._at = offset + (0, self._at, self._content.nbytes)[whence]
        return self._at

    def readinto(self, buffer):
        out = memoryview(buffer).cast("B")
        data = self._content.read_bytes(self._at, len(out))
        out[: len(data)] = data
        self._at += len(data)
        return len(data)


class MemoryArray(Array):
    def __init__(self, values):
        super().__init__(ArraySpec(values.shape, values.dtype))
        self._values = np.ascontiguousarray(values)

    def read_into(self, offset, out):
        out[:] = bytes_of(self._values)[offset : offset + len(out)]


def lazy(values):
    return values if isinstance(values, Array) else MemoryArray(np.asarray(values))


def variable(values, kind=Kind.DATASET, train_id=None):
    array, origin = lazy(values), Origin.of([InputFile.unknown("sample")])
    context = SimpleNamespace(cache=cache_of(2**24))
    return Variable(array.spec, lambda: array, origin, "", context, kind, train_id=train_id)


def cache_of(budget):
    return OwnedCache(MemoryCache(budget), "tests")


def content(extension, values, kind=Kind.DATASET, train_id=None):
    format, shown = choose(variable(values, kind, train_id), f".{extension}")
    return format.build(shown)


def encoded(extension, values, kind=Kind.DATASET, train_id=None):
    return content(extension, values, kind, train_id).read_bytes()


def written(directory, extension, values, kind=Kind.DATASET, train_id=None):
    path = directory / f"data.{extension}"
    path.write_bytes(encoded(extension, values, kind, train_id))
    return path


def run(*command, cwd=None):
    """The output of a program that must neither fail nor warn."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@contextmanager
def on_event_loop():
    allow_blocking(False)
    try:
        yield
    finally:
        allow_blocking(True)
