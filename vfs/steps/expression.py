"""The one language of formulas and conditions, as in --where and --place.

Python's parser only gives the syntax tree. Nothing is compiled or run: the few kinds of node that
a formula may hold are interpreted here, on numpy arrays, which broadcast against each other.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import UsageError, counted
from vfs.base.spelling import did_you_mean
from vfs.steps.quoting import QUOTED

MAX_CHARACTERS = 4000
MAX_DEPTH = 100


def _power(base: Any, exponent: Any) -> Any:
    """Return a power. Unlike numpy's, NaN to the power of 0 and 1 to that of NaN stay missing."""
    is_known = _all_of([_is_not_nan(base), _is_not_nan(exponent)])
    power = np.power(base, exponent)
    return power if is_known is np.True_ else np.where(is_known, power, np.nan)


_ARITHMETIC: dict[type[ast.operator], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: _power,
}
_COMPARISONS = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
# Each function of numbers, with the names of its arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "abs": (np.abs, ("X",)),
    "sqrt": (np.sqrt, ("X",)),
    "log": (np.log, ("X",)),
    "log10": (np.log10, ("X",)),
    "exp": (np.exp, ("X",)),
    "floor": (np.floor, ("X",)),
    "round": (np.rint, ("X",)),
    "clip": (np.clip, ("X", "LOW", "HIGH")),
    "minimum": (np.minimum, ("A", "B")),
    "maximum": (np.maximum, ("A", "B")),
    "where": (np.where, ("CONDITION", "A", "B")),
}
_ALLOWED = f"use comparisons, arithmetic, and, or, not, or the functions {' '.join(_FUNCTIONS)}"
_QUOTED = re.compile(QUOTED.pattern.encode(), re.DOTALL)  # Python counts columns in bytes
# What other languages have, or Python would read in a way that nobody means here.
_STRAY = re.compile(rb"&|\||!(?!=)|~|\^|(?<![=!<>])=(?!=)|[#`\"'@\\\0]|\xe2\x80[\x98\x99\x9c\x9d]")
_REMEDIES = {
    "&": "write and",
    "|": "write or",
    **dict.fromkeys("!~", "write not"),
    "^": "write ** for a power",
    "=": "write ==, <= or >=",
    "@": "put a name with steps in backquotes",
    **dict.fromkeys("`\"'", "the quote isn't closed"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "type a straight quote"),
}


class Name(NamedTuple):
    """A name as it stands in a formula, without its backquotes."""

    text: str
    at: int  # in bytes
    is_compared: bool  # false for the argument of has(), whose values aren't needed


class Values(NamedTuple):
    """Numbers or text, and a mask that is true where they are known."""

    values: Any  # an array; a constant stays Python's, to take the precision of what it meets
    known: Any = np.True_


