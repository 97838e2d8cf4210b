"""Virtual files: a variable or a group in a format, and small texts."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from math import prod

from vfs.arrays.content import Content, Holding, Literal
from vfs.base.errors import InputError
from vfs.formats.description import json_content, text_content
from vfs.formats.format import Format
from vfs.formats.registry import Choice
from vfs.model.group import Group
from vfs.model.variable import UNKNOWN, Variable
from vfs.steps.reductions import work_out
from vfs.storage.blocking import try_without_blocking
from vfs.storage.input_file import Origin
from vfs.tree.nodes import File, GeneratedFile


def formatted_file(choice: Choice, name: str = "") -> File:
    """Return the file. `name` is what its path calls the subject, with any steps."""
    format, subject = choice
    if format.is_array:
        assert isinstance(subject, Variable)
        return ArrayFile(subject, format)
    identity = subject.identity, format.ending
    if format.names_its_neighbours:
        subject = subject._replace(name=name)
    origin = format.origin_of(subject) if format.origin_of else subject.origin
    if format.streams_values and isinstance(subject, Variable):
        return _StreamedFile(subject, format, origin)
    return GeneratedFile(origin, partial(_build, format, subject), identity)


def _build(format: Format[Variable] | Format[Group], subject: Variable | Group) -> Content:
    """Make the file's content. A format is always given the exact shape."""
    if isinstance(subject, Variable) and UNKNOWN in subject.spec.shape:
        subject = subject._replace(spec=subject.spec._replace(shape=subject.shape))
        if not format.accepts(subject):  # type: ignore[arg-type]
            cause = f"{subject.label} is {subject.shape}, and {format.ending} holds {format.holds}"
            raise InputError(subject.origin.files[0].path, cause)
    return format.build(subject)  # type: ignore[arg-type]


class _StreamedFile(File):
    """A variable in a format that reads its values only when the file is read."""

    def __init__(self, variable: Variable, format: Format[Variable], origin: Origin) -> None:
        self.origin = origin
        self.identity = variable.identity, format.ending
        self.format = format
        self._variable = variable
        self._content: Content | None = None

    def content(self) -> Content:
        content = self._built()
        # Here, at opening, a mount knows who waits, and no read of the kernel's is tied up.
        if self._variable.computations and not isinstance(content, Literal):
            holds = work_out(self._variable)
            if holds:
                return Holding(content, holds)
        return content

    def size(self) -> int:
        return self._built().nbytes

    def _built(self) -> Content:
        if self._content is None:
            self._content = _build(self.format, self._variable)
        return self._content


class ArrayFile(_StreamedFile):
    """A variable in an array format that accepts it."""

    def __init__(self, variable: Variable, format: Format[Variable]) -> None:
        super().__init__(variable, format, variable.origin)

    @property
    def variable(self) -> Variable:
        """The values that the file holds."""
        return self._variable

    def listed_size(self) -> int | None:
        variable = self._variable
        shape, _, has_variable_text = variable.spec
        if UNKNOWN in shape:
            return None
        with contextlib.suppress(InputError):
            if not has_variable_text and self.format.is_arithmetic(variable):
                return self.size()
            # Once `ls -l` has asked for one lone value's size, this spares it a request for each.
            if prod(shape) == 1 and variable.array().is_being_read:
                return try_without_blocking(self.size)
        return None


def text_file(origin: Origin, lines: Callable[[], Iterable[str]]) -> GeneratedFile:
    return GeneratedFile(origin, partial(text_content, lines))


def json_file(origin: Origin, value: Callable[[], object]) -> GeneratedFile:
    return GeneratedFile(origin, partial(json_content, value))
