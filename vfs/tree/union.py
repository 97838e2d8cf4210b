"""Directories in which several things can claim one name, and none is hidden."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from vfs.base.names import SECOND_NAME
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin
from vfs.tree.nodes import Directory, Layer, Named, Node

T = TypeVar("T")


class Contested(Directory, Generic[T]):
    """A directory in which the first claim on a name gets it.

    Each later claim gains `~2`, as often as it takes to be free.
    """

    @abstractmethod
    def claims(self, name: str) -> Iterator[tuple[T, Node]]:
        """Yield each claimant of the name, and what it would give, in order."""

    def lookup(self, name: str) -> Node | None:
        for _, node in self.claims(name):
            return node
        stem = name
        while stem.endswith(SECOND_NAME):
            stem = stem.removesuffix(SECOND_NAME)
            for second, _, node in self._settled(stem):
                if second == name:
                    return node
        return None

    def name_for(self, name: str, is_ours: Callable[[T], bool]) -> str | None:
        """Return the name under which one claimant of `name` opens, or None if it has no claim."""
        return next(
            (given for given, claimant, _ in self._settled(name) if is_ours(claimant)), None
        )

    def _settled(self, name: str) -> Iterator[tuple[str, T, Node]]:
        """Yield the name that each claim on `name` ends up with."""
        for rank, (claimant, node) in enumerate(self.claims(name)):
            if rank:
                name += SECOND_NAME
                while any(self.claims(name)):
                    name += SECOND_NAME
            yield name, claimant, node


class Union(Contested[Directory]):
    """Several directories shown as one. The layers go from the input's own names to ours."""

    def __init__(self, origin: Origin, layers: Sequence[Directory]) -> None:
        self.origin = origin
        self._layers = layers

    def claims(self, name: str) -> Iterator[tuple[Directory, Node]]:
        for layer in self._layers:
            if node := layer.lookup(name):
                yield layer, node

    def names(self) -> Sequence[str]:
        require_worker_thread()  # how many names there are is known only once the work is done
        names = (self._listed(name, layer) for layer in self._layers for name in layer.names())
        return sorted(filter(None, names))

    def why_not(self, name: str) -> str:
        return next(filter(None, (layer.why_not(name) for layer in self._layers)), "")

    def members(self, name: str) -> Iterator[Named]:
        for layer in self._layers:
            yield from layer.members(name)

    def _listed(self, name: str, layer: Directory) -> str | None:
        if not any(each.lookup(name) for each in self._layers[: self._layers.index(layer)]):
            return name
        return self.name_for(name, lambda claimant: claimant is layer)


class Deferred(Directory):
    """A directory that `open` gives whenever it is listed or searched. It keeps nothing alive."""

    def __init__(self, origin: Origin, open: Callable[[], Directory]) -> None:
        self.origin = origin
        self._open = open

    def names(self) -> Sequence[str]:
        return self._open().names()

    def lookup(self, name: str) -> Node | None:
        return self._open().lookup(name)

    def why_not(self, name: str) -> str:
        return self._open().why_not(name)

    def members(self, name: str) -> Iterator[Named]:
        return self._open().members(name)


def unlisted(layer: Directory) -> Directory:
    """Return a layer whose names open, but aren't listed."""
    return Layer(layer.origin, list, layer.lookup)