class Formula:
    """A parsed formula. A mistake in it is a `UsageError` that points at the place.

    `label` starts each error message: it is the option or the alias that the text came from.
    `NAME[1]` takes one position of the last axis.
    """

    takes_indices = True
    takes_shifts = False

    def __init__(self, text: str, label: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"{label}: past the limit of {MAX_CHARACTERS} characters")
        self.label = label
        self.text = re.sub(r"[\n\r\N{NO-BREAK SPACE}]", " ", text).strip()
        self._bytes = self.text.encode(errors="surrogateescape")
        self._tree = self._parse()
        # Each call of shift() counts as a name. This has the text that it shifts, and by how much.
        self.shifts: dict[str, tuple[str, int]] = {}
        self.names = list(self._names_in(self._tree, 0))
        operators = ast.operator | ast.unaryop | ast.boolop | ast.cmpop | ast.Call
        self.operations = max(1, sum(isinstance(node, operators) for node in ast.walk(self._tree)))

    @property
    def is_sum(self) -> bool:
        """Whether it only adds and subtracts names. A number may change units, as 273.15 does."""
        plain = ast.Name | ast.Load | ast.BinOp | ast.UnaryOp
        return all(
            isinstance(n, plain | ast.Add | ast.Sub | ast.USub) for n in ast.walk(self._tree)
        )

    def fault(self, at: int, cause: str) -> UsageError:
        """Return the error for a mistake at this byte of the text."""
        column = len(self._bytes[:at].decode(errors="replace"))
        shown = self.text if len(self.text) <= 100 else f"{self.text[:100]}..."
        place = f"column {column + 1} ({self.text[column : column + 20]})"
        return UsageError(
            f"{self.label} {shown}: at {place if self.text[column:] else 'the end'}: {cause}"
        )

    def evaluate(
        self,
        values: Mapping[str, Values],
        present: Mapping[str, NDArray[np.bool_]] | None = None,
        single: Collection[str] = (),
    ) -> Values:
        """Work the formula out from the `values` of its names.

        `present` answers has(); without it, a name is present where its values are known.
        Arithmetic on the names in `single`, which are float32 images, stays in float32.
        """
        if present is None:
            present = {name: each.known for name, each in values.items()}
        with np.errstate(all="ignore"):
            return _Evaluation(self, values, present, single).number(self._tree)

    def name_of(self, node: ast.expr) -> str:
        return self._text_of(node).strip("`").strip()

    def _text_of(self, node: ast.expr) -> str:
        return self._bytes[node.col_offset : node.end_col_offset].decode(errors="surrogateescape")

    def _parse(self) -> ast.expr:
        stray = _STRAY.search(_QUOTED.sub(lambda quoted: b"_" * len(quoted[0]), self._bytes))
        if stray:
            raise self.fault(stray.start(), _REMEDIES.get(stray[0].decode(), _ALLOWED))
        source = _QUOTED.sub(lambda m: b"_" * len(m[0]) if m[0][:1] == b"`" else m[0], self._bytes)
        try:
            text = source.decode()
            return ast.parse(text, mode="eval").body
        except SyntaxError as error:
            at = len(text[: error.offset - 1].encode()) if error.offset else len(source)
            raise self.fault(at, f"{error.msg.partition('.')[0]}; {_ALLOWED}") from None
        except UnicodeDecodeError as error:
            raise self.fault(error.start, "this is not UTF-8") from None
        except (RecursionError, MemoryError):
            raise self.fault(0, f"it is nested past the limit of {MAX_DEPTH}") from None

    def _names_in(self, node: ast.expr, depth: int) -> Iterator[Name]:
        """Yield the names below a node, and refuse whatever isn't part of the language."""
        if depth > MAX_DEPTH:
            raise self.fault(node.col_offset, f"it is nested past the limit of {MAX_DEPTH}")
        parts: list[ast.expr] = []
        match node:
            case ast.Name():
                yield Name(self.name_of(node), node.col_offset, True)
            case ast.Call(ast.Name("has"), [ast.Name() as name], []):
                yield Name(self.name_of(name), name.col_offset, False)
            case ast.Call(ast.Name("shift")) if self.takes_shifts:
                self.shifts[self.name_of(node)] = self._shift(node, depth)
                yield Name(self.name_of(node), node.col_offset, True)
            case ast.Constant(str() | float()):
                pass
            case ast.Constant(int(number)):
                if number >= 2**64:
                    raise self.fault(node.col_offset, "write a number this large as 1e20")
            case ast.UnaryOp(_, part):
                parts = [part]
            case ast.Subscript() if not self.takes_indices:
                raise self.fault(node.col_offset, "write an index as `NAME@3`, in backquotes")
            case ast.Subscript(ast.Name() as name, ast.Constant(int())):
                parts = [name]
            case ast.BoolOp(_, operands):
                parts = operands
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                parts = [left, right]
            case ast.Compare(left, tests, others) if {*map(type, tests)} <= {*_COMPARISONS}:
                parts = [left, *others]
            case ast.Call(ast.Name("has")):
                raise self.fault(node.col_offset, "write has(NAME) or has(`NAME`)")
            case ast.Call(ast.Name(function), arguments, keywords) if function in _FUNCTIONS:
                expected = _FUNCTIONS[function][1]
                if keywords or len(arguments) != len(expected):
                    raise self.fault(node.col_offset, f"write {function}({', '.join(expected)})")
                parts = arguments
            case ast.Call(ast.Name("mean" | "std" | "sum" as statistic)):
                raise self.fault(node.col_offset, f"write `NAME@{statistic}`, in backquotes")
            case ast.Call(ast.Name(function)):
                known = [*_FUNCTIONS, "has", *(["shift"] if self.takes_shifts else [])]
                hint = did_you_mean(function, known) or f"; {_ALLOWED}"
                raise self.fault(node.col_offset, f"no function {function}{hint}")
            case ast.Subscript():
                raise self.fault(node.col_offset, "write an index as NAME[0], counting from 0")
            case ast.Attribute():
                raise self.fault(node.col_offset, "put a name with dots or slashes in backquotes")
            case _:
                raise self.fault(node.col_offset, _ALLOWED)
        for part in parts:
            yield from self._names_in(part, depth + 1)

    def _shift(self, call: ast.Call, depth: int) -> tuple[str, int]:
        match call:
            case ast.Call(_, [shifted, ast.Constant(int(entries))], []):
                pass
            case ast.Call(_, [shifted, ast.UnaryOp(ast.USub(), ast.Constant(int(entries)))], []):
                entries = -entries
            case _:
                raise self.fault(call.col_offset, "write shift(X, N), with a whole number as N")
        if abs(entries) >= 2**62:
            raise self.fault(call.col_offset, "no train has so many entries")
        list(self._names_in(shifted, depth + 1))  # so that a mistake is pointed at in this text
        return self._text_of(shifted), entries


