"""The endings that a name takes, and the one way from `NAME.ENDING` to a file or directory.

Keys, trains, frames, RUN values, datasets, sources and aliases all come through here. A new view of
them is a `Form` in one of the two tables; an array format gets its own by being in `FORMATS`.
"""

import contextlib
import posixpath
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from vfs.arrays.content import Content
from vfs.formats.registry import FORMATS
from vfs.formats.table import DIALECTS, MAX_VALUES, fits_table
from vfs.inputs.names import safe_name
from vfs.model import Alias, DetectorGroup, Group, KeyGroup, KeyVariable, Named, Scope, Variable
from vfs.steps.registry import MAX_STEPS, apply_steps
from vfs.steps.results import StepError
from vfs.storage.input_file import Origin
from vfs.tree.cxi import crystfel_geometry, cxi_file, pyfai_geometry
from vfs.tree.files import ArrayFile, kept_json
from vfs.tree.frames import FramesDirectory, has_frames
from vfs.tree.netcdf import fits_netcdf, group_netcdf, key_netcdf
from vfs.tree.nodes import Directory, GeneratedFile, Layer, Link, Node
from vfs.tree.tables import frames_table, group_table, train_lines, variable_table
from vfs.tree.trains import KeyDirectory
from vfs.tree.union import Union
from vfs.tree.view import View

T = TypeVar("T", bound=Named)

# What `safe_name` makes of a name in HDF5 that no directory can hold.
_STAND_IN = re.compile(r"%2E%2E|.{50,}~[0-9a-f]{16}", re.DOTALL)


@dataclass(frozen=True)
class Form(Generic[T]):
    """What an ending after a name gives: a file or a directory."""

    ending: str  # with its dot; empty for the name alone
    node: Callable[[T, View], Node]
    accepts: Callable[[T], bool]  # reads no values
    listed_with: str | None = None  # a word of --list; array formats go by --format
    holds: str = ""  # for the hint where it doesn't accept something
    needs_all_files: bool = True  # or else it opens while a file can't be read
    # Programs could create such a name under --scratch before runfs had it; see `View.opens`.
    is_recent: bool = False


def _file(
    ending: str, make: Callable[[Any], Content], accepts: Callable[[Any], bool], **rest: Any
) -> Form[Any]:
    """A form whose bytes are made on first use."""

    def node(named: Named, view: View) -> Node:
        return GeneratedFile(named.origin, partial(make, named), (named.identity, ending))

    return Form(ending, node, accepts, **rest)


def _bare_name(variable: Variable, view: View) -> Node:
    if isinstance(variable, KeyVariable):
        return KeyDirectory(variable, view, resolve)
    return FramesDirectory(variable, view, resolve, digits=4)


def _description(named: Named, view: View) -> Node:
    assert named.describe
    identity = (named.index_origin.fingerprint, named.identity, ".json")
    return kept_json(named.index_origin, identity, named.cache, named.describe)


def _is_key(variable: Variable) -> bool:
    return variable.scope is Scope.KEY


def _is_of_keys(group: Group) -> bool:
    return isinstance(group, KeyGroup)


def _of_detector(ending: str, make: Callable[[Any], Content], *, geometry: bool) -> Form[Any]:
    def accepts(group: Group) -> bool:
        return isinstance(group, DetectorGroup) and bool(group.geometry or not geometry)

    holds = "a whole detector" + " with --geometry" * geometry
    rest = {"listed_with": "detectors", "needs_all_files": False, "is_recent": True}
    return _file(ending, make, accepts, holds=holds, **rest)


def _is_whole(variable: Variable) -> bool:
    """As against a train or a frame."""
    return variable.scope in (Scope.KEY, Scope.DATASET)


def _by_ending(*forms: Form[T]) -> dict[str, Form[T]]:
    return {form.ending: form for form in forms}


_JSON: Form[Any] = Form(
    ".json", _description, lambda named: bool(named.describe), "whole", needs_all_files=False
)

