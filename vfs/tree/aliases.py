"""`alias/`: names that the user gives to paths, to other aliases and to formulas.

An alias of a plain path is a link. Any other is the variable that its formula and steps make.
"""

import contextlib
from collections.abc import Callable, Mapping

from vfs.base.errors import InputError
from vfs.base.names import normalised_alias, safe_name
from vfs.inputs.aliases import Alias, AliasSite
from vfs.model.group import Export, Group, Link, Member, Section
from vfs.model.variable import Kind, Variable
from vfs.steps.derivation import applied
from vfs.storage.input_file import InputFile, Origin
from vfs.tree.browse import KINDS
from vfs.tree.directories import GroupDirectory, Unfit, listed_endings, node_of
from vfs.tree.names import Reading, parse
from vfs.tree.nodes import Directory, Layer, Node
from vfs.tree.resolver import (
    ALIAS,
    Resolver,
    Target,
    ending_of,
    is_resolving,
    variable_of,
    with_layers,
)
from vfs.tree.union import Union
from vfs.tree.view import View


class Aliases:
    """The aliases of one site, in its directory. `plain_layers` gives the rest of that."""

    def __init__(
        self, site: AliasSite, view: View, plain_layers: Callable[[View], list[Directory]]
    ) -> None:
        self._site = site
        self._plain_layers = plain_layers
        self.resolver = Resolver(site, view, self._top)
        self._view, self._context = self.resolver.view, self.resolver.context

    def layers(self, *, is_top: bool = False) -> list[Directory]:
        """Return the site's layers, with alias/ and its tables. The top also has with/."""
        view, origin = self._view, self._site.group.origin
        layers = [*self._plain_layers(view), Layer(origin, self._own_names, self._own_node)]
        return [*layers, *with_layers(origin, view)] if is_top else layers

    def _top(self) -> Directory:
        return Union(self._site.group.origin, self.layers(is_top=True))

    @property
    def _written(self) -> Mapping[str, Alias]:
        return self.resolver.written().by_name

    def _own_names(self) -> list[str]:
        # A copy of a tree that lists no sources would have links that lead nowhere.
        if not self._view.shows("sources"):
            return []
        with contextlib.suppress(InputError):  # then it is listed, and gives the error
            if not self._has_any():
                return []
            if any(map(self._view.shows, ("whole", *KINDS))):
                return [ALIAS + end for end in ("", *listed_endings(self._table(), self._view))]
        return [ALIAS]

    def _own_node(self, name: str) -> Node | None:
        if name.partition(".")[0] != ALIAS or not self._has_any():
            return None
        if name == ALIAS:
            return _AliasDirectory(self._directory(), self._view, self._target_of, self._why_not)
        with contextlib.suppress(Unfit):
            ending = name.removeprefix(ALIAS)
            return node_of(
                self._table(), Reading(ALIAS, "", ending), self._view, self._view.aliases
            )
        return None

    def _has_any(self) -> bool:
        """Return whether there is an alias/. For a run, this indexes no source."""
        if self._site.group.sections or is_resolving():
            return bool(self._written)
        return any(map(self.resolver.valid_target, self._written))

    def _directory(self) -> Group:
        listed = {_listed_name(name, alias): name for name, alias in self._written.items()}

        def normalised(name: str) -> str | None:
            plain = normalised_alias(name)
            return plain if plain in self._written else listed.get(name)

        def find(name: str) -> Member | None:
            known = normalised(name)
            return self._member(known) if known else None

        def names() -> list[str]:
            return [shown for shown, name in listed.items() if self._is_listed(name)]

        origin = self._origin([self._site.group.origin])
        return Group(origin, ALIAS, self._context, [Section(find, names)].copy, ALIAS)

    def _is_listed(self, name: str) -> bool:
        """Return whether an alias is listed. A link is only if its path is, to hold in a copy."""
        try:
            target = self.resolver.valid_target(name)
        except InputError:
            return True
        if target is None or target.located is None or ending_of(self._written[name]):
            return target is not None
        return all(any(map(self._view.shows, words)) for words in target.located.listed_with)

    def _member(self, name: str) -> Member | None:
        target = self.resolver.valid_target(name)
        if target is None:
            return None
        subject, located = target.subject, target.located
        ending = ending_of(self._written[name])
        if located and not ending:
            return Link(self._dated(subject.origin), f"../{located.path}", subject, located.holder)
        if not isinstance(subject, Group):
            subject = applied(self._dated_variable, variable_of(target))
        return Export(subject, ending) if ending else subject

    def _target_of(self, stem: str) -> Target | None:
        name = normalised_alias(stem)
        return self.resolver.valid_target(name) if name in self._written else None

    def _why_not(self, name: str) -> str:
        for reading in parse(name):
            if normalised_alias(reading.stem) in self._written:
                return self.resolver.why_invalid(normalised_alias(reading.stem))
        return ""

    def _table(self) -> Group:
        """Return the group behind alias.csv: the aliases that are keys, side by side."""
        keys: dict[str, Variable] = {}
        holders: list[Group] = []
        for name, alias in sorted(self._written.items()):
            target = None if ending_of(alias) else self.resolver.valid_target(name)
            if target and not isinstance(target.subject, Group):
                variable = variable_of(target)
                if variable.kind is Kind.KEY:
                    keys[name] = variable
                    holders += filter(None, [target.holder])

        def columns() -> Mapping[str, Variable]:
            for holder in holders:
                holder.check_complete()
            for key in keys.values():
                key.check_complete()
            return keys

        return Group(
            self._origin([key.origin for key in keys.values()] or [self._site.group.origin]),
            tuple((name, key.identity) for name, key in keys.items()),
            self._context,
            name=ALIAS,
            columns=columns if self._site.group.sections else None,
            are_files_listed=True,
        )

    def _defining_files(self) -> list[InputFile]:
        return [*self.resolver.written().files, *filter(None, [self._context.options_file])]

    def _origin(self, data: list[Origin]) -> Origin:
        """Return the origin of what rests on the data and on the files that define aliases."""
        return Origin.of_all([*data, *(Origin.of([file]) for file in self._defining_files())])

    def _dated(self, origin: Origin) -> Origin:
        """Return the origin, but no older than the aliases' files, so that `make` sees an edit.

        Its fingerprint stays, so that an edit costs only the results that it changes.
        """
        times = [origin.mtime_ns, *(file.mtime_ns for file in self._defining_files())]
        return origin._replace(mtime_ns=max(times))

    def _dated_variable(self, variable: Variable) -> Variable:
        return variable._replace(origin=self._dated(variable.origin))


class _AliasDirectory(GroupDirectory):
    """alias/ itself, which knows where an alias points, and why one is missing from it."""

    def __init__(
        self,
        group: Group,
        view: View,
        target_of: Callable[[str], Target | None],
        why_not: Callable[[str], str],
    ) -> None:
        super().__init__(group, view)
        self._target_of = target_of
        self._why_not = why_not

    def home_of(self, stem: str) -> GroupDirectory:
        """Return the directory of an alias's target, as for the steps inside another alias."""
        target = self._target_of(stem)
        if target is None or target.aliases is None:
            return self
        view = self.view._replace(aliases=target.aliases)
        return GroupDirectory(target.holder or self.group, view)

    def why_not(self, name: str) -> str:
        return self._why_not(name) or super().why_not(name)


def _listed_name(name: str, alias: Alias) -> str:
    return safe_name(alias.name if ending_of(alias) else name)