class VariableFormula(Formula):
    """A formula whose names are keys or datasets. They take steps in backquotes, and shift()."""

    takes_indices = False
    takes_shifts = True


class Condition(VariableFormula):
    """A formula that is true or false of each train or entry, as in --where and `@where`."""

    def __init__(self, text: str, label: str = "--where") -> None:
        super().__init__(text, label)

    def holds(
        self,
        values: Mapping[str, Values],
        present: Mapping[str, NDArray[np.bool_]],
        single: Collection[str] = (),
    ) -> NDArray[np.bool_]:
        """Return where the condition is true, given what `evaluate` takes.

        A value that is lacking or NaN rules its train out, unless the condition asks has() of it.
        """
        number, known = self.evaluate(values, present, single)
        needed = [
            each.known & _is_not_nan(each.values)
            for name, each in values.items()
            if name not in present
        ]
        is_true = np.not_equal(number, 0) & known & _is_not_nan(number)
        return np.asarray(reduce(np.logical_and, needed, is_true))


class _Evaluation(NamedTuple):
    """Works out the nodes of a formula. A truth that isn't known is neither true nor false."""

    formula: Formula
    values: Mapping[str, Values]
    present: Mapping[str, NDArray[np.bool_]]
    single: Collection[str]

    def truth(self, node: ast.expr) -> Values:
        number, known = self.number(node)
        return Values(np.not_equal(number, 0), known & _is_not_nan(number))

    def number(self, node: ast.expr) -> Values:
        value, known = self._value(node)
        if _is_text(value):
            raise self.formula.fault(node.col_offset, "this is text; compare it with other text")
        return Values(value, known)

    def _value(self, node: ast.expr) -> Values:
        match node:
            case ast.Name() | ast.Call(ast.Name("shift")):
                return self.values[self.formula.name_of(node)]
            case ast.Constant(str(text)):
                return Values(np.array(text.encode(errors="replace")))
            case ast.Constant(value):
                return Values(value)
            case ast.Call(ast.Name("has"), [name]):
                return Values(self.present[self.formula.name_of(name)])
            case ast.Call(ast.Name("where"), [condition, first, second]):
                return _chosen(self.truth(condition), *self._operands(node, [first, second]))
            case ast.Call(ast.Name(function), arguments):
                return _computed(_FUNCTIONS[function][0], *self._operands(node, arguments))
            case ast.Subscript(name, ast.Constant(int(index))):
                return self._element(name, index)
            case ast.UnaryOp(ast.Not(), part):
                truth, known = self.truth(part)
                return Values(~truth, known)
            case ast.UnaryOp(sign, part):
                is_minus = isinstance(sign, ast.USub)
                return _computed(
                    np.negative if is_minus else np.positive, *self._operands(node, [part])
                )
            case ast.BinOp(left, operator, right):
                operands = self._operands(node, [left, right])
                operation = _ARITHMETIC[type(operator)]
                if isinstance(operation, np.ufunc) and self._can_hold_result(*operands):
                    operation = partial(operation, out=operands[0].values)
                return _computed(operation, *operands)
            case ast.BoolOp(operator, operands):
                return _joined(isinstance(operator, ast.Or), list(map(self.truth, operands)))
        assert isinstance(node, ast.Compare)
        truths = list(self._comparisons(node))
        return truths[0] if len(truths) == 1 else _joined(False, truths)

    def _operands(self, node: ast.expr, parts: list[ast.expr]) -> list[Values]:
        """Work out the parts of a node, as float32 if it has such an image anywhere in it."""
        operands = list(map(self.number, parts))
        span = range(node.col_offset, node.end_col_offset or 0)
        if any(name in self.single and at in span for name, at, _ in self.formula.names):
            operands = [Values(np.asarray(value, "f4"), known) for value, known in operands]
        return operands

    def _can_hold_result(self, first: Values, second: Values) -> bool:
        """Return whether the first is a temporary image that the result may overwrite."""
        ours, theirs = first.values, second.values
        return (
            all(isinstance(each, np.ndarray) and each.dtype == "f4" for each in (ours, theirs))
            and ours.ndim > 1
            and ours.shape == np.broadcast_shapes(ours.shape, theirs.shape)
            and not any(np.may_share_memory(ours, each.values) for each in self.values.values())
        )

    def _element(self, name: ast.expr, index: int) -> Values:
        values, known = self._value(name)
        values = np.atleast_1d(values)
        if index >= values.shape[-1]:
            cause = f"it has {counted(values.shape[-1], 'value')}, and indices count from 0"
            raise self.formula.fault(name.col_offset, cause)
        return Values(values[..., index], np.broadcast_to(known, values.shape)[..., index])

    def _comparisons(self, node: ast.Compare) -> Iterator[Values]:
        left = self._value(node.left)
        for test, other in zip(node.ops, node.comparators, strict=True):
            right = self._value(other)
            known = _all_of(
                [left.known, right.known, *map(_is_not_nan, (left.values, right.values))]
            )
            if _is_text(left.values) == _is_text(right.values):
                yield Values(_COMPARISONS[type(test)](left.values, right.values), known)
            elif known.any():
                cause = 'text is compared with a number; write text as "ON", and a number bare'
                raise self.formula.fault(other.col_offset, cause)
            else:
                yield Values(known, known)
            left = right