VARIABLE_FORMS: dict[str, Form[Variable]] = _by_ending(
    Form(
        "",
        _bare_name,
        lambda variable: (
            _is_key(variable) or (variable.scope is Scope.TRAIN and has_frames(variable))
        ),
        "trains",
        needs_all_files=False,
    ),
    *(
        Form(
            f".{extension}",
            lambda variable, view, format=format: ArrayFile(variable, format),  # type: ignore[misc]
            format.accepts,
            holds=format.holds,
            is_recent=format.is_recent,
        )
        for extension, format in FORMATS.items()
    ),
    *(
        _file(
            f".{extension}",
            partial(variable_table, dialect),
            lambda variable: _is_whole(variable) and fits_table(variable.spec),
            listed_with="whole",
            holds=f"up to {MAX_VALUES:,} values a row",
        )
        for extension, dialect in DIALECTS.items()
    ),
    _JSON,
    _file(
        ".nc",
        key_netcdf,
        lambda variable: _is_key(variable) and fits_netcdf(variable),
        holds="whole keys of real numbers or text",
        is_recent=True,
    ),
    _file(".trains.txt", train_lines, _is_key, listed_with="whole"),
    Form(
        ".frames",
        lambda variable, view: FramesDirectory(variable, view, resolve),
        lambda variable: _is_whole(variable) and has_frames(variable),
        "frames",
    ),
    _file(
        ".frames.csv",
        frames_table,
        lambda variable: _is_key(variable) and has_frames(variable),
        listed_with="frames",
    ),
)

# Looking one of these up must not index the group, so each checks its files when it is read.
GROUP_FORMS: dict[str, Form[Group]] = _by_ending(
    *(
        _file(
            f".{extension}",
            partial(group_table, dialect),
            _is_of_keys,
            listed_with="whole",
            needs_all_files=False,
        )
        for extension, dialect in DIALECTS.items()
    ),
    _JSON,
    _file(".nc", group_netcdf, _is_of_keys, needs_all_files=False, is_recent=True),
    _of_detector(".cxi", cxi_file, geometry=False),
    _of_detector(".geom", crystfel_geometry, geometry=True),
    _of_detector(".poni", pyfai_geometry, geometry=True),
)

ENDINGS = frozenset({*VARIABLE_FORMS, *GROUP_FORMS})
DOTS = range(1 + max(ending.count(".") for ending in ENDINGS))


def _forms_of(named: Named) -> dict[str, Form[Any]]:
    return VARIABLE_FORMS if isinstance(named, Variable) else GROUP_FORMS


def listed_endings(named: Named, view: View) -> list[str]:
    """Those under which the view lists it."""
    endings = [
        ending
        for ending, form in _forms_of(named).items()
        if form.listed_with and view.shows(form.listed_with) and form.accepts(named)
    ]
    if isinstance(named, Variable) and (not _is_key(named) or view.shows("whole")):
        endings += [f".{extension}" for extension in view.extensions(named)]
    return endings


def node_of(named: Named, ending: str, view: View) -> Node | None:
    """None if it doesn't take the ending."""
    form = _forms_of(named).get(ending)
    if form is None:
        return None
    if form.needs_all_files:
        named.check_complete()
    if not form.accepts(named):
        return None
    if form.is_recent and not view.opens(is_listed=ending in listed_endings(named, view)):
        return None
    return form.node(named, view)


def splits(name: str, dots: Iterable[int] = DOTS) -> Iterator[tuple[str, str]]:
    """Every stem and ending that a name can mean, longest stem first."""
    for count in dots:
        stem = name.rsplit(".", count)[0]
        if (ending := name[len(stem) :]) in ENDINGS and ending.count(".") == count:
            yield stem, ending


def resolve(
    name: str,
    find: Callable[[str], Named | None],
    view: View,
    dots: Iterable[int] = DOTS,
    node: Callable[[Named, str, View], Node | None] = node_of,
) -> Node | None:
    """What a name gives in a directory where `find` tells what each stem stands for."""
    for stem, ending in splits(name, dots):
        if named := find(stem):
            found = node(named, ending, view)
        elif "@" in stem and (named := _after_steps(stem, find)):
            found = node(named, ending, view._replace(has_scratch=False))
        else:
            continue
        if found:
            return found
    return None


