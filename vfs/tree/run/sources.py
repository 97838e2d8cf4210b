"""The directories that a run's source names make, for the whole run and for one train."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.variables import source_group
from vfs.inputs.names import safe_name
from vfs.model import Group, KeyGroup, KeyVariable, Named
from vfs.tree.forms import (
    DOTS,
    GROUP_FORMS,
    FormLayer,
    GroupLayer,
    form_layers,
    listed_endings,
    node_of,
    resolve,
)
from vfs.tree.nodes import Directory, Layer, LazyNames, Link, Node
from vfs.tree.tables import IndexGroup
from vfs.tree.trains import parse_train_name, train_extensions
from vfs.tree.union import Union
from vfs.tree.view import View

_MODULES = "modules"
_ENDED = DOTS[1:]
_GROUP_DOTS = sorted({ending.count(".") for ending in GROUP_FORMS})


def source_path(source: str) -> str:
    return "/".join(map(safe_name, source.split("/")))


@dataclass
class Branch:
    """One part of a source name, with the parts that follow it."""

    children: dict[str, "Branch"] = field(default_factory=dict)
    source: str | None = None
    links: dict[str, str] = field(default_factory=dict)  # legacy names here, and their sources
    detector: "Branch | None" = None  # `modules`, which yields its name to all others
    depth: int = 0

    def descend(self, parts: list[str]) -> "Branch":
        branch = self
        for part in parts:
            if part not in branch.children:
                branch.children[part] = Branch(depth=branch.depth + 1)
            branch = branch.children[part]
        return branch


def _root_branch(run: Run) -> Branch:
    root = Branch()
    for source in run.sources:
        root.descend(source_path(source).split("/")).source = source
    for old, new in run.legacy.items():
        *parents, name = source_path(old).split("/")
        root.descend(parents).links[name] = new
    for detector in run.detectors:
        parent = root.descend(source_path(detector).split("/")[:-1])
        parent.detector = Branch(source=detector, depth=parent.depth + 1)
    return root


def _children(run: Run, view: View, train_id: int | None, branch: Branch) -> Directory:
    """The next parts of source names."""

    def lookup(name: str) -> Node | None:
        child = branch.children.get(name)
        return _BranchDirectory(run, view, train_id, child) if child else None

    return Layer(run.origin, lambda: sorted(branch.children), lookup)


def _legacy_links(run: Run, branch: Branch) -> Directory:
    """The old names of sources, as links."""

    def names() -> Sequence[str]:
        return sorted(branch.links)

    def lookup(name: str) -> Node | None:
        if source := branch.links.get(name):
            return Link(run.origin, "../" * branch.depth + source_path(source))
        return None

    return Layer(run.origin, names, lookup)


class _SourceFiles(FormLayer):
    """SOURCE.csv and the like, beside the source's directory; for a legacy name, links to them."""

    def __init__(self, run: Run, view: View, branch: Branch) -> None:
        super().__init__(run.origin, view, _GROUP_DOTS)
        self._run = run
        self._branch = branch

    def stems(self) -> Iterable[str]:
        sources = {name for name, child in self._branch.children.items() if child.source}
        return sources.union(self._branch.links)

    def find(self, stem: str) -> Named | None:
        source = self._source(stem) or self._branch.links.get(stem)
        return source_group(self._run, source) if source else None

    def lookup(self, name: str) -> Node | None:
        node = super().lookup(name)
        stem, dot, extension = name.rpartition(".")
        if node is None or self._source(stem):
            return node
        path = path_of_source(self._run, self.view, self._branch.links[stem], dot + extension)
        return Link(self.origin, "../" * self._branch.depth + path)

    def _source(self, stem: str) -> str | None:
        child = self._branch.children.get(stem)
        return child.source if child else None


def _detector_names(run: Run, view: View, train_id: int | None, branch: Branch) -> Directory:
    """`modules` and its files. With `train_id`, only the directory."""
    assert branch.source
    group = source_group(run, branch.source)

    def names() -> Sequence[str]:
        if not view.shows("detectors"):
            return []
        endings = listed_endings(group, view) if train_id is None else []
        return sorted(_MODULES + ending for ending in ["", *endings])

    def lookup(name: str) -> Node | None:
        ending = name.removeprefix(_MODULES)
        if ending == name or not view.opens(is_listed=name in names()):
            return None
        if not ending:
            return _BranchDirectory(run, view, train_id, branch)
        return node_of(group, ending, view) if train_id is None else None

    return Layer(run.origin, names, lookup)


class _KeyFiles(FormLayer):
    """A source's keys with their endings; or, with `train_id`, those of that train."""

    def __init__(
        self, source: KeyGroup, view: View, train_id: int | None, dots: Sequence[int]
    ) -> None:
        super().__init__(source.origin, view, dots)
        self._source = source
        self._train_id = train_id

    def stems(self) -> Iterable[str]:
        if self._train_id is None:
            has_any = self.dots == (0,) or bool({*self.view.lists} & {"whole", "frames"})
        else:
            has_any = any(word.count(".") + 1 in self.dots for word in self.view.formats)
        return self._source.members() if has_any else ()

    def endings(self, stem: str) -> Iterable[str]:
        if self._train_id is None:
            return super().endings(stem)
        extensions = train_extensions(self.view, self._source.members()[stem], self._train_id)
        return [f".{extension}" for extension in extensions]

    def find(self, stem: str) -> Named | None:
        key = self._key(stem)
        return key.train(self._train_id) if key and self._train_id is not None else key

    def _key(self, stem: str) -> KeyVariable | None:
        keys = self._source.members()
        return keys[stem] if stem in keys else None  # noqa: SIM401 - `get` is slow to miss


