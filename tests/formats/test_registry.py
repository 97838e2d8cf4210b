from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.samples import (
    DTYPES,
    Counting,
    MemoryArray,
    content,
    encoded,
    sample,
    seeded,
    variable,
)
from vfs.formats.format import image_shape
from vfs.formats.registry import ARRAY_ENDINGS, auto_ending, choose
from vfs.model.variable import Kind

FORMATS = [ending[1:] for ending in ARRAY_ENDINGS]


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "extension"),
    [
        (Kind.TRAIN, "f4", (1,), "txt"),
        (Kind.TRAIN, "f4", (9, 1000), "txt"),
        (Kind.TRAIN, "u2", (9, 1, 5), "txt"),
        (Kind.TRAIN, "S3", (1, 4, 5), "txt"),
        (Kind.TRAIN, "V3", (1,), "npy"),
        (Kind.KEY, "u2", (9, 4, 1, 5), "tif"),
        (Kind.KEY, "u2", (0, 4, 5), "npy"),
        (Kind.TRAIN, "c8", (1, 4, 5), "npy"),
        (Kind.TRAIN, "f2", (1, 4, 5), "npy"),
        (Kind.DATASET, "i8", (), "txt"),
        (Kind.DATASET, "i8", (7,), "txt"),
        (Kind.DATASET, "S3", (4, 5), "txt"),
        (Kind.DATASET, "u2", (4, 5), "npy"),
        (Kind.FRAME, "u2", (1, 5), "tif"),
        (Kind.FRAME, "S3", (4, 5), "npy"),
    ],
)
def test_auto(kind, dtype, shape, extension):
    assert auto_ending(variable(sample(dtype, shape), kind)) == f".{extension}"


@pytest.mark.parametrize(
    ("kind", "shape", "image"),
    [
        (Kind.DATASET, (3, 4, 1, 5, 1), (4, 5)),
        (Kind.DATASET, (3, 4), (3, 4)),
        (Kind.TRAIN, (3, 4), None),
        (Kind.TRAIN, (3, 1, 4), (1, 4)),
        (Kind.DATASET, (4, 1, 1), (1, 1)),
        (Kind.DATASET, (0, 3, 4), (3, 4)),
        (Kind.DATASET, (3, 0), None),
        (Kind.DATASET, (), None),
    ],
)
def test_image_shape(kind, shape, image):
    assert image_shape(variable(np.zeros(shape), kind)) == image


@pytest.mark.parametrize(
    ("extension", "dtype", "shape"),
    [
        ("tif", "u2", (5,)),
        ("tif", "u2", (0, 4, 5)),
        ("tif", "f2", (4, 5)),
        ("ij.tif", "u1", (2**16, 2**16)),
        ("btf", "c8", (4, 5)),
        ("btf", "u1", (2, 2**32)),
        ("edf", "u2", (2, 4, 5)),
        ("edf", "g", (4, 5)),
        ("txt", "V3", (5,)),
        ("txt", [("a", "i4"), ("b", "V3")], (5,)),
        ("f32.npy", "c8", (5,)),
        ("f32.txt", "S3", (5,)),
    ],
)
def test_formats_refuse_what_they_cannot_hold(extension, dtype, shape):
    assert not choose(variable(Counting(dtype, shape)), f".{extension}")


def test_a_listing_never_asks_for_the_width_of_variable_text():
    class VariableText(MemoryArray):
        dtype = property(lambda self: pytest.fail("the values were read"))

    array = VariableText(sample("S3", (4, 5)))
    array.spec = array.spec._replace(has_variable_text=True)
    given = variable(array)
    assert auto_ending(given) == ".txt"
    choices = {name: choose(given, f".{name}") for name in FORMATS}
    accepted = {name: each.format.is_arithmetic(given) for name, each in choices.items() if each}
    assert accepted == {"npy": True, "raw": True, "shape.txt": True, "unf": True, "txt": False}


@pytest.mark.parametrize("extension", [name for name in FORMATS if name.startswith("f32.")])
@pytest.mark.parametrize("dtype", ["?", ">i8", "f2", "g"])
def test_f32_is_the_plain_format_of_the_cast(extension, dtype):
    values = sample(dtype, (4, 5))
    assert encoded(extension, values) == encoded(extension[4:], values.astype("f4"))


def test_f32_overflows_to_infinity():
    assert encoded("f32.txt", 1e300) == b"+inf\n"


@pytest.mark.parametrize(
    "extension", [name for name in FORMATS if not name.endswith(("edf", "cbf"))]
)
@pytest.mark.parametrize("shape", [(2**20, 1024, 512), (2**37, 2, 2)])
def test_a_terabyte_is_lazy(extension, shape):
    array = Counting(">u2", shape)
    built = content(extension, array, Kind.KEY)
    size = built.nbytes
    assert array.bytes_read == 0
    for offset in (0, size // 2, max(0, size - 100)):
        assert len(built.read_bytes(offset, 100)) == min(100, size - offset)
    assert array.bytes_read < 1000


@seeded(300)
@given(
    st.sampled_from(DTYPES),
    st.lists(st.sampled_from([3, 2, 1, 7, 0]), max_size=4).map(tuple),
    st.sampled_from(Kind),
    st.lists(st.floats(0, 1), min_size=1, max_size=4),
)
def test_any_range_is_that_part_of_the_whole(dtype, shape, kind, cuts):
    if kind is not Kind.DATASET and not shape:
        shape = (1,)
    given = variable(sample(dtype, shape), kind, 7)
    assert choose(given, auto_ending(given))
    for ending in ARRAY_ENDINGS:
        if choice := choose(given, ending):
            each, shown = choice
            whole = each.build(shown).read_bytes()
            edges = [0, *sorted(int(cut * len(whole)) for cut in cuts), len(whole)]
            for start, stop in pairwise(edges):
                out = bytearray(b"\xa5" * (stop - start))
                if out:
                    each.build(shown).read_into(start, memoryview(out))
                assert out == whole[start:stop], ending
