"""What directories list. Every path opens under any view."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vfs.base.errors import UsageError
from vfs.base.options import LISTS, Options
from vfs.base.spelling import did_you_mean
from vfs.formats.registry import FORMATS, auto_format
from vfs.model import Variable
from vfs.storage.input_file import Origin
from vfs.tree.nodes import Directory, Layer, Node

_FORMAT_WORDS = ("auto", *FORMATS)


class View(NamedTuple):
    """A choice of formats and of --list words."""

    formats: tuple[str, ...]
    lists: tuple[str, ...]
    has_scratch: bool = False  # false below `.as/`, where programs don't write

    @classmethod
    def of(cls, options: Options) -> "View":
        for word in options.format:
            if word not in _FORMAT_WORDS:
                plain = ", ".join(each for each in _FORMAT_WORDS if not each.startswith("f32."))
                hint = did_you_mean(word, _FORMAT_WORDS) or f"; choose from {plain}, or f32.EXT"
                if word in ("csv", "tsv", "json"):
                    hint = " for trains; --list whole lists the tables and the JSON files"
                raise UsageError(f"--format {word}: no such format{hint}")
        return cls(options.format, options.list, bool(options.scratch))

    def with_words(self, words: Iterable[str]) -> "View | None":
        """Words of one kind replace this view's choice of that kind only."""
        words = list(dict.fromkeys(words))
        formats = tuple(word for word in words if word in _FORMAT_WORDS)
        lists = tuple(word for word in words if word in LISTS)
        if len(formats) + len(lists) < len(words):
            return None
        return View(formats or self.formats, lists or self.lists)

    @property
    def lists_sources(self) -> bool:
        return {*self.lists} - {"parts", "detectors"} != {"by-train"}

    def shows(self, word: str) -> bool:
        """Trains also where no word says what a key lists: it still lists its contents."""
        return word in self.lists or (word == "trains" and not {*self.lists} & {"whole", "frames"})

    def opens(self, *, is_listed: bool) -> bool:
        """Whether a name that release 006585b lacked is there. Under --scratch, a program that
        could create it exclusively still can, unless it is listed.
        """
        return is_listed or not self.has_scratch

    def extensions(self, variable: Variable) -> list[str]:
        """Those under which the variable is listed, sorted."""
        chosen = [auto_format(variable) if w == "auto" else FORMATS[w] for w in self.formats]
        return sorted({each.extension for each in chosen if each.accepts(variable)})


def views_directory(origin: Origin, view: View, tree_as: Callable[[View], Directory]) -> Directory:
    """`.as/`: the tree again under each choice of words."""

    def lookup(name: str) -> Node | None:
        chosen = view.with_words(name.split(","))
        return tree_as(chosen) if chosen else None

    return Layer(origin, lambda: sorted((*_FORMAT_WORDS, *LISTS)), lookup)
