"""Groups, a key's trains and a variable's frames as directories, and the way from a name to a node.

All three look a name up alike. They parse it, find the member that its stem names, apply its
steps, and let its ending choose a format or a further directory.
"""

import posixpath
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vfs.base.errors import InputError, RunfsError
from vfs.base.names import parse_train_name
from vfs.formats.format import frame_count, frame_shape, is_whole
from vfs.formats.registry import FORMATS, choose, what_it_holds, why_unfit
from vfs.model.group import Export, Group, LazyKey, Link, Member, Section, Text
from vfs.model.variable import Kind, Variable, type_name
from vfs.steps.derivation import Once, Scope, StepError
from vfs.steps.index import shape_text
from vfs.steps.registry import apply_steps
from vfs.steps.selection import frame_of
from vfs.steps.whole_group import apply_to_group
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin
from vfs.tree import nodes
from vfs.tree.browse import KINDS, assembling_steps
from vfs.tree.files import formatted_file, text_file
from vfs.tree.names import FRAMES, Reading, parse
from vfs.tree.nodes import LazyNames, Named, Node
from vfs.tree.scalars import Scalars, has_scalars, with_scalar_identity
from vfs.tree.union import Contested
from vfs.tree.view import View

_FRAME_NUMBER = re.compile(r"[0-9]{1,20}")


class Unfit(RunfsError):
    """A member is there, but doesn't take the steps or the ending after its name."""


def node_of(member: Member, reading: Reading, view: View, scope: Scope) -> Node:
    """Return what a member gives with these steps and this ending, or raise why not."""
    stem, steps, ending = reading
    match member:
        case Variable():
            return _variable_node(_after(steps, member, scope), reading, view, scope)
        case LazyKey(origin, load, find_train):
            if steps or ending:
                variable = _after(steps, load(), scope)
                if ending or variable.kind is not Kind.KEY:
                    return _variable_node(variable, reading, view, scope)
                # Which trains it lists can tell of the keys that its steps name.
                origin = Origin.of_all([origin, variable.origin])
                return KeyDirectory(origin, lambda: _after(steps, load(), scope), view, scope)
            return KeyDirectory(origin, load, view, scope, find_train)
        case Link():
            return _link_node(member, reading, view, scope)
        case Group():
            return _group_node(member, reading, view)
        case _ if steps or ending:
            raise Unfit("")
        case Export(subject, ending):
            return node_of(subject, Reading(stem, "", ending), view, scope)
        case Text(origin, lines):
            return text_file(origin, lines)


def _after(steps: str, variable: Variable, scope: Scope) -> Variable:
    return apply_steps(variable, steps[1:], scope) if steps else variable


def scope_of(group: Group, view: View) -> Scope:
    """Return the names that steps may use in a group: its own variables, then the aliases."""
    return lambda name: group.variable(name) or view.aliases(name)


def _variable_node(variable: Variable, reading: Reading, view: View, scope: Scope) -> Node:
    ending = reading.ending
    if not ending and variable.kind is Kind.KEY:
        return KeyDirectory(variable.origin, lambda: variable, view, scope)
    variable.check_complete()
    if not ending:
        if variable.kind is Kind.TRAIN and frame_shape(variable):
            return FramesDirectory(variable, view, digits=4)
    elif ending == FRAMES:
        if is_whole(variable) and frame_shape(variable):
            return FramesDirectory(variable, view, digits=8)
    elif choice := choose(variable, ending):
        return formatted_file(choice, reading.stem + reading.steps)
    elif reason := why_unfit(ending, variable):
        raise Unfit(f"{reading.stem}{reading.steps} has no {ending}: {reason}")
    subject = "the steps give" if reading.steps else f"{reading.stem} is"
    lack = f"takes no {ending}" if ending else "needs an ending"
    if holds := what_it_holds(ending, variable):
        lack += f" (it holds {holds})"
    raise Unfit(
        f"{subject} {type_name(variable.spec)} {shape_text(variable)}, which {lack}; try .npy"
    )


