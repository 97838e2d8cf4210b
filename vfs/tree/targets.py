"""The two kinds of target that an alias can have: a path of the tree, or a formula."""

import posixpath
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from vfs.base.names import SECOND_NAME, safe_name
from vfs.model.group import Export, Group, LazyKey, Link, Member
from vfs.model.variable import Variable
from vfs.steps.derivation import Scope
from vfs.steps.quoting import without_quoted
from vfs.steps.registry import MAX_STEPS
from vfs.tree.directories import GroupDirectory
from vfs.tree.nodes import MAX_LINKS, Directory, Named, Node, trail_to

Subject = Variable | LazyKey | Group


class Located(NamedTuple):
    """What a path leads to."""

    subject: Subject
    holder: Group | None  # whose other members its steps may name
    path: str  # as directories list it, with no link on the way
    listed_with: list[tuple[str, ...]]  # a view lists the path if it shows a word of each
    aliases: Scope | None  # of the run or the input that it lies in


def split_formula(target: str) -> tuple[str, str] | None:
    """Return the formula that a target starts with and the steps after it, or None for a path."""
    if not target.startswith("("):
        return None
    depth = 0
    for at, character in enumerate(without_quoted(target)):
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            rest = target[at + 1 :].lstrip()
            if not rest or rest.startswith("@"):
                return target[1:at], rest
            break
    return target, ""  # such as (a - b) / c, which can be nothing else


def paths_and_steps(target: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a target into a path and steps. A real name may hold an `@`."""
    yield target, ""
    marks = [at for at, character in enumerate(target) if character == "@"]
    for at in reversed(marks[:MAX_STEPS]):
        yield target[:at].rstrip(), target[at:]


def locate(top: Directory, path: str, *, prefers_variable: bool) -> Located | None:
    """Return the variable or the group at a path that has no ending, if there is one."""
    path = "/".join(map(safe_name, path.split("/")))
    for _ in range(MAX_LINKS):
        parent, name = posixpath.split(path)
        try:
            trail = trail_to(top, parent)
        except (FileNotFoundError, NotADirectoryError):
            return None
        directory = trail[-1][1]
        if not isinstance(directory, Directory):
            return None
        named = _member(directory, name, prefers_variable)
        if named is None:
            return None
        member, names = named.member, [name for name, _ in trail[1:]]
        if isinstance(member, Link):
            path = posixpath.normpath(posixpath.join(*names, member.path))
            prefers_variable = isinstance(member.target, Variable | LazyKey)
            continue
        subject = member.subject if isinstance(member, Export) else member
        if not isinstance(subject, Subject):
            return None
        listed_with = [*_listed_with(trail), named.listed_with]
        path = posixpath.join(*names, _listed_name(directory, name, subject))
        return Located(subject, named.holder, path, [*filter(None, listed_with)], named.aliases)
    return None


def _member(directory: Directory, name: str, prefers_variable: bool) -> Named | None:
    members = list(directory.members(name))
    if not members and name.endswith(SECOND_NAME):
        members = list(directory.members(name.removesuffix(SECOND_NAME)))[1:]
    if members:
        variables = [each for each in members if prefers_variable and _is_variable(each.member)]
        return (variables or members)[0]
    if "@" in name and not name.removesuffix(SECOND_NAME).endswith(".d"):
        return None  # a lookup would try the steps, with that directory's aliases alone
    node = directory.lookup(name)  # NAME.d is a group, but no group's member
    return Named(node.group, None, ()) if isinstance(node, GroupDirectory) else None


def _is_variable(member: Member) -> bool:
    return isinstance(member, Variable | LazyKey)


def _listed_with(trail: list[tuple[str, Node]]) -> Iterator[tuple[str, ...]]:
    for (_, directory), (name, _) in pairwise(trail):
        if isinstance(directory, Directory) and (named := next(directory.members(name), None)):
            yield named.listed_with


def _listed_name(directory: Directory, name: str, subject: Subject) -> str:
    """Return the name in full, since a control key may be written without its `.value`."""
    if isinstance(subject, Group) or not isinstance(directory, GroupDirectory):
        return name
    full = f"{name}.value"
    for section in directory.sections():
        if section.find(name):
            return full if section.names is None and directory.group.find(full) else name
    return name
