"""Finding what an alias stands for, or what is wrong with it. No values are read for that."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from vfs.arrays.generated import InMemory
from vfs.base.errors import InputError, RunfsError, UsageError
from vfs.base.names import normalised_alias
from vfs.base.problems import Problem
from vfs.base.spelling import did_you_mean
from vfs.inputs.aliases import Alias, AliasSet, AliasSite, given_aliases
from vfs.inputs.context import Context
from vfs.model.group import Group, LazyKey
from vfs.model.variable import Variable
from vfs.steps.derivation import Once, Scope, StepError
from vfs.steps.formula import evaluate
from vfs.steps.registry import apply_steps
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin
from vfs.tree.directories import GroupDirectory, Unfit, node_of
from vfs.tree.hints import path_hint, target_hint
from vfs.tree.names import Reading, parse
from vfs.tree.nodes import Directory, Node, fixed_directory, trail_to
from vfs.tree.targets import Located, Subject, locate, paths_and_steps, split_formula
from vfs.tree.union import Union
from vfs.tree.view import View

MAX_DEPTH = 16  # of aliases that rest on each other

ALIAS, WITH = "alias", "with"
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MAX_WARNINGS = 10  # for each run


class AliasError(RunfsError):
    """A name stands for nothing here. As it is no `StepError`, formulas pass it on unchanged."""

    def __init__(self, cause: str, hint: Callable[[], str] = str, missing: str = "") -> None:
        super().__init__(cause)
        self.hint = hint  # costs lookups, so it is made only for a message
        self.missing = missing  # the path that isn't there, if that is the cause
        self.may_come = False  # whether a file that is written later could hold that path
        self.alias: Alias | None = None  # whose own text is at fault

    def explain(self) -> str:
        return f"{self.alias.label}: {self}{self.hint()}" if self.alias else f"{self}{self.hint()}"


class Target(NamedTuple):
    """What an alias stands for."""

    subject: Subject
    holder: Group | None = None  # whose members its steps may name
    located: Located | None = None  # if it is just a path of this site
    depth: int = 0  # how many aliases it rests on, one on another
    aliases: Scope | None = None  # for its steps: those of the run that it lies in, such as a dark


@dataclass
class _Resolving:
    """An alias that this thread is resolving, and the depth that it has reached so far."""

    site: AliasSite
    name: str
    depth: int = 0


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Resolving] = []


_thread = _Thread()


def is_resolving() -> bool:
    """Return whether this thread is in the middle of resolving an alias."""
    return bool(_thread.stack)


class Resolver:
    """Resolves the aliases of one site. Their paths start in the directory that `top` gives."""

    def __init__(self, site: AliasSite, view: View, top: Callable[[], Directory]) -> None:
        self._site = site
        self._top = Once(top)
        context = site.group.context
        assert isinstance(context, Context)
        self.context = context
        self.view = view._replace(aliases=self._variable_for_a_path)
        self.written = Once(self._read_written)

    @classmethod
    def of_group(cls, site: AliasSite, view: View) -> "Resolver":
        """Return a resolver for a run that has no directory in the tree, as --where needs."""

        def top() -> Directory:
            origin, sources = site.group.origin, GroupDirectory(site.group, resolver.view)
            return Union(origin, [sources, *with_layers(origin, resolver.view)])

        resolver = cls(site, view, top)
        return resolver

    def valid_target(self, name: str) -> Target | None:
        """Return what the alias of this normalised name stands for, or None if it is faulty."""
        try:
            return self._target(name)
        except AliasError:
            if is_resolving():
                raise  # another alias is asking by a path, and needs the cause
            return None

    def why_invalid(self, name: str) -> str:
        try:
            self._target(name)
        except AliasError as error:
            return error.explain()
        return ""

    def find(self, text: str) -> Variable | Group:
        """Return what a name in --where stands for, or raise `StepError`."""
        try:
            subject = self._path_or_alias(text.strip("/")).subject
        except AliasError as error:
            raise StepError(error.explain()) from None
        return subject.load() if isinstance(subject, LazyKey) else subject

    def check(self, earlier: AliasSet | None, *, may_hold_runs: bool) -> None:
        """Raise `UsageError` for the first of the user's aliases that doesn't suit this site.

        Above runs, an alias that starts from a missing path may be meant for those. Under --watch
        its data may be yet to come, unless the alias differs from the `earlier` snapshot's.
        """
        for error in self._errors():
            if may_hold_runs and self._may_be_source(error.missing):
                continue
            is_edited = earlier is not None and error.alias not in earlier.by_name.values()
            if is_edited or not (error.may_come and self.context.options.watch):
                raise UsageError(error.explain())
            self._warn(error)

    def warn_once(self) -> None:
        """Warn of the user's aliases that don't suit this run. They may suit the others."""
        if self._site.is_checked or not given_aliases(self.context).by_name:
            return
        require_worker_thread()
        self._site.is_checked = True
        for error in islice(self._errors(), _MAX_WARNINGS):
            self._warn(error)

    def _warn(self, error: AliasError) -> None:
        self.context.problems.add(Problem(self._site.directory, error.explain(), is_warning=True))

    def _read_written(self) -> AliasSet:
        require_worker_thread()
        presets, given = self._site.read_presets(), given_aliases(self.context)
        return AliasSet(presets.by_name | given.by_name, presets.files + given.files)

    def _target(self, name: str) -> Target:
        """Return what the alias of this normalised name stands for, or raise `AliasError`."""
        target: Target = self._site.resolved.get(name) or self._resolve(name)
        if _thread.stack:
            user = _thread.stack[-1]
            user.depth = max(user.depth, target.depth + 1)
        return target

    def _resolve(self, name: str) -> Target:
        require_worker_thread()
        alias = self.written().by_name[name]
        with self._resolving(name) as progress:
            try:
                target = self._evaluate(alias)
                if progress.depth > MAX_DEPTH:
                    raise _too_deep()
            except AliasError as error:
                error.alias = error.alias or alias
                raise
        target = target._replace(depth=progress.depth)
        # A file that can't be read may come back.
        if not (isinstance(target.subject, Variable) and target.subject.incomplete):
            self._site.resolved[name] = target
        return target

    @contextlib.contextmanager
    def _resolving(self, name: str) -> Iterator[_Resolving]:
        stack = _thread.stack
        for at, each in enumerate(stack):
            if each.site is self._site and each.name == name:
                circle = " -> ".join([*(each.name for each in stack[at:]), name])
                raise AliasError(f"these aliases form a circle: {circle}")
        if len(stack) > MAX_DEPTH:
            raise _too_deep()
        stack.append(_Resolving(self._site, name))
        try:
            yield stack[-1]
        finally:
            stack.pop()

    def _evaluate(self, alias: Alias) -> Target:
        text, ending = alias.target, ending_of(alias)
        formula = split_formula(text)
        if _NUMBER.fullmatch(text):
            target = Target(self._constant(alias.name, float(text)))
        elif formula:
            made = self._formula(alias.name.removesuffix(ending), formula[0])
            target = self._after_steps(Target(made), formula[1])
        else:
            target = self._path_or_alias(text.removesuffix(ending), alias)
        if ending:
            try:
                node_of(target.subject, Reading(text, "", ending), self.view, self.view.aliases)
            except Unfit as reason:
                raise AliasError(str(reason) or f"{text} takes no {ending}") from None
        return target

    def _constant(self, name: str, number: float) -> Variable:
        array = InMemory(np.array(number))
        origin, recipe = self._site.group.origin, (ALIAS, name, number)
        return Variable(array.spec, lambda: array, origin, recipe, self.context, name=name)

    def _formula(self, name: str, text: str) -> Variable:
        with self._scope() as scope:
            made = evaluate(text, scope)
        return made._replace(source=ALIAS, name=name, recipe=(made.recipe, name))

    def _path_or_alias(self, text: str, asker: Alias | None = None) -> Target:
        # In EXtra-data's files a target is always a path.
        names = {} if asker and asker.is_from_list else self.written().by_name
        own_name = normalised_alias(asker.name) if asker else None
        for path, steps in paths_and_steps(text):
            first, _, below = path.removeprefix(f"{ALIAS}/").partition("/")
            name, wants_key = normalised_alias(first), bool(steps or (asker and asker.is_key))
            if name in names and name != own_name and not below:
                target: Target | None = self._target(name)
            elif located := self._locate(path, wants_key):
                is_here = located.path.partition("/")[0] not in (ALIAS, WITH)
                target = self._target_here(located) if is_here else _target_elsewhere(located)
            elif name in names and not (name == own_name and below):
                target = self._below(self._target(name), below, wants_key)
            else:
                target = None
            if target:
                return self._after_steps(target, steps)
        raise self._not_found(text.partition("@")[0])

    def _target_here(self, located: Located) -> Target:
        """Return a path of this site. One in a run further down prefers that run's aliases."""
        ours, theirs = self.view.aliases, located.aliases

        def aliases(name: str) -> Variable | None:
            if theirs and theirs != ours:
                with contextlib.suppress(AliasError, StepError):  # its path may start up here
                    if found := theirs(name):
                        return found
            return ours(name)

        return Target(located.subject, located.holder, located, aliases=aliases)

    def _below(self, target: Target, path: str, wants_key: bool) -> Target | None:
        """Return what lies at a path below an alias of a source or a group."""
        if target.located:
            found = self._locate(f"{target.located.path}/{path}", wants_key)
            return self._target_here(found) if found else None
        if isinstance(target.subject, Group):
            top = GroupDirectory(target.subject, self.view)
            found = locate(top, path, prefers_variable=wants_key)
            return Target(found.subject, found.holder, aliases=target.aliases) if found else None
        return None

    def _locate(self, path: str, wants_key: bool) -> Located | None:
        try:
            return locate(self._top(), path, prefers_variable=wants_key)
        except AliasError as error:
            if error.missing and path.startswith(f"{WITH}/"):  # the other input lacks it
                error.args = (f"in {'/'.join(path.split('/')[:2])}, {error}",)
                error.missing = ""
            raise

    def _after_steps(self, target: Target, steps: str) -> Target:
        if not steps:
            return target
        with self._scope(target.holder, target.aliases) as scope:
            made = apply_steps(variable_of(target), steps[1:], scope)
        return Target(made, target.holder, aliases=target.aliases)

    @contextlib.contextmanager
    def _scope(self, holder: Group | None = None, aliases: Scope | None = None) -> Iterator[Scope]:
        """Give a formula or steps their names, and turn their mistakes into an `AliasError`."""
        unknown: list[str] = []

        def scope(name: str) -> Variable | None:
            found = (holder and holder.variable(name)) or (aliases or self._variable)(name)
            if found is None:
                unknown.append(name)
            return found

        try:
            yield scope
        except (StepError, UsageError) as error:
            is_about_name = unknown and unknown[-1] in str(error) and "did you" not in str(error)
            hint = partial(self._nearest_alias, unknown[-1]) if is_about_name else str
            raise AliasError(str(error), hint) from None

    def _variable(self, text: str) -> Variable | None:
        stem = text.partition("@")[0]
        if "/" not in stem and normalised_alias(stem) not in self.written().by_name:
            return None
        return variable_of(self._path_or_alias(text))

    def _variable_for_a_path(self, text: str) -> Variable | None:
        """Return the variable that a step in a file's name means."""
        try:
            return self._variable(text)
        except AliasError as error:
            if is_resolving():
                raise
            raise StepError(error.explain()) from None

    def _errors(self) -> Iterator[AliasError]:
        for name, alias in given_aliases(self.context).by_name.items():
            try:
                self._target(name)
            except InputError:
                continue  # opening the alias gives this error, for as long as it lasts
            except AliasError as error:
                if error.missing and self._is_deselected(name):
                    if alias.is_from_list or self.context.options.where:
                        continue
                    error.args = (f"{error.missing} is not selected; add it with --select",)
                    error.hint, error.may_come = str, False
                yield error

    def _is_deselected(self, name: str) -> bool:
        if self._site.without_select is None:
            return False
        try:
            Resolver.of_group(self._site.without_select(), self.view)._target(name)
        except (AliasError, InputError):
            return False
        return True

    def _may_be_source(self, path: str) -> bool:
        """Return whether a missing path could be that of a source, in a run further down."""
        parts = path.split("/")
        is_in_file = any(part.endswith(".d") for part in parts)
        return bool(path) and not is_in_file and self._top().lookup(parts[0]) is None

    def _not_found(self, path: str) -> AliasError:
        what = "data at" if "/" in path else "alias or data named"
        error = AliasError(f"there is no {what} {path}", partial(self._hint, path), missing=path)
        error.may_come = bool(self.context.options.watch) and self._may_come(path)
        return error

    def _may_come(self, path: str) -> bool:
        """Return whether a whole source or file is missing, and not just a name in one."""
        parts = path.split("/")
        if parts[0] == WITH and parts[1:] and parts[1] in self.context.options.other_inputs:
            parts = parts[2:]
        if len(parts) < 2 or parts[0] == WITH or ALIAS in parts:
            return False
        if normalised_alias(parts[0]) in self._site.resolved:
            return False  # it is below an alias whose source is there
        parent = locate(self._top(), path.rpartition("/")[0], prefers_variable=False)
        if parent is None or not isinstance(parent.subject, Group):
            return parent is None
        return not (parent.subject.columns or parent.subject.describe)

    def _hint(self, path: str) -> str:
        names = self.written().by_name
        is_ratio = "/" in path and all(normalised_alias(each) in names for each in path.split("/"))
        if is_ratio or any(sign in path for sign in " *+<>"):
            return "; put a formula in parentheses"
        if normalised_alias(path.partition("/")[0]) in names:
            path = path if self._top().lookup(path.partition("/")[0]) else f"{ALIAS}/{path}"
        if "/" in path:
            return target_hint(self._node_at, path)
        remedy = '; define it, or in a formula write a `PATH` or "text" in its quotes'
        return self._nearest_alias(path) or path_hint(self._node_at, path) or remedy

    def _node_at(self, path: str) -> Node:
        """Return the node at a path, which for a dataset may lack its ending."""
        try:
            return trail_to(self._top(), path)[-1][1]
        except FileNotFoundError:
            return trail_to(self._top(), f"{path}.npy")[-1][1]

    def _nearest_alias(self, name: str) -> str:
        return did_you_mean(name, (each.replace("-", "_") for each in self.written().by_name))


def _target_elsewhere(located: Located) -> Target:
    """Return a path in with/ or alias/, to which no link is made."""
    return Target(located.subject, located.holder, aliases=located.aliases)


def variable_of(target: Target) -> Variable:
    subject = target.subject
    if isinstance(subject, Group):
        raise AliasError(f"{subject.name} is a source or a group; name a key or a dataset in it")
    return subject.load() if isinstance(subject, LazyKey) else subject


def ending_of(alias: Alias) -> str:
    """Return the ending of an alias that stands for exactly one file, or else nothing."""
    return max((reading.ending for reading in parse(alias.name)), key=len)


def with_layers(origin: Origin, view: View) -> list[Directory]:
    """Return the layer that holds with/, if there are other inputs."""
    if view.other_inputs is None:
        return []
    return [fixed_directory(origin, {WITH: partial(view.other_inputs, origin, view)})]


def _too_deep() -> AliasError:
    return AliasError(f"it is past the limit of {MAX_DEPTH} aliases that rest on each other")