def _group_node(group: Group, reading: Reading, view: View) -> Node:
    stem, steps, ending = reading
    if steps and (group.columns or not ending):
        raise Unfit(f"{stem} is no key or dataset; put the steps after one that is in it")
    if steps:
        try:
            group = apply_to_group(group, steps[1:], scope_of(group, view))
        except StepError as error:
            raise Unfit(f"{stem} takes no {steps}: {error}") from None
    if not ending and group.sections:
        return GroupDirectory(group, view)
    if choice := choose(group, ending):
        return formatted_file(choice, stem + steps)
    if reason := why_unfit(ending, group):
        raise Unfit(f"{stem}{steps} has no {ending}: {reason}")
    holds = what_it_holds(ending, group)
    raise Unfit(f"{ending} is for {holds}" if holds else "")


def _link_node(link: Link, reading: Reading, view: View, scope: Scope) -> Node:
    _, steps, ending = reading
    target = link.target
    if target is None:
        if steps or ending:
            raise Unfit("")
        return nodes.Link(link.origin, link.path)
    node = node_of(target, reading, view, scope_of(link.holder, view) if link.holder else scope)
    if any(each.names_its_neighbours and each.ending == ending for each in FORMATS):
        return node  # readers look for those beside the link, not beside its target
    directory, stem = posixpath.split(link.path)
    name = stem + steps + ending
    if link.holder:

        def is_target(claimant: _Claimant) -> bool:
            return claimant.stem == stem and type(claimant.member) is type(target)

        name = GroupDirectory(link.holder, view).name_for(name, is_target) or name
    return nodes.Link(link.origin, posixpath.join(directory, name))


def listed_endings(member: Member, view: View) -> list[str]:
    """Return the endings under which the view lists a member. The name alone is the empty one."""
    match member:
        case Link(target=target) if target:
            return listed_endings(target, view)
        case LazyKey() if any(map(view.shows, ("whole", "frames", *KINDS))):
            return listed_endings(member.load(), view)
        case Group():
            endings = _listed_formats(member, view) if member.are_files_listed else []
            return _with_kinds(["", *endings] if member.sections else endings, member, view)
        case Variable(kind=kind):
            endings = _listed_formats(member, view)
            if kind is Kind.KEY and view.shows("trains"):
                endings.append("")
            if view.shows("whole" if kind is Kind.KEY else "datasets"):
                endings += view.array_endings(member)
            wants_frames = view.shows("frames") or (member.exposure and view.shows("cbf"))
            if wants_frames and is_whole(member) and frame_shape(member):
                endings.append(FRAMES)
                if view.shows("images"):
                    endings += [step + FRAMES for step in assembling_steps(member)]
            return _with_kinds(endings, member, view)
    return [""]


def _with_kinds(endings: list[str], subject: Variable | Group, view: View) -> list[str]:
    """Add the endings for those words of the view that each list one kind of file."""
    added = (each for word, find in KINDS.items() if view.shows(word) for each in find(subject))
    return list(dict.fromkeys([*endings, *added]))


def _listed_formats(subject: Variable | Group, view: View) -> list[str]:
    listed = [each for each in FORMATS if each.listed_with and view.shows(each.listed_with)]
    choices = ((each, choose(subject, each.ending)) for each in listed)
    return [each.ending for each, choice in choices if choice and choice.format is each]


class _Claimant(NamedTuple):
    """A member that a name can mean, with the section and the stem under which it was found."""

    section: int
    stem: str
    member: Member


