"""Virtual files: a variable in a format, and small texts."""

import contextlib
import json
from collections.abc import Callable, Hashable, Iterable
from math import prod

from vfs.arrays.content import Content, Holding, Literal
from vfs.base.errors import InputError
from vfs.formats.format import Format
from vfs.model import Variable
from vfs.steps.reductions import work_out
from vfs.storage.blocking import require_worker_thread, try_without_blocking
from vfs.storage.cache import OwnedCache
from vfs.storage.input_file import Origin
from vfs.tree.nodes import File, GeneratedFile


class ArrayFile(File):
    """A variable in a format that accepts it."""

    def __init__(self, variable: Variable, format: Format) -> None:
        self.origin = variable.origin
        self.identity = variable.identity, format.extension
        self.format = format
        self._variable = variable
        self._content: Content | None = None

    @property
    def variable(self) -> Variable:
        return self._variable

    def content(self) -> Content:
        content = self._built()
        # Here, at opening, a mount knows who waits, and no read of the kernel's is tied up.
        if self._variable.made_of and not isinstance(content, Literal):
            holds = work_out(self._variable)
            if holds:
                return Holding(content, holds)
        return content

    def size(self) -> int:
        return self._built().nbytes

    def _built(self) -> Content:
        if self._content is None:
            self._content = self.format.build(self._variable)
        return self._content

    def listed_size(self) -> int | None:
        variable = self._variable
        shape, _, has_variable_text = variable.spec
        with contextlib.suppress(InputError):
            if not has_variable_text and self.format.is_arithmetic(variable):
                return self.size()
            # Once `ls -l` has asked for one lone value's size, this spares it a request for each.
            if prod(shape) == 1 and variable.array().is_being_read:
                return try_without_blocking(self.size)
        return None


def text_file(origin: Origin, lines: Callable[[], Iterable[str]]) -> GeneratedFile:
    def make() -> Content:
        require_worker_thread()
        text = "".join(f"{line}\n" for line in lines())
        return Literal(text.encode("utf-8", "backslashreplace"))

    return GeneratedFile(origin, make)


def json_file(origin: Origin, value: Callable[[], object]) -> GeneratedFile:
    # A byte of a name that isn't UTF-8 comes out as \udcXX, which is JSON's own escape for it.
    return text_file(origin, lambda: [json.dumps(value(), indent=2, ensure_ascii=False)])


def kept_json(
    origin: Origin, identity: Hashable, cache: OwnedCache, value: Callable[[], object]
) -> GeneratedFile:
    """Made once for all lookups, as long as the cache has room."""

    def make() -> Content:
        return cache.get(identity, json_file(origin, value).content, lambda text: text.nbytes)

    return GeneratedFile(origin, make, identity)
