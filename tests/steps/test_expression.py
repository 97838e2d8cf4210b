"""Formulas on numbers and on arrays, against numpy."""

import numpy as np
import pytest

from vfs.base.errors import UsageError
from vfs.steps.expression import Formula, Values
from vfs.steps.quoting import split_formulas

X = np.array([0.25, 1.5, 2.5, 9.0])
NAMES = {"x": Values(X), "n": Values(7), "offset": Values(np.array([3, 40, 500])), "a-b": Values(2)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(n - 1) // 4 * `a-b`", 2),
        ("offset[1] * n - offset[0]", 277),
        ("n[0]", 7),
        ("log10(x)", np.log10(X)),
        ("sqrt(x) + log(x) * exp(-x)", np.sqrt(X) + np.log(X) * np.exp(-X)),
        ("floor(x) + 10 * round(x)", np.floor(X) + 10 * np.round(X)),
        ("clip(x, 1, n)", np.clip(X, 1, 7)),
        ("minimum(x, 2) * maximum(x, 2)", 2 * X),
        ("where(x > 2, x, -n)", np.where(X > 2, X, -7)),
        ("where(n == 7, maximum(n - 9, 0), 5)", 0),
    ],
)
def test_values(text, expected):
    values, known = Formula(text, "--place").evaluate(NAMES)
    np.testing.assert_allclose(np.asarray(values, float), expected)
    assert np.all(known)


def test_where_needs_only_the_chosen_operand():
    names = {"x": Values(X), "y": Values(X, np.array([True, False, True, False]))}
    assert Formula("where(x > 2, y, 0)", "").evaluate(names).known.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("offset[3]", "it has 3 values"),
        ("offset[n]", "write an index as NAME[0]"),
        ("clip(x, 1)", "write clip(X, LOW, HIGH)"),
        ("sqr(x)", "did you mean sqrt"),
        ("n, n", "use comparisons"),
    ],
)
def test_a_mistake_is_pointed_at(text, said):
    with pytest.raises(UsageError, match=r"^--place .*: at column 1") as raised:
        Formula(text, "--place").evaluate(NAMES)
    assert said in str(raised.value)


def test_lists_are_cut_outside_brackets_and_quotes():
    assert split_formulas("0,maximum(a,b[0]),`c,d`") == ["0", "maximum(a,b[0])", "`c,d`"]
