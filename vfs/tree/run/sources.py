"""The directories that source names make."""

from collections.abc import Callable, Sequence
from functools import partial

from vfs.formats.table import DIALECTS
from vfs.layouts.euxfel.run import Run
from vfs.tree.nodes import Directory, GeneratedFile, Link, Node
from vfs.tree.run.branches import Branch, branch_of, source_path
from vfs.tree.run.descriptions import describe_source, kept_json
from vfs.tree.run.keys import MOST_DOTS
from vfs.tree.run.layers import KeysLayer, RunLayer, ShortKeysLayer, SourceUnion
from vfs.tree.run.tables import source_table
from vfs.tree.run.whole import cache_key
from vfs.tree.view import View

SOURCE_ENDINGS = (".csv", ".json", ".tsv")


class BranchLayer(Directory):
    def __init__(self, run: Run, view: View, branch: Branch) -> None:
        self.origin = run.origin
        self._run = run
        self._view = view
        self._branch = branch


class Children(BranchLayer):
    """The next parts of source names. `enter` makes the directory of one."""

    def __init__(
        self, run: Run, view: View, branch: Branch, enter: Callable[[Branch], Directory]
    ) -> None:
        super().__init__(run, view, branch)
        self._enter = enter

    def names(self) -> Sequence[str]:
        return sorted(self._branch.children)

    def lookup(self, name: str) -> Node | None:
        child = self._branch.children.get(name)
        return self._enter(child) if child else None


class LegacyLinks(BranchLayer):
    def names(self) -> Sequence[str]:
        return sorted(self._branch.links)

    def lookup(self, name: str) -> Node | None:
        source = self._branch.links.get(name)
        return Link(self.origin, self._branch.path_to(source)) if source else None


class SourceFiles(BranchLayer):
    """SOURCE.csv and the like, beside the source's directory."""

    def names(self) -> Sequence[str]:
        if "whole" not in self._view.lists:
            return []
        stems = {name for name, child in self._branch.children.items() if child.source}
        return sorted(
            stem + ending for stem in stems.union(self._branch.links) for ending in SOURCE_ENDINGS
        )

    def lookup(self, name: str) -> Node | None:
        if not name.endswith(SOURCE_ENDINGS):
            return None
        run, branch = self._run, self._branch
        stem, _, extension = name.rpartition(".")
        if (child := branch.children.get(stem)) and (source := child.source):
            origin, identity = run.sources[source].origin, cache_key(run, source, extension)
            if extension == "json":
                return kept_json(run, origin, identity, partial(describe_source, run, source))
            table = partial(source_table, DIALECTS[extension], run, source, identity)
            return GeneratedFile(origin, table)
        if source := branch.links.get(stem):
            path = path_of_source(run, self._view, source, f".{extension}")
            return Link(self.origin, "../" * branch.depth + path)
        return None


def real_layers(run: Run, view: View, branch: Branch) -> list[Directory]:
    children = Children(run, view, branch, partial(BranchDirectory, run, view))
    return [children, LegacyLinks(run, view, branch)]


class BranchDirectory(SourceUnion):
    """Deeper sources come first, then keys, legacy names, and names of ours."""

    def __init__(self, run: Run, view: View, branch: Branch) -> None:
        children, links = real_layers(run, view, branch)
        self.source_files = SourceFiles(run, view, branch)
        self.key_layers: list[Directory] = []
        layers = [children, links, self.source_files]
        if source := branch.source:
            self.key_layers = [KeysLayer(run, view, source, n) for n in range(MOST_DOTS + 1)]
            keys, *with_endings = self.key_layers
            layers = [children, keys, links, RunLayer(run, view, source), *with_endings]
            layers += [self.source_files, ShortKeysLayer(run, view, source)]
        super().__init__(run, source, layers)

    def name_for(self, layer: Directory, name: str) -> str:
        """What the layer's `name` is called here: itself, or its second name."""
        if not any(each.lookup(name) for each in self._layers[: self._layers.index(layer)]):
            return name
        return next((second for second, by, _ in self._displaced(name) if by is layer), name)


def path_of_source(run: Run, view: View, source: str, ending: str) -> str:
    """From the top of the run."""
    path = source_path(source)
    parent, slash, name = path.rpartition("/")
    if not (ending and slash):
        return path + ending
    directory = BranchDirectory(run, view, branch_of(run, source.rpartition("/")[0]))
    return f"{parent}/{directory.name_for(directory.source_files, name + ending)}"


def path_of_key(run: Run, view: View, source: str, key: str, ending: str) -> str:
    directory = BranchDirectory(run, view, branch_of(run, source))
    name = directory.name_for(directory.key_layers[ending.count(".")], key + ending)
    return f"{source_path(source)}/{name}"