class MemberDirectory(Contested[_Claimant]):
    """A directory whose names are its members', with steps and endings."""

    def __init__(self, origin: Origin, view: View, scope: Scope) -> None:
        self.origin = origin
        self.view = view
        self.scope = scope

    @abstractmethod
    def sections(self) -> Sequence[Section]: ...

    def readings(self, name: str) -> Sequence[Reading]:
        return parse(name)

    def home_of(self, stem: str) -> "MemberDirectory":
        """Return the directory whose names the steps after a member may use."""
        return self

    def claims(self, name: str) -> Iterator[tuple[_Claimant, Node]]:
        for claimant, reading in self._claimants(name):
            try:
                node = self._node_of(claimant, reading)
            except (Unfit, StepError):
                continue
            yield claimant, node

    def why_not(self, name: str) -> str:
        for claimant, reading in self._claimants(name):
            try:
                self._node_of(claimant, reading)
            except (Unfit, StepError) as reason:
                if str(reason):
                    return str(reason)
        return ""

    def members(self, name: str) -> Iterator[Named]:
        for section in self.sections():
            if member := section.find(name):
                home = self.home_of(name)
                holder = home.group if isinstance(home, GroupDirectory) else None
                yield Named(member, holder, section.listed_with, home.view.aliases)

    def _node_of(self, claimant: _Claimant, reading: Reading) -> Node:
        home = self.home_of(claimant.stem)
        return node_of(claimant.member, reading, home.view, home.scope)

    def _claimants(self, name: str) -> Iterator[tuple[_Claimant, Reading]]:
        readings, sections = self.readings(name), self.sections()
        for is_listed in (True, False):
            for reading in readings:
                for number, (find, names, *_) in enumerate(sections):
                    if (names is not None) is is_listed and (member := find(reading.stem)):
                        yield _Claimant(number, reading.stem, member), reading


class GroupDirectory(MemberDirectory):
    """A group's members: a source's keys, the aliases, the datasets of an HDF5 group.

    With `has_ending`, it has only the names with an ending, or only those without.
    """

    def __init__(self, group: Group, view: View, *, has_ending: bool | None = None) -> None:
        super().__init__(group.origin, view, scope_of(group, view))
        self.group = group
        self._has_ending = has_ending

    def sections(self) -> Sequence[Section]:
        return self.group.sections() if self.group.sections else ()

    def readings(self, name: str) -> Sequence[Reading]:
        if self._has_ending is None:
            return parse(name)
        return [each for each in parse(name) if self._takes(each.ending)]

    def lookup(self, name: str) -> Node | None:
        node = super().lookup(name)
        # While a file can't be read, a name that nothing claims may be a member in that file.
        if node is None and not name.startswith("."):
            self.group.check_complete()
        return node

    def names(self) -> Sequence[str]:
        if self.group.numbers:
            numbers = self.group.numbers()
            return LazyNames(len(numbers), lambda at: str(numbers.item(at)))
        require_worker_thread()  # how many names there are is known only once the work is done
        sections = self.sections()
        stems = [list(section.names()) if section.names else [] for section in sections]
        holders = Counter(stem for of_section in stems for stem in of_section)
        names = []
        for number, section in enumerate(sections):
            if section.listed_with and not any(map(self.view.shows, section.listed_with)):
                continue
            for stem in stems[number]:
                for name in (stem + ending for ending in self._endings(section, stem)):
                    is_contested = sum(holders[each.stem] for each in parse(name)) > 1
                    names.append(self._name_of(name, number, stem) if is_contested else name)
        return sorted(names)

    def _takes(self, ending: str) -> bool:
        return self._has_ending in (None, bool(ending))

    def _endings(self, section: Section, stem: str) -> list[str]:
        try:
            member = section.find(stem)
            endings = listed_endings(member, self.view) if member else []
            if section.is_repeat and isinstance(member, Group):
                endings = [ending for ending in endings if ending]  # its files, but no directory
        except InputError:
            endings = [""]  # listed, so that opening it gives the error
        return [ending for ending in endings if self._takes(ending)]

    def _name_of(self, name: str, section: int, stem: str) -> str:
        try:
            return self.name_for(name, lambda claimant: claimant[:2] == (section, stem)) or name
        except InputError:
            return name


