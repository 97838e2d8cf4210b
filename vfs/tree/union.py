"""Several directories shown as one, with no name hidden."""

from collections.abc import Callable, Iterator, Sequence

from vfs.inputs.names import SECOND_NAME
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin
from vfs.tree.nodes import Directory, Layer, Node


class Union(Directory):
    """Layers of names as one directory.

    A name means what the earliest layer has under it. The same name in a later layer gains `~2`, as
    often as it takes to be free. So layers go from the input's own names to ours.
    """

    def __init__(self, origin: Origin, layers: Sequence[Directory]) -> None:
        self.origin = origin
        self._layers = layers

    def names(self) -> Sequence[str]:
        require_worker_thread()  # how many names there are is known only once the work is done
        names = []
        for depth, layer in enumerate(self._layers):
            for name in layer.names():
                if any(earlier.lookup(name) for earlier in self._layers[:depth]):
                    seconds = (second for second, by, _ in self._displaced(name) if by is layer)
                    if not (name := next(seconds, "")):
                        continue
                names.append(name)
        return sorted(names)

    def lookup(self, name: str) -> Node | None:
        if node := self._first(name):
            return node
        stem = name
        while stem.endswith(SECOND_NAME):
            stem = stem.removesuffix(SECOND_NAME)
            for second, _, node in self._displaced(stem):
                if second == name:
                    return node
        return None

    def name_for(self, layer: Directory, name: str) -> str:
        """What a layer's `name` is called here: itself, or its second name."""
        if not any(each.lookup(name) for each in self._layers[: self._layers.index(layer)]):
            return name
        return next((second for second, by, _ in self._displaced(name) if by is layer), name)

    def _first(self, name: str) -> Node | None:
        for layer in self._layers:
            if node := layer.lookup(name):
                return node
        return None

    def _displaced(self, name: str) -> Iterator[tuple[str, Directory, Node | None]]:
        """The second name, the layer and the node, for each claim on `name` after the first."""
        claims = [(layer, node) for layer in self._layers if (node := layer.lookup(name))]
        for layer, node in claims[1:]:
            name += SECOND_NAME
            while self._first(name):
                name += SECOND_NAME
            yield name, layer, node


def deferred(origin: Origin, open: Callable[[], Directory]) -> Directory:
    """A directory that `open` gives whenever it is listed or searched. It keeps nothing alive."""
    return Layer(origin, lambda: open().names(), lambda name: open().lookup(name))


def unlisted(layer: Directory) -> Directory:
    """A layer whose names open, but aren't listed."""
    return Layer(layer.origin, list, layer.lookup)
