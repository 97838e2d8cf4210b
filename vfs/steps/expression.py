"""The language of --where: a condition on each train, worked out for all trains at once.

Python's parser only gives the syntax tree. Nothing is compiled or run: the few kinds of node that
a condition may hold are interpreted here, on numpy arrays.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import UsageError
from vfs.base.spelling import did_you_mean

MAX_CHARACTERS = 4000
MAX_DEPTH = 100

_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_COMPARISONS = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS = ("abs", "has")
_ALLOWED = "use comparisons, arithmetic, abs(), has(), and, or, not"
_QUOTED = re.compile(rb"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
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
    """A name as it stands in a condition, without its backquotes."""

    text: str
    at: int  # in bytes
    is_compared: bool  # as against the argument of has()


class Values(NamedTuple):
    """Something for each train, and where it is known."""

    values: Any  # an array; a constant stays Python's, to take the precision of what it meets
    known: Any = np.True_


class Condition:
    """One --where. A flaw in it is a UsageError that points at the place."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"--where: past the limit of {MAX_CHARACTERS} characters")
        self.text = re.sub(r"[\n\r\N{NO-BREAK SPACE}]", " ", text).strip()
        self._bytes = self.text.encode(errors="surrogateescape")
        self._tree = self._parse()
        self.names = list(self._names_in(self._tree, 0))

    def fault(self, at: int, cause: str) -> UsageError:
        column = len(self._bytes[:at].decode(errors="replace"))
        shown = self.text if len(self.text) <= 100 else f"{self.text[:100]}..."
        place = f"column {column + 1} ({self.text[column : column + 20]})"
        return UsageError(
            f"--where {shown}: at {place if self.text[column:] else 'the end'}: {cause}"
        )

    def holds(
        self, values: Mapping[str, Values], present: Mapping[str, NDArray[np.bool_]]
    ) -> NDArray[np.bool_]:
        """Given the `values` of the names that are compared, and for those in has(), `present`.

        A value that is lacking or NaN rules its train out, unless the condition asks has() of it.
        """
        with np.errstate(all="ignore"):
            truth, known = _Evaluation(self, values, present).truth(self._tree)
        needed = [
            each.known & _is_not_nan(each.values)
            for name, each in values.items()
            if name not in present
        ]
        return np.asarray(reduce(np.logical_and, needed, truth & known))

    def name_of(self, node: ast.expr) -> str:
        written = self._bytes[node.col_offset : node.end_col_offset]
        return written.decode(errors="surrogateescape").strip("`").strip()

    def _parse(self) -> ast.expr:
        # Stand-ins of the same length keep every offset true.
        bare = _QUOTED.sub(lambda match: b"_" * len(match[0]), self._bytes)
        if stray := _STRAY.search(bare):
            raise self.fault(stray.start(), _REMEDIES.get(stray[0].decode(), _ALLOWED))
        source = _QUOTED.sub(lambda m: b"_" * len(m[0]) if m[0][:1] == b"`" else m[0], self._bytes)
        try:
            return ast.parse(text := source.decode(), mode="eval").body
        except SyntaxError as error:
            at = len(text[: error.offset - 1].encode()) if error.offset else len(source)
            raise self.fault(at, f"{error.msg.partition('.')[0]}; {_ALLOWED}") from None
        except UnicodeDecodeError as error:
            raise self.fault(error.start, "this is not UTF-8") from None
        except (RecursionError, MemoryError):
            raise self.fault(0, f"it is nested past the limit of {MAX_DEPTH}") from None

    def _names_in(self, node: ast.expr, depth: int) -> Iterator[Name]:
        """Also refuses whatever isn't part of the language."""
        if depth > MAX_DEPTH:
            raise self.fault(node.col_offset, f"it is nested past the limit of {MAX_DEPTH}")
        parts: list[ast.expr] = []
        match node:
            case ast.Name():
                yield Name(self.name_of(node), node.col_offset, True)
            case ast.Call(ast.Name("has"), [ast.Name() as name], []):
                yield Name(self.name_of(name), name.col_offset, False)
            case ast.Constant(str() | float()):
                pass
            case ast.Constant(int(number)):
                if number >= 2**64:
                    raise self.fault(node.col_offset, "write a number this large as 1e20")
            case ast.Call(ast.Name("abs"), [part], []) | ast.UnaryOp(_, part):
                parts = [part]
            case ast.BoolOp(_, operands):
                parts = operands
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                parts = [left, right]
            case ast.Compare(left, tests, others) if {*map(type, tests)} <= {*_COMPARISONS}:
                parts = [left, *others]
            case ast.Call(ast.Name(function)) if function in _FUNCTIONS:
                raise self.fault(node.col_offset, f"write {function}(NAME) or {function}(`NAME`)")
            case ast.Call(ast.Name(function)):
                hint = did_you_mean(function, _FUNCTIONS) or f"; {_ALLOWED}"
                raise self.fault(node.col_offset, f"no function {function}{hint}")
            case ast.Attribute() | ast.Subscript():
                cause = "write a key as `SOURCE/KEY`, and an index as `NAME@3`, in backquotes"
                raise self.fault(node.col_offset, cause)
            case _:
                raise self.fault(node.col_offset, _ALLOWED)
        for part in parts:
            yield from self._names_in(part, depth + 1)


