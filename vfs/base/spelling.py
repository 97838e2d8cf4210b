"""Suggestions for a name that was mistyped."""

import difflib
from collections.abc import Iterable
from itertools import islice

_MAX_NAMES_COMPARED = 5000


def closest(name: str, known: Iterable[str]) -> list[str]:
    """Return up to three names that `name` may misspell or abbreviate, the likeliest first."""
    typed = name.lstrip("-").lower()[:300]
    # The dashes would make any two flags look alike; a control key may go without its `.value`.
    plain = {
        spelling.lstrip("-").lower(): each
        for each in islice(known, _MAX_NAMES_COMPARED)
        for spelling in (each.removesuffix(".value"), each)
    }
    slips = difflib.get_close_matches(typed, plain, n=3, cutoff=0.6 if len(typed) < 4 else 0.7)
    longer = sorted((each for each in plain if len(typed) > 2 and typed in each), key=len)
    return list(dict.fromkeys(plain[each] for each in slips + longer))[:3]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a hint to end an error message with, or "" if no name is close."""
    close = closest(name, known)
    return f"; did you mean {' or '.join(close)}?" if close else ""
