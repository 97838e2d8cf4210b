"""`alias/`, with a link for each alias and ending, and the tables of the aliased keys."""

from collections.abc import Iterable, Sequence
from functools import partial

from vfs.base.errors import InputError
from vfs.inputs.euxfel.aliases import aliases_of, normalised
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.variables import AliasGroup
from vfs.inputs.names import safe_name
from vfs.model import KeyGroup, KeyVariable, Named, Variable
from vfs.tree.forms import GROUP_FORMS, FormLayer, form_layers, listed_endings, node_of, resolve
from vfs.tree.nodes import Directory, Layer, Link, Node
from vfs.tree.run.sources import path_of_key, path_of_source
from vfs.tree.union import Union
from vfs.tree.view import View

_NAME = "alias"


def alias_layer(run: Run, view: View) -> Directory:
    """The names at the top of a run, where it has any alias."""

    def names() -> Sequence[str]:
        if not view.lists_sources:
            return []  # a copy of the tree would have links that lead nowhere
        try:
            group = alias_group()
        except InputError:
            return [_NAME]  # so that the error shows there, and the rest of the run stays readable
        endings = ["", *listed_endings(group, view)] if group else []
        return [_NAME + ending for ending in endings]

    def lookup(name: str) -> Node | None:
        ending = name.removeprefix(_NAME)
        if ending == name or (ending and ending not in GROUP_FORMS) or not (group := alias_group()):
            return None
        if ending:
            return node_of(group, ending, view)
        return Union(group.origin, form_layers(partial(_Links, run, group, view), 0))

    def alias_group() -> AliasGroup | None:
        aliases = aliases_of(run)
        return AliasGroup(run, aliases) if aliases.targets else None

    return Layer(run.origin, names, lookup)


class _Links(FormLayer):
    """Links to what aliases stand for. Only those to listed paths are listed, to hold in a copy."""

    def __init__(self, run: Run, aliases: AliasGroup, view: View, dots: Sequence[int]) -> None:
        super().__init__(aliases.origin, view, dots)
        self._run = run
        self._aliases = aliases

    def stems(self) -> Iterable[str]:
        unlisted = () if self.view.shows("detectors") else self._run.detectors
        targets = self._aliases.targets.items()
        return [safe_name(name) for name, target in targets if target.source not in unlisted]

    def endings(self, stem: str) -> Iterable[str]:
        try:
            named = self.find(stem)
        except InputError:
            return [""]  # listed, so that following it gives the error
        endings = listed_endings(named, self.view) if named else []
        return endings if named is None or isinstance(named, KeyVariable) else ["", *endings]

    def find(self, stem: str) -> Named | None:
        alias = self._alias(stem)
        return self._aliases.find(alias) if alias else None

    def lookup(self, name: str) -> Node | None:
        return resolve(name, self.find, self.view, self.dots, self._link)

    def _alias(self, stem: str) -> str | None:
        if (name := normalised(stem)) in self._aliases.targets:
            return name
        if "%" not in stem and "~" not in stem:
            return None
        return next((name for name in self._aliases.targets if safe_name(name) == stem), None)

    def _link(self, named: Named, ending: str, view: View) -> Link | None:
        steps = named.steps if isinstance(named, Variable) else ""
        if (steps or ending) and not node_of(named, ending, view):
            return None
        if isinstance(named, Variable) and isinstance(key := named.root, KeyVariable):
            return Link(self.origin, f"../{path_of_key(self._run, view, key, ending, steps)}")
        assert isinstance(named, KeyGroup)
        return Link(self.origin, f"../{path_of_source(self._run, view, named.name, ending)}")
