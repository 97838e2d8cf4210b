"""The parts of a set, and the checks that every family makes of them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.hdf5.inventory import Item, Value
from vfs.inputs.context import Context
from vfs.inputs.split.entry import MergedObject
from vfs.storage.input_file import InputFile


class Part(NamedTuple):
    """One file of a set, with every object that it holds."""

    number: int
    file: InputFile
    items: Mapping[str, Item]
    merged: Mapping[str, MergedObject] | None = (
        None  # if it is itself a merge; `file` then only names it
    )
    is_split_by_hand: bool = False  # a merge by --split

    def entry(self, path: str) -> MergedObject:
        """The object as this part has it."""
        if self.merged is None:
            return MergedObject(path, self.file, self.items[path])
        return replace(self.merged[path], rule="", edits=dict(self.merged[path].edits))

    def fault(self, cause: str) -> InputError:
        return InputError(self.file.path, cause)

    def value(self, path: str, attribute: str = "") -> Value | None:
        """Of a dataset, or of an object's attribute."""
        item = self.items.get(path)
        return item and (item.attribute(attribute) if attribute else item.value)

    def integers(self, path: str, attribute: str = "") -> tuple[int, ...]:
        """Counts or positions that the part must have."""
        value = self.value(path, attribute)
        numbers = value and value.numbers
        if not numbers or not all(number >= 0 and number % 1 == 0 for number in numbers):
            problem = "is missing" if value is None else "is not a count or a position"
            raise self.fault(f"{label(path, attribute)} {problem}")
        return tuple(map(int, numbers))

    def integer(self, path: str, attribute: str = "") -> int:
        return self.integers(path, attribute)[0]


def label(path: str, attribute: str = "") -> str:
    return f"attribute {attribute} of {path}" if attribute else path


@dataclass
class Parts:
    """All the files that are named as parts of a set. A family chooses those that count."""

    context: Context
    found: Mapping[int, Part | InputError]
    path_of: Callable[[int], str]
    # Reads a file of the given name that lies by the parts or the merged file, if there is one.
    companion: Callable[[str], Part | None]
    name: str
    is_series: bool = False
    warnings: list[Problem] = field(default_factory=list)

    def __getitem__(self, number: int) -> Part:
        part = self.found.get(number)
        if part is None:
            raise InputError(self.path_of(number), f"part {number} is missing")
        if isinstance(part, InputError):
            raise part.copy()
        return part

    def first(self, count: int) -> list[Part]:
        if count < 1:
            raise self[0].fault(f"it says that the set has {count} parts")
        return [self[number] for number in range(count)]

    def all(self, start: int = 0) -> list[Part]:
        return [self[number] for number in range(start, max(self.found) + 1)]

    def warn(self, path: str, cause: str, consequence: str) -> None:
        """In `consequence`, {} stands for the merged file's name."""
        self.warnings.append(Problem(path, cause, consequence.format(self.name), is_warning=True))


def require_agreement(parts: Sequence[Part], path: str, *attributes: str) -> None:
    """A dataset, or these attributes of an object, must be the same in all parts or in none."""
    for attribute in attributes or ("",):
        values = [part.value(path, attribute) for part in parts]
        odd, usual = odd_one_out([value and (value.digest or b"") for value in values])
        if odd is not None:
            raise parts[odd].fault(
                f"{label(path, attribute)} is {_shown(values[odd], 'one thing')} here but "
                f"{_shown(values[usual], 'another')} in {parts[usual].file.name}: "
                "the parts are of different steps or runs"
            )


def odd_one_out(values: Sequence[Any]) -> tuple[int | None, int]:
    """The position of a value that differs from the most common one, and of that."""
    positions: dict[Any, list[int]] = {}
    for position, value in enumerate(values):
        positions.setdefault(value, []).append(position)
    usual = max(positions.values(), key=len)[0]
    return next((i for i, value in enumerate(values) if value != values[usual]), None), usual


def _shown(value: Value | None, otherwise: str) -> str:
    if value is None:
        return "missing"
    return ", ".join(map(str, value.numbers)) if value.numbers else otherwise


def item_in(part: Part, path: str) -> Item:
    if path not in part.items:
        raise part.fault(f"{path} is missing, though other parts have it")
    return part.items[path]


def name_of(part: Part | InputError) -> str:
    return os.path.basename(part.path if isinstance(part, InputError) else part.file.path)
