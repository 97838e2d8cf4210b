"""Why a path isn't in the tree, or which path was probably meant."""

import contextlib
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from vfs.base.errors import some_of
from vfs.base.spelling import closest, did_you_mean
from vfs.tree.names import ENDINGS, MOST_DOTS, parse
from vfs.tree.nodes import Directory, File, Node

_MAX_NAMES = 5000
_MAX_PARTS_OF_KEY = 5
_ENDING_AFTER_STEPS = re.compile(r"(.*@[^@]*?)(\.[A-Za-z][^@]{0,40})", re.DOTALL)


def path_hint(resolve: Callable[[str], Node], path: str) -> str:
    """Return a hint to end an error with: the reason, a path that opens, or a listed name."""

    def find(parts: list[str]) -> Node | None:
        with contextlib.suppress(OSError):
            return resolve("/".join(parts))
        return None

    def names_in(parts: list[str]) -> list[str]:
        found = find(parts)
        return list(found.names()[:_MAX_NAMES]) if isinstance(found, Directory) else []

    def likeness(parts: list[str]) -> float:
        meant = ".".join(parts[len(above) :]).replace(".value", "")
        return SequenceMatcher(a=meant, b=".".join(rest).replace(".value", "")[:300]).ratio()

    parts = [part for part in path.split("/") if part]
    known = next((at for at in range(len(parts)) if not find(parts[: at + 1])), None)
    if known is None:
        return ""
    above, rest = parts[:known], parts[known:]
    directory = find(above)
    if isinstance(directory, Directory) and (reason := _reason(directory, rest[0])):
        return f"; {reason}"
    names = names_in(above)
    guesses = [[*above, *mended] for mended in _mended(rest, names)]
    if above:
        # The key may be in another channel of the same device.
        device = above[-1].partition(":")[0]
        channels = [name for name in names_in(above[:-1]) if name.partition(":")[0] == device]
        guesses += [[*above[:-1], name, *rest] for name in channels]
    best = next(filter(find, sorted(guesses, key=likeness, reverse=True)), None)
    if best is None:
        return did_you_mean(rest[0], names)
    shown = best[known:] if best[:known] == above else best  # from where they part
    return f"; did you mean {'/'.join(shown)}?"


def target_hint(resolve: Callable[[str], Node], path: str) -> str:
    """Return a hint for an alias's path, which has no ending, or else say what is there."""
    hint = path_hint(resolve, path)
    if hint or parse(path)[-1].ending:
        return hint or "; leave out the ending, or give it to the alias's name"
    parts = path.split("/")
    for known in reversed(range(len(parts))):
        parent = "/".join(parts[:known])
        with contextlib.suppress(OSError):
            if isinstance(found := resolve(parent), Directory):
                stems = [*dict.fromkeys(parse(n)[-1].stem for n in found.names()[:_MAX_NAMES])]
                there = f"; {parent or 'the top'} has {some_of(stems) or 'nothing'}"
                return did_you_mean(parts[known], stems) or there
    return ""


def _reason(directory: Directory, name: str) -> str:
    """Return the directory's reason, or the mistake in a name that it can't even parse."""
    if name.startswith("@"):
        return "put the steps right after a name, with no slash"
    with contextlib.suppress(OSError):
        match = _ENDING_AFTER_STEPS.fullmatch(name)
        if match and not parse(name)[-1].ending and directory.lookup(f"{match[1]}.npy"):
            return f"no such ending as {match[2]}{did_you_mean(match[2], ENDINGS)}"
        before_steps = name.partition("@")[0]
        if before_steps != name and isinstance(directory.lookup(before_steps), File):
            return f"{before_steps} is a file; put the steps before its ending"
        return directory.why_not(name)
    return ""


def _mended(rest: list[str], names: list[str]) -> Iterator[list[str]]:
    """Yield the path with a listed name at its start. It may have slashes for a key's dots."""
    for count in range(1, min(len(rest), _MAX_PARTS_OF_KEY) + 1):
        typed = ".".join(rest[:count])
        name = typed.partition("@")[0]
        stems = {name.rsplit(".", dots)[0] for dots in range(MOST_DOTS + 1)}
        for stem in sorted(stems):
            for listed in closest(stem, names):
                for start in (listed, listed.rpartition(".")[0]):  # it may have its own ending
                    yield [start + typed[len(stem) :], *rest[count:]]
