"""The directories that source names make, and the keys and RUN values in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vfs.formats.base import Scope, Subject
from vfs.formats.registry import splits
from vfs.layouts.euxfel.key import Train
from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.source import Source
from vfs.layouts.names import safe_name
from vfs.storage.files import Origin
from vfs.tree.files import array_file
from vfs.tree.nodes import Directory, Link, Node
from vfs.tree.run.trains import KeyDirectory
from vfs.tree.union import Union
from vfs.tree.view import View


def source_path(source: str) -> str:
    return "/".join(map(safe_name, source.split("/")))


@dataclass
class Branch:
    """One part of a source name."""

    children: dict[str, "Branch"] = field(default_factory=dict)
    source: str | None = None
    link: str | None = None  # where a legacy name points

    @classmethod
    def of(cls, run: Run) -> "Branch":
        root = cls()
        for source in run.sources:
            root._descend(source).source = source
        for old, new in run.legacy.items():
            root._descend(old).link = "../" * old.count("/") + source_path(new)
        return root

    def _descend(self, source: str) -> "Branch":
        branch = self
        for part in source_path(source).split("/"):
            branch = branch.children.setdefault(part, Branch())
        return branch


class BranchDirectory(Directory):
    def __init__(self, run: Run, view: View, branch: Branch) -> None:
        self.origin = run.origin
        self._run = run
        self._view = view
        self._branch = branch

    def names(self) -> Sequence[str]:
        return sorted(self._branch.children)

    def lookup(self, name: str) -> Node | None:
        run, view = self._run, self._view
        branch = self._branch.children.get(name)
        if branch is None:
            return None
        if branch.link and not branch.children:
            return Link(run.origin, branch.link)
        deeper = BranchDirectory(run, view, branch)
        if branch.source is None:
            return deeper
        layers = [
            deeper,
            KeysLayer(run, view, branch.source),
            ExtrasLayer(run, view, branch.source),
        ]
        return Union(run.sources[branch.source].origin, layers)


class SourceLayer(Directory):
    """Some of what a source's directory holds."""

    def __init__(self, run: Run, view: View, source: str) -> None:
        self.origin: Origin = run.sources[source].origin
        self._run = run
        self._view = view
        self._name = source

    @property
    def _source(self) -> Source:
        return self._run.source(self._name)


class KeysLayer(SourceLayer):
    def names(self) -> Sequence[str]:
        source = self._source
        if not source.key_names:
            source.check_complete()
        return source.key_names

    def lookup(self, name: str) -> Node | None:
        source = self._source
        if source.has_key(name):
            return KeyDirectory(self._run, self._view, self._name, name)
        if not source.key_names:
            source.check_complete()
        return None


class ExtrasLayer(SourceLayer):
    """Names of ours: RUN, and a control key without its `.value`."""

    def names(self) -> Sequence[str]:
        return ["RUN"] if self._source.has_run_values else []

    def lookup(self, name: str) -> Node | None:
        source = self._source
        if name == "RUN" and source.has_run_values:
            return RunValuesDirectory(self._run, self._view, self._name)
        if source.is_control and source.has_key(f"{name}.value"):
            return KeyDirectory(self._run, self._view, self._name, f"{name}.value")
        return None


class RunValuesDirectory(SourceLayer):
    def names(self) -> Sequence[str]:
        source = self._source
        return sorted(
            f"{name}.{extension}"
            for name in source.run_value_names()
            if (value := source.run_value(name))
            for extension in self._view.extensions(self._subject(value))
        )

    def lookup(self, name: str) -> Node | None:
        source = self._source
        for suffix in ("", ".value"):
            for stem, format in splits(name):
                if value := source.run_value(stem + suffix):
                    return array_file(value.origin, self._subject(value), format)
        return None

    def _subject(self, value: Train) -> Subject:
        return Subject(value.array, Scope.TRAIN, self._run.context.storage.cache)
