"""What directories list. Every path opens under any view."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vfs.base.errors import UsageError
from vfs.base.options import LISTS, Options
from vfs.base.spelling import did_you_mean
from vfs.formats.registry import ARRAY_ENDINGS, auto_ending, choose
from vfs.model.variable import Variable
from vfs.steps.derivation import Scope, empty_scope
from vfs.storage.input_file import Origin
from vfs.tree.browse import KINDS
from vfs.tree.nodes import Directory, Layer, Node

FORMAT_WORDS = ("auto", *(ending[1:] for ending in ARRAY_ENDINGS))


class View(NamedTuple):
    """A choice of the words of `--format` and `--list`, and the aliases in force."""

    formats: tuple[str, ...]
    lists: tuple[str, ...]
    aliases: Scope = empty_scope
    # Makes with/, given the origin of its parent. The aliases of any run may name what it holds.
    other_inputs: "Callable[[Origin, View], Directory] | None" = None

    @classmethod
    def of(cls, options: Options) -> "View":
        for word in options.format:
            if word not in FORMAT_WORDS:
                plain = ", ".join(each for each in FORMAT_WORDS if not each.startswith("f32."))
                hint = did_you_mean(word, FORMAT_WORDS) or f"; choose from {plain}, or f32.EXT"
                if word in ("csv", "tsv", "json"):
                    hint = " for trains; --list whole lists the tables and the JSON files"
                raise UsageError(f"--format {word}: no such format{hint}")
        return cls(options.format, options.list)

    def with_words(self, words: Iterable[str]) -> "View | None":
        """Return another view. Words of one option replace this view's choice for that one only."""
        words = list(dict.fromkeys(words))
        formats = tuple(word for word in words if word in FORMAT_WORDS)
        lists = tuple(word for word in words if word in LISTS)
        if len(formats) + len(lists) < len(words):
            return None
        return self._replace(formats=formats or self.formats, lists=lists or self.lists)

    def shows(self, word: str) -> bool:
        """Return whether it lists what goes with a word of `--list`, or with one of those below."""
        if word == "cbf":
            return "cbf" in self.formats
        if word == "other formats":
            return self.formats != ("cbf",)
        if word == "sources":
            return {*self.lists} - {"parts", "detectors"} != {"by-train"}
        if word == "datasets":
            has_kinds = not KINDS.keys().isdisjoint(self.lists)
            return not has_kinds or "trains" in self.lists or "whole" in self.lists
        if word == "trains" and {"whole", "frames", *KINDS}.isdisjoint(self.lists):
            return True  # where no word says what a key lists, it still lists its trains
        return word in self.lists

    def array_endings(self, variable: Variable) -> list[str]:
        """Return the endings of the chosen array formats that can hold the variable, sorted."""
        endings = {auto_ending(variable) if w == "auto" else f".{w}" for w in self.formats}
        return sorted(ending for ending in endings if choose(variable, ending))


def views_directory(origin: Origin, view: View, tree_as: Callable[[View], Directory]) -> Directory:
    """Return `.as/`, which has the tree again under each choice of words."""

    def lookup(name: str) -> Node | None:
        chosen = view.with_words(name.split(","))
        return tree_as(chosen) if chosen else None

    return Layer(origin, lambda: sorted((*FORMAT_WORDS, *LISTS)), lookup)