class _Evaluation(NamedTuple):
    """Works out the nodes of a condition. A truth that isn't known is neither true nor false."""

    condition: Condition
    values: Mapping[str, Values]
    present: Mapping[str, NDArray[np.bool_]]

    def truth(self, node: ast.expr) -> Values:
        number, known = self._number(node)
        return Values(np.not_equal(number, 0), known & _is_not_nan(number))

    def _number(self, node: ast.expr) -> Values:
        value, known = self._value(node)
        if _is_text(value):
            raise self.condition.fault(node.col_offset, "this is text; compare it with other text")
        return Values(value, known)

    def _value(self, node: ast.expr) -> Values:
        match node:
            case ast.Name():
                return self.values[self.condition.name_of(node)]
            case ast.Constant(str(text)):
                return Values(np.array(text.encode(errors="replace")))
            case ast.Constant(value):
                return Values(value)
            case ast.Call(ast.Name("has"), [name]):
                return Values(self.present[self.condition.name_of(name)])
            case ast.Call(_, [part]):
                return _computed(np.abs, self._number(part))
            case ast.UnaryOp(ast.Not(), part):
                truth, known = self.truth(part)
                return Values(~truth, known)
            case ast.UnaryOp(sign, part):
                is_minus = isinstance(sign, ast.USub)
                return _computed(np.negative if is_minus else np.positive, self._number(part))
            case ast.BinOp(left, operator, right):
                operation = _ARITHMETIC[type(operator)]
                return _computed(operation, self._number(left), self._number(right))
            case ast.BoolOp(operator, operands):
                return _joined(isinstance(operator, ast.Or), list(map(self.truth, operands)))
        assert isinstance(node, ast.Compare)
        return _joined(False, list(self._comparisons(node)))

    def _comparisons(self, node: ast.Compare) -> Iterator[Values]:
        left = self._value(node.left)
        for test, other in zip(node.ops, node.comparators, strict=True):
            right = self._value(other)
            known = left.known & right.known & _is_not_nan(left.values) & _is_not_nan(right.values)
            if _is_text(left.values) == _is_text(right.values):
                yield Values(_COMPARISONS[type(test)](left.values, right.values), known)
            elif known.any():
                cause = 'text is compared with a number; write text as "ON", and a number bare'
                raise self.condition.fault(other.col_offset, cause)
            else:
                yield Values(known, known)
            left = right


def _is_not_nan(value: Any) -> Any:
    return np.equal(value, value)


def _is_text(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "S"


def _computed(operation: np.ufunc, *operands: Values) -> Values:
    known = reduce(np.logical_and, [operand.known for operand in operands])
    are_constant = all(isinstance(value, int | float) for value, _ in operands)
    # A long double holds every 64-bit integer, and doesn't wrap around.
    numbers = [
        np.longdouble(value) if are_constant or _is_whole(value) else value for value, _ in operands
    ]
    result = operation(*numbers)
    if are_constant:
        result = int(result) if result % 1 == 0 and abs(result) < 2**63 else float(result)
    return Values(result, known)


def _is_whole(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biu"


def _joined(decisive: bool, truths: list[Values]) -> Values:
    """`or` is decided by any operand that is true, and `and` by any that is false."""
    decided = reduce(np.logical_or, [known & (truth == decisive) for truth, known in truths])
    known = reduce(np.logical_and, [known for _, known in truths])
    return Values(decided == decisive, decided | known)