def _is_not_nan(value: Any) -> Any:
    is_number = np.equal(value, value)
    return np.True_ if is_number.all() else is_number


def _all_of(masks: Iterable[Any]) -> Any:
    """Return where all masks are true. Most are plain `True`, which costs no pass over an image."""
    arrays = [mask for mask in masks if mask is not np.True_]
    return reduce(np.logical_and, arrays) if arrays else np.True_


def _is_text(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "S"


def _computed(operation: Callable[..., Any], *operands: Values) -> Values:
    known = _all_of(operand.known for operand in operands)
    are_constant = all(isinstance(value, int | float) for value, _ in operands)
    # A long double holds every 64-bit integer, and doesn't wrap around.
    numbers = [
        np.longdouble(value) if are_constant or _is_whole(value) else value for value, _ in operands
    ]
    result = operation(*numbers)
    if are_constant:
        result = int(result) if result % 1 == 0 and abs(result) < 2**63 else float(result)
    return Values(result, known)


def _chosen(condition: Values, first: Values, second: Values) -> Values:
    """Work out where(). Only the operand that is chosen has to be known."""
    # numpy would wrap a negative constant around into the unsigned type of the other operand.
    choices = (np.longdouble(v) if _is_whole(v) else v for v in (first.values, second.values))
    values = np.where(condition.values, *(float(v) if type(v) is int else v for v in choices))
    return Values(values, condition.known & np.where(condition.values, first.known, second.known))


def _is_whole(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biu"


def _joined(decisive: bool, truths: list[Values]) -> Values:
    """Work out `or`, which any true operand decides, or `and`, which any false one does."""
    decided = reduce(np.logical_or, [known & (truth == decisive) for truth, known in truths])
    known = reduce(np.logical_and, [known for _, known in truths])
    return Values(decided == decisive, decided | known)
