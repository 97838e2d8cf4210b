"""The vectorised number renderers, against Python's own formatting and parsing."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.samples import INTEGERS, edge_values, encoded, seeded
from vfs.formats.text.cells import closed_up
from vfs.formats.text.shortest import shortest, shortest_rows

SPELLING = (b"inf", b"-inf", b"nan", b"nan")


def hard_floats(dtype):
    """Powers of two and ten and their neighbours, exact ties, round numbers and random bits."""
    rng = np.random.default_rng(2)
    with np.errstate(over="ignore"):
        values = np.concatenate(
            [
                2.0 ** np.arange(-1074, 1024),
                [float(f"{m}e{e}") for e in range(-324, 309) for m in (1, 5, 7.038531)],
                rng.integers(0, 2**53, 2000) * 2.0 ** rng.integers(-60, 30, 2000),
                rng.integers(0, 2**12, 2000) * 2.0 ** rng.integers(-30, 70, 2000),
            ]
        ).astype(dtype)
        around = [np.nextafter(values, towards) for towards in (0, np.inf)]
    values = np.unique(np.concatenate([values, *around, edge_values(dtype)]))
    return values[np.isfinite(values)]


def assert_like_printf(values):
    decimals = {2: 4, 4: 8, 8: 16}[values.itemsize]
    wanted = [Decimal(f"{value:.{decimals}e}").as_tuple() for value in values.tolist()]
    assert [Decimal(word).as_tuple() for word in encoded("txt", values).decode().split()] == wanted


def shortest_texts(values):
    return [closed_up(row).decode() for row in shortest_rows(values, SPELLING)]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_padded_floats_have_the_digits_of_printf(dtype):
    assert_like_printf(hard_floats(dtype))


def assert_same_digits(texts, wanted):
    """The layout may differ, as between 1e-05 and 0.00001."""
    digits = [[Decimal(text).normalize().as_tuple() for text in each] for each in (texts, wanted)]
    assert digits[0] == digits[1]


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_shortest_doubles_have_the_digits_of_pythons_repr(dtype):
    values = np.concatenate([hard_floats("f8"), edge_values("f8", 0)]).astype(dtype)
    assert_same_digits(shortest_texts(values), map(repr, values.tolist()))
    assert_same_digits(shortest_texts(values[::-3]), map(repr, values[::-3].tolist()))


@pytest.mark.parametrize("dtype", ["f4", "f8", np.longdouble])
def test_the_layout_of_shortest_floats(dtype):
    texts = ["0.1", "-2.0", "-0.0", "1500.25", "0.0001", "1.5e+30", "1.5e-30", "-inf", "nan"]
    assert shortest_texts(np.array(texts).astype(dtype)) == texts


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_shortest_narrow_floats_are_numpys_and_read_back(dtype):
    values = hard_floats(dtype)
    texts = shortest_texts(values)
    assert_same_digits(texts, [shortest(value, SPELLING).decode() for value in values])
    np.testing.assert_array_equal(np.array(list(map(float, texts))).astype(dtype), values)
    unlike_numpy = {
        text for text, x in zip(texts, values, strict=True) if float(text) != float(str(x))
    }
    assert unlike_numpy <= {"7.0385307e-26"}


@seeded(60)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20))
def test_any_doubles(numbers):
    values = np.array(numbers * 16)
    assert_like_printf(values)
    assert_same_digits(shortest_texts(values), map(repr, values.tolist()))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_right_aligned(dtype):
    values = edge_values(dtype)
    width = max(len(str(value)) for value in values.tolist())
    for some in (values, values[abs(values.astype(float)) < 100]):
        assert encoded("txt", some).decode() == "".join(f"{n:{width}}\n" for n in some.tolist())


def test_a_signalling_nan_raises_no_warning():
    values = np.full(40, 0x7F800001, "u4").view("f4")
    with np.errstate(all="raise"):
        assert set(encoded("txt", values).split()) == {b"+nan"}
        assert set(shortest_texts(values)) == {"nan"}