def step_splits(stem: str) -> Iterator[tuple[str, str]]:
    """Every name and chain of steps that a stem can mean. A real name may hold `@` too, so the
    longest comes first.
    """
    for count in range(1, min(stem.count("@"), MAX_STEPS) + 1):
        name = stem.rsplit("@", count)[0]
        yield name, stem[len(name) + 1 :]


def _after_steps(stem: str, find: Callable[[str], Named | None]) -> Variable | None:
    for name, chain in step_splits(stem):
        if named := find(name):
            with contextlib.suppress(StepError):
                return apply_steps(named, chain) if isinstance(named, Variable) else None
            break
    return None


class FormLayer(Directory):
    """The names `STEM.ENDING` of a directory, for the endings with so many dots.

    With a layer of a `Union` for each number, the longer stem keeps a name that two claim:
    `a.shape.txt` is the text of `a.shape` before it is the shape of `a`.
    """

    def __init__(self, origin: Origin, view: View, dots: Sequence[int]) -> None:
        self.origin = origin
        self.view = view
        self.dots = dots

    def stems(self) -> Iterable[str]:
        """Those that are listed."""
        return ()

    @abstractmethod
    def find(self, stem: str) -> Named | None: ...

    def endings(self, stem: str) -> Iterable[str]:
        """Those under which a stem is listed."""
        return listed_endings(named, self.view) if (named := self.find(stem)) else ()

    def names(self) -> Sequence[str]:
        return sorted(
            stem + ending
            for stem in self.stems()
            for ending in self.endings(stem)
            if ending.count(".") in self.dots
        )

    def lookup(self, name: str) -> Node | None:
        return resolve(name, self.find, self.view, self.dots)


def form_layers(layer: Callable[[Sequence[int]], FormLayer], first: int = 1) -> list[FormLayer]:
    """A layer for each number of dots; with `first` 0, names with no ending too."""
    return [layer((dots,)) for dots in DOTS[first:]]


class GroupLayer(FormLayer):
    """The members of a group, with their endings."""

    def __init__(self, group: Group, view: View, dots: Sequence[int]) -> None:
        super().__init__(group.origin, view, dots)
        self.group = group

    def stems(self) -> Iterable[str]:
        members = self.group.members()
        return [safe_name(name) for name in members if isinstance(members[name], Variable)]

    def find(self, stem: str) -> Named | None:
        member = _member(self.group, stem)
        if member is None and self.view.opens(is_listed=False):
            return self.group.made_member(stem)
        if isinstance(member, Variable):
            member.group = self.group
        return None if isinstance(member, Alias) else member


def _member(group: Group, name: str) -> Variable | Group | Alias | None:
    members = group.members()
    if name in members:
        return members[name] if safe_name(name) == name else None
    if _STAND_IN.fullmatch(name):
        return next((members[key] for key in members if safe_name(key) == name), None)
    return None


def _subgroups(group: Group, view: View) -> Directory:
    """The directories and links among the members of a group."""

    def names() -> Sequence[str]:
        members = group.members().items()
        return sorted(safe_name(name) for name, each in members if not isinstance(each, Variable))

    def lookup(name: str) -> Node | None:
        member = _member(group, name)
        if isinstance(member, Alias):
            return Link(group.origin, posixpath.relpath(*map(_safe_path, member)))
        return group_directory(member, view) if isinstance(member, Group) else None

    return Layer(group.origin, names, lookup)


def _safe_path(path: str) -> str:
    return "/" + "/".join(safe_name(step) for step in path.split("/") if step)


def group_directory(group: Group, view: View) -> Directory:
    """An HDF5 group as a directory, with each dataset as plain files."""
    files = form_layers(partial(GroupLayer, group, view))
    return Union(group.origin, [_subgroups(group, view), *files])
