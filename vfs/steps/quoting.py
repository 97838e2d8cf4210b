"""Cutting formulas and chains of steps apart, but never inside a quoted name or text."""

import re
from itertools import pairwise

QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)


def without_quoted(text: str) -> str:
    """Replace what is quoted by stand-ins of the same length, which keep every position true."""
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


def split_steps(chain: str) -> list[str]:
    """Cut a chain of steps at each `@` that stands outside quotes."""
    return _cut(chain, [at for at, each in enumerate(without_quoted(chain)) if each == "@"])


def split_formulas(text: str) -> list[str]:
    """Cut a list of formulas at the commas that stand outside brackets and quotes."""
    commas, depth = [], 0
    for at, character in enumerate(without_quoted(text)):
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        elif character == "," and depth == 0:
            commas.append(at)
    return _cut(text, commas)


def _cut(text: str, separators: list[int]) -> list[str]:
    return [text[before + 1 : after] for before, after in pairwise([-1, *separators, len(text)])]