class KeyDirectory(MemberDirectory):
    """The trains of a key, as `TRAIN.EXT`. The key is indexed only once this needs it."""

    def __init__(
        self,
        origin: Origin,
        load: Callable[[], Variable],
        view: View,
        scope: Scope,
        find_train: Callable[[int], Variable | None] | None = None,
    ) -> None:
        super().__init__(origin, view, scope)
        self._load = load
        self._find_train = find_train
        self._complete: Variable | None = None
        self._scalars: Scalars | None = None

    @property
    def key(self) -> Variable:
        """The key. It is loaded anew for as long as a file is missing, since that may come back."""
        if self._complete:
            return self._complete
        key = self._load()
        if key.incomplete is None:
            self._scalars = Scalars(key) if has_scalars(key) else None
            self._complete = key
        return key

    def sections(self) -> Sequence[Section]:
        return [Section(self._train)]

    def lookup(self, name: str) -> Node | None:
        if name.startswith("latest."):
            return self._latest(name.removeprefix("latest"))
        if not name[:1].isdecimal():
            return None
        scalar = self._scalars and self._scalars.file(name)
        return scalar or with_scalar_identity(super().lookup(name), name)

    def names(self) -> Sequence[str]:
        key = self.key
        assert key.trains
        ids, endings_of = key.trains.listed_ids(), partial(self._endings, key)
        if not key.trains.is_uniform:
            require_worker_thread()
            return [f"{id}{ending}" for id in ids.tolist() for ending in endings_of(id)]
        counts = key.train_index.counts
        if (counts == counts[:1]).all():
            endings = endings_of(ids.item(0)) if len(ids) else []
            return _numbered_names(len(ids), lambda at: str(ids.item(at)), endings)
        # Which formats can hold a train depends on how many entries it has.
        require_worker_thread()
        _, examples, kinds = np.unique(counts, return_index=True, return_inverse=True)
        by_kind = [endings_of(id) for id in ids[examples].tolist()]
        if all(each == by_kind[0] for each in by_kind):
            return _numbered_names(len(ids), lambda at: str(ids.item(at)), by_kind[0])
        ends = np.cumsum(np.array([len(each) for each in by_kind])[kinds])

        def name_at(at: int) -> str:
            row = int(ends.searchsorted(at, "right"))
            return f"{ids.item(row)}{by_kind[kinds.item(row)][at - ends.item(row)]}"

        return LazyNames(ends.item(-1), name_at)

    def _train(self, stem: str) -> Variable | None:
        wanted = parse_train_name(stem)
        if wanted is None:
            return None
        train_id, copy = wanted
        if self._complete is None and self._find_train and copy == 1:
            return self._find_train(train_id) or self.key.train(train_id)
        return self.key.train(train_id, copy)

    def _latest(self, ending: str) -> nodes.Link | None:
        key = self.key
        key.check_complete()
        ids = key.train_index.ids
        if len(ids) and self.lookup(f"{ids.item(-1)}{ending}"):
            return nodes.Link(self.origin, f"{ids.item(-1)}{ending}")
        return None

    def _endings(self, key: Variable, train_id: int) -> list[str]:
        train = key.listed_train(train_id)
        return self.view.array_endings(train) if train else []


class FramesDirectory(MemberDirectory):
    """The images of a variable, as `00000001.EXT` and so on, in C order."""

    def __init__(self, variable: Variable, view: View, digits: int) -> None:
        super().__init__(variable.origin, view, view.aliases)
        # All frames share one array, which can then tell that they are read in order.
        self._variable = variable._replace(array=Once(variable.array))
        self._digits = digits
        self._counted: int | None = None

    def sections(self) -> Sequence[Section]:
        return [Section(self._find)]

    def names(self) -> Sequence[str]:
        count = self._count()
        endings = self.view.array_endings(self._frame(0)) if count else []
        return _numbered_names(count, self._stem, endings)

    def _count(self) -> int:
        if self._counted is None:
            self._variable.array()  # where that fails, the spec's length can't be trusted
            self._counted = frame_count(self._variable)
        return self._counted

    def _stem(self, index: int) -> str:
        return str(index + 1).zfill(self._digits)

    def _find(self, stem: str) -> Variable | None:
        index = int(stem) - 1 if _FRAME_NUMBER.fullmatch(stem) else -1
        if index >= 0 and stem == self._stem(index) and index < self._count():
            return self._frame(index)
        return None

    def _frame(self, index: int) -> Variable:
        shape = frame_shape(self._variable)
        assert shape, "only images have frames"
        return frame_of(self._variable, index, shape)


def _numbered_names(count: int, stem_at: Callable[[int], str], endings: list[str]) -> LazyNames:
    """Return each of `count` stems with each ending."""
    each = len(endings)
    return LazyNames(count * each, lambda at: stem_at(at // each) + endings[at % each])
