"""The path that was probably meant, where one isn't in the tree."""

import contextlib
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from vfs.base.errors import RunfsError
from vfs.base.spelling import closest, did_you_mean
from vfs.model import type_name
from vfs.steps.registry import apply_steps
from vfs.tree.files import ArrayFile
from vfs.tree.forms import GROUP_FORMS, VARIABLE_FORMS, splits, step_splits
from vfs.tree.nodes import Directory, File, Node
from vfs.tree.trains import KeyDirectory

_MAX_NAMES = 5000
_MAX_PARTS_OF_KEY = 5
_MAX_DOTS_IN_ENDING = 3
_ENDING_AFTER_STEPS = re.compile(r"\.[A-Za-z][^@]{0,40}$")


def path_hint(resolve: Callable[[str], Node], path: str) -> str:
    """A hint to end an error with: a path that opens if there is one, else a listed name."""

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
    if "@" in rest[0] and (fault := _fault_in_steps(lambda name: find([*above, name]), rest[0])):
        return f"; {fault}"
    for stem, ending in splits(rest[0]):
        form = GROUP_FORMS.get(ending)
        if form and form.holds and isinstance(find([*above, stem]), Directory):
            return f"; {ending} is for {form.holds}"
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


def _fault_in_steps(find: Callable[[str], Node | None], name: str) -> str:
    """Why a name with steps isn't there, unless the fault is in what they are applied to."""
    if name.startswith("@"):
        return "put the steps right after a name, with no slash"
    match = _ENDING_AFTER_STEPS.search(name)
    stem, ending = (name[: match.start()], match[0]) if match else (name, "")
    for base, chain in (*step_splits(stem), stem.split("@", 1)):
        node = find(f"{base}.npy")
        if node is None and isinstance(node := find(base), File):
            return f"{base} is a file; put the steps before its ending"
        if isinstance(node, Directory) and not isinstance(node, KeyDirectory):
            return f"{base} is no key or dataset; put the steps after one that is in it"
        if not isinstance(node, ArrayFile | KeyDirectory):
            continue
        variable = node.variable if isinstance(node, ArrayFile) else node.key
        if variable.steps:
            continue
        try:
            made = apply_steps(variable, chain)
        except RunfsError as error:
            return str(error)
        if ending not in VARIABLE_FORMS:
            return f"no such ending as {ending}{did_you_mean(ending, VARIABLE_FORMS)}"
        gives = f"the steps give {type_name(made.spec)} {made.spec.shape}"
        lack = f"takes no {ending}" if ending else "needs an ending"
        holds = VARIABLE_FORMS[ending].holds
        return f"{gives}, which {lack}{f' (it holds {holds})' * bool(holds)}; try .npy"
    return ""


def _mended(rest: list[str], names: list[str]) -> Iterator[list[str]]:
    """With a listed name for its start, which may have slashes for a key's dots, as in HDF5."""
    for count in range(1, min(len(rest), _MAX_PARTS_OF_KEY) + 1):
        typed = ".".join(rest[:count])
        name = typed.partition("@")[0]
        stems = {name.rsplit(".", dots)[0] for dots in range(_MAX_DOTS_IN_ENDING + 1)}
        for stem in sorted(stems):
            for listed in closest(stem, names):
                for start in (listed, listed.rpartition(".")[0]):  # it may have its own ending
                    yield [start + typed[len(stem) :], *rest[count:]]