class _ShortKeyFiles(_KeyFiles):
    """Control keys without their `.value`, which are never listed."""

    def stems(self) -> Iterable[str]:
        return ()

    def _key(self, stem: str) -> KeyVariable | None:
        name = self._source.full_name(stem)
        return super()._key(name) if name and name != stem else None


class _IndexGroups(FormLayer):
    """GROUP.csv and the like, which are never listed."""

    def __init__(self, source: KeyGroup, view: View) -> None:
        super().__init__(source.origin, view, _GROUP_DOTS)
        self._source = source

    def find(self, stem: str) -> Named | None:
        is_group = "." not in stem and any(
            key.startswith(f"{stem}.") for key in self._source.members()
        )
        return IndexGroup(self._source, stem) if is_group else None


class _RunValueFiles(GroupLayer):
    """The directory RUN, in which a value may go without its `.value` too."""

    def __init__(self, values: Group, view: View) -> None:
        super().__init__(values, view, _ENDED)

    def endings(self, stem: str) -> Iterable[str]:
        return [ending for ending in super().endings(stem) if ending != ".json"]

    def lookup(self, name: str) -> Node | None:
        if name.endswith(".json") and not self.view.opens(is_listed=False):
            return None
        return super().lookup(name) or resolve(
            name, lambda stem: self.find(f"{stem}.value"), self.view, _ENDED
        )


def _run_layer(source: KeyGroup, view: View) -> Directory:
    """The name RUN, where a source has such values."""

    def names() -> Sequence[str]:
        is_listed = view.shows("trains") or view.shows("whole")
        return ["RUN"] if is_listed and source.run_values() else []

    def lookup(name: str) -> Node | None:
        values = source.run_values() if name == "RUN" else None
        return _RunValueFiles(values, view) if values else None

    return Layer(source.origin, names, lookup)


class _BranchDirectory(Union):
    """One part of a source name: deeper sources come first, then keys, legacy names, and ours.

    With `train_id`, it is below `by-train/`. Every source is there, since only indexing them all
    would tell which have data for the train.
    """

    def __init__(self, run: Run, view: View, train_id: int | None, branch: Branch) -> None:
        children = _children(run, view, train_id, branch)
        links = _legacy_links(run, branch)
        self.source_files = _SourceFiles(run, view, branch)
        self._source = source = source_group(run, branch.source) if branch.source else None
        self.keys = form_layers(partial(_KeyFiles, source, view, train_id), 0) if source else []
        layers: list[Directory] = [children, links]
        if train_id is None:
            layers[1:1] = self.keys[:1]
            layers += [_run_layer(source, view)] if source else []
        layers += self.keys[1:]
        if train_id is None:
            layers.append(self.source_files)
        if source:
            layers.append(
                _ShortKeyFiles(source, view, train_id, DOTS if train_id is None else _ENDED)
            )
            if train_id is None and source.has_index_groups and view.opens(is_listed=False):
                layers.append(_IndexGroups(source, view))
        if branch.detector:
            layers.append(_detector_names(run, view, train_id, branch.detector))
        super().__init__(source.origin if source else run.origin, layers)

    def lookup(self, name: str) -> Node | None:
        node = super().lookup(name)
        # While a file can't be read, a name that no layer has may be a key in that file.
        if node is None and self._source and not name.startswith("."):
            self._source.check_complete()
        return node


def top_layers(run: Run, view: View) -> tuple[list[Directory], Directory]:
    """At the top of a run: the layers of its sources' own names, and that of their tables."""
    root = run.once(_root_branch)
    return [_children(run, view, None, root), _legacy_links(run, root)], _SourceFiles(
        run, view, root
    )


def by_train_directory(run: Run, view: View) -> Directory:
    """`by-train/`: a directory for each train, with all that was recorded for it."""

    def names() -> Sequence[str]:
        ids = run.listed_train_ids()
        return LazyNames(len(ids), lambda at: str(ids.item(at)))

    def lookup(name: str) -> Node | None:
        train_id, copy = parse_train_name(name) or (0, 0)
        if copy != 1:
            return None
        ids = run.trains.ids
        at = int(ids.searchsorted(np.uint64(train_id)))
        if at == len(ids) or ids.item(at) != train_id:
            run.check_complete(train_id)
            return None
        return _BranchDirectory(run, view, train_id, run.once(_root_branch))

    return Layer(run.origin, names, lookup)


def _directory_at(run: Run, view: View, path: str) -> _BranchDirectory:
    *parents, name = path.split("/")
    parent = run.once(_root_branch).descend(parents)
    branch = parent.children.get(name) or parent.detector
    assert branch
    return _BranchDirectory(run, view, None, branch)


def path_of_source(run: Run, view: View, source: str, ending: str) -> str:
    """From the top of the run, with a second name where another claims the first."""
    path = source_path(source)
    parent, slash, name = path.rpartition("/")
    if not (ending and slash) or source in run.detectors:
        return path + ending
    directory = _directory_at(run, view, parent)
    return f"{parent}/{directory.name_for(directory.source_files, name + ending)}"


def path_of_key(run: Run, view: View, key: KeyVariable, ending: str, steps: str = "") -> str:
    """As `path_of_source`."""
    directory = _directory_at(run, view, path := source_path(key.source))
    layer = directory.keys[ending.count(".")]
    return f"{path}/{directory.name_for(layer, key.name + steps + ending)}"
