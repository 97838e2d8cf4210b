"""The one parser of names: `STEM`, then any `@STEP`s, then any ending."""

from functools import lru_cache
from typing import NamedTuple

from vfs.formats.registry import ENDINGS as FILE_ENDINGS
from vfs.steps.registry import MAX_STEPS

FRAMES = ".frames"
ENDINGS = frozenset({"", FRAMES, *FILE_ENDINGS})

MOST_DOTS = max(ending.count(".") for ending in ENDINGS)


class Reading(NamedTuple):
    """One thing that a name can mean."""

    stem: str
    steps: str = ""  # with the `@` before each
    ending: str = ""


@lru_cache(maxsize=256)
def parse(name: str) -> tuple[Reading, ...]:
    """Return every reading of a name, with the longest stem first.

    A real name may hold dots and `@`, so `a.shape.txt` is the text of `a.shape` before it is the
    shape of `a`.
    """
    readings = [Reading(name)]
    stem = name
    for _ in range(MOST_DOTS):
        stem = stem.rpartition(".")[0]
        if stem and name[len(stem) :] in ENDINGS:
            readings.append(Reading(stem, "", name[len(stem) :]))
    # Steps hold no ending, so they are followed by the longest one.
    with_steps, _, ending = readings[-1]
    marks = [at for at, character in enumerate(with_steps) if character == "@"]
    # The first mark is always tried, so that a chain that is too long is refused as such.
    for at in sorted({*marks[-MAX_STEPS:], *marks[:1]}, reverse=True):
        stem = with_steps[:at]
        readings.append(Reading(stem, with_steps[len(stem) :], ending))
    return tuple(readings)
