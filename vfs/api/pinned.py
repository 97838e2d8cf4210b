"""What an engine's tasks carry: a reference from which each worker rebuilds the same plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from vfs.api.process import this_process
from vfs.api.request import Request, StrPath
from vfs.api.snapshot import Snapshot
from vfs.api.tree import Tree
from vfs.errors import InputError, UsageError

_SINCE = "since the read was planned; plan it anew"


class Plan(Protocol):
    @property
    def digest(self) -> bytes:
        """Of the files behind it, wherever they lie, and of what is taken from them."""

    @property
    def weight(self) -> int:
        """Bytes that it holds in memory."""


P = TypeVar("P", bound=Plan)


@dataclass(frozen=True)
class Pinned(Generic[P]):
    """`make(snapshot, *arguments)`, which must come out as it did where this was made."""

    request: Request
    make: Callable[..., P]
    arguments: tuple[object, ...]
    digest: bytes

    def find(self) -> tuple[Snapshot, P]:
        """Indexes the input once in a process, however many tasks ask."""
        snapshot = this_process().snapshot(
            self.request, lambda held: self._is_in(held) or held.is_current()
        )
        try:
            plan = _plan(snapshot, self.make, self.arguments)
        except FileNotFoundError as error:
            raise snapshot.changed(f"{error.filename} has gone {_SINCE}") from None
        if plan.digest != self.digest:
            raise snapshot.changed(f"the files or trains to be read have changed {_SINCE}")
        return snapshot, plan

    def _is_in(self, snapshot: Snapshot) -> bool:
        try:
            return _plan(snapshot, self.make, self.arguments).digest == self.digest
        except (FileNotFoundError, InputError):
            return False


def pin(
    input: StrPath | Tree, options: Mapping[str, object], make: Callable[..., P], *arguments: object
) -> tuple[Pinned[P], P]:
    if not isinstance(input, Tree):
        snapshot = this_process().snapshot(Request.of(input, options))
    elif given := [name for name, value in options.items() if value is not None]:
        raise UsageError(f"option {given[0]}: an open tree has its options; give it to vfs.open")
    else:
        snapshot = input.snapshot()
    plan = _plan(snapshot, make, arguments)
    return Pinned(snapshot.request, make, arguments, plan.digest), plan


def _plan(snapshot: Snapshot, make: Callable[..., P], arguments: tuple[object, ...]) -> P:
    build = partial(make, snapshot, *arguments)
    key = (snapshot.tree.context, make, arguments)
    plan: P = snapshot.storage.cache.get(key, build, attrgetter("weight"), index=True)
    return plan
