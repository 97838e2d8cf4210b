"""The parts of a set, and the checks that every family makes of them."""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np

from vfs.arrays.array import little_endian
from vfs.arrays.blocks import Tiling
from vfs.base.errors import InputError, UsageError
from vfs.base.problems import Problem
from vfs.base.spelling import did_you_mean
from vfs.hdf5.inventory import Item, Value, comparable_bytes
from vfs.inputs.context import Context
from vfs.inputs.split.entry import MergedObject, Source
from vfs.inputs.split.rules import Rules
from vfs.steps.expression import Formula, Values
from vfs.storage.input_file import InputFile

MAX_READ_TO_COMPARE = 256 * 2**20  # the bytes of large datasets, in all the parts of one set
RANK = "rank"  # in a formula: the part's position, counted from 0


class Part(NamedTuple):
    """One file of a set, with every object that it holds."""

    number: int
    name: str  # as messages give it; it may start with a directory
    file: InputFile  # of a part that is itself a merge, only its path and its time are known
    items: Mapping[str, Item]
    merged: Mapping[str, MergedObject] | None = None  # the objects of a part that is a merge

    @property
    def source(self) -> Source:
        return self.file if self.merged is None else self.merged

    @property
    def is_netcdf(self) -> bool:
        if self.items["/"].attribute("_NCProperties"):
            return True
        items = self.items.values()
        return any(item.is_bare_dimension or item.attribute("_Netcdf4Dimid") for item in items)

    def entry(self, path: str) -> MergedObject:
        """Return an object of this part, to go into a merge as it is."""
        if self.merged is None:
            return MergedObject(path, self.file, self.items[path], self.items[path])
        entry = self.merged[path]
        return replace(
            entry, rule="", edits=dict(entry.edits), differs=False, differing_attributes=[]
        )

    def item(self, path: str) -> Item:
        """Return an object that the part must have."""
        if path not in self.items:
            raise self.fault(f"{path} is missing, though other parts have it")
        return self.items[path]

    def fault(self, cause: str) -> InputError:
        return InputError(self.file.path, cause)

    def value(self, path: str, attribute: str = "") -> Value | None:
        """Return what is known of a dataset's values, or of those of an object's attribute."""
        item = self.items.get(path)
        if item is None:
            return None
        return item.attribute(attribute) if attribute else item.value

    def integers(self, path: str, attribute: str = "") -> tuple[int, ...]:
        """Return counts or positions that the part must have."""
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
    name: str  # of the merged file
    rules: Rules
    found: Mapping[int, Part | InputError]
    path_of: Callable[[int], str]
    # Reads a file of the given name that lies by the parts or the merged file, if there is one.
    companion: Callable[[str], Part | None]
    # Gives the name, and each dataset's blocks, of a whole set of another step with more parts.
    larger_step: Callable[[], tuple[str, Mapping[str, Tiling]] | None]
    is_series: bool = False
    first_number: int = 0
    warnings: list[Problem] = field(default_factory=list)
    _bytes_to_compare: int = MAX_READ_TO_COMPARE
    _results: dict[Hashable, int] = field(default_factory=dict)  # of formulas, by their input

    def __getitem__(self, number: int) -> Part:
        part = self.found.get(number)
        if part is None:
            raise InputError(self.path_of(number), f"part {number} is missing")
        if isinstance(part, InputError):
            raise part.copy()
        return part

    def first(self, count: int) -> list[Part]:
        """Return so many parts, whose numbers have no gap."""
        if count < 1:
            raise self[self.first_number].fault(f"it says that the set has {count} parts")
        return [self[self.first_number + rank] for rank in range(count)]

    def all(self) -> list[Part]:
        """Return the parts up to the last, whose numbers have no gap."""
        return self.first(max(self.found) + 1 - self.first_number)

    def counted(self, count: int) -> list[Part]:
        """Return so many parts, whose numbers may have gaps where tiles of land have no file."""
        numbers = sorted(self.found)
        if len(numbers) < count:
            expected = range(self.first_number, self.first_number + count)
            absent = next(number for number in expected if number not in self.found)
            cause = f"part {absent} or another is missing: there are {len(numbers)} of {count}"
            raise InputError(self.path_of(absent), cause)
        return [self[number] for number in numbers[: max(count, 1)]]

    def stated_count(self) -> int | None:
        """Return how many parts --part-count says that there are, if it was given."""
        formula = self.rules.part_count
        return self.evaluate(formula, self[min(self.found)]) if formula else None

    def evaluate(self, formula: Formula, part: Part, path: str = "/") -> int:
        """Work out a formula of a part's numbers. The attributes of `path` are among its names."""
        named = {name.text: self._numbers(formula, part, path, name.text) for name in formula.names}
        key = formula, *named.values()
        if key not in self._results:
            values = {name: Values(np.array(numbers)) for name, numbers in named.items()}
            try:
                result = np.ravel(formula.evaluate(values).values)
            except (UsageError, ValueError) as mistake:
                raise part.fault(str(mistake)) from None
            if len(result) != 1 or not (0 <= result[0] < 2**62 and result[0] % 1 == 0):
                shown = ", ".join(f"{number:g}" for number in result.astype(float))
                raise part.fault(
                    f"{formula.label} {formula.text} is {shown} here, not one whole number from 0"
                )
            self._results[key] = int(result[0])
        return self._results[key]

    def _numbers(self, formula: Formula, part: Part, path: str, name: str) -> tuple[float, ...]:
        if name == RANK:
            return (part.number - self.first_number,)
        holder, at, attribute = name.rpartition("@")
        places = [(path, name), ("/" + name.strip("/"), ""), ("/", name)]
        for place in [("/" + holder.strip("/"), attribute)] if at else places:
            value = part.value(*place)
            if value and value.numbers:
                return value.numbers
        known = [each[1:] for each, item in part.items.items() if item.value.numbers]
        known += [each for each, value in part.items["/"].attributes if value.numbers]
        hint = did_you_mean(name, [RANK, *known]).removesuffix("?")
        raise part.fault(f"{formula.label} {formula.text}: it has no number called {name}{hint}")

    def differ(self, path: str, parts: Sequence[Part]) -> bool | None:
        """Return whether a dataset differs between these parts. None means too large to tell."""
        items = [part.items[path] for part in parts]
        if len({(item.shape, _type_of(item)) for item in items}) > 1:
            return True
        digests = {item.value.digest for item in items}
        if len(digests - {None}) > 1:
            return True
        if None not in digests or len(parts) == 1:
            return False
        nbytes = prod(items[0].shape) * items[0].itemsize
        is_readable = all(item.spec and not item.is_elsewhere for item in items)
        if not is_readable or nbytes * len(parts) > self._bytes_to_compare:
            return None
        first = self._digest(path, parts[0])
        return any(self._digest(path, part) != first for part in parts[1:])

    def _digest(self, path: str, part: Part) -> bytes:
        array, digest = part.entry(path).array(self.context), hashlib.blake2b()
        self._bytes_to_compare -= array.nbytes
        is_float = array.dtype.kind == "f"
        for piece in (array := little_endian(array)).pieces():
            digest.update(comparable_bytes(np.frombuffer(piece, array.dtype if is_float else "u1")))
        return digest.digest()

    def warn(self, path: str, cause: str, consequence: str) -> None:
        """Note a warning. In `consequence`, {} stands for the merged file's name."""
        self.warnings.append(Problem(path, cause, consequence.format(self.name), is_warning=True))


def _type_of(item: Item) -> Hashable:
    """Return what is equal for types that differ at most in byte order or in room for text."""
    if item.spec is None:
        return item.stored_type
    return "text" if item.spec.dtype.kind == "S" else item.spec.dtype.newbyteorder("<")


def require_agreement(parts: Sequence[Part], path: str, *attributes: str) -> None:
    """Refuse parts in which a dataset, or these attributes of an object, aren't the same."""
    for attribute in attributes or ("",):
        values = [part.value(path, attribute) for part in parts]
        odd, usual = odd_one_out([value and (value.digest or b"") for value in values])
        if odd is not None:
            raise parts[odd].fault(
                f"{label(path, attribute)} is {shown(values[odd]) or 'one thing'} here but "
                f"{shown(values[usual]) or 'another'} in {parts[usual].name}: "
                "the parts are of different steps or runs"
            )


def odd_one_out(values: Sequence[Hashable]) -> tuple[int | None, int]:
    """Return the positions of a value that differs from the most common one, and of that one."""
    positions: dict[Hashable, list[int]] = {}
    for position, value in enumerate(values):
        positions.setdefault(value, []).append(position)
    usual = max(positions.values(), key=len)[0]
    return next((i for i, value in enumerate(values) if value != values[usual]), None), usual


def shown(value: Value | None) -> str:
    """Return a value as a message gives it, or "" if it is too long for that."""
    if value is None:
        return "missing"
    if value.text is not None and len(value.text) <= 40:
        return repr(value.text)
    if value.numbers and len(value.numbers) <= 8:
        return ", ".join(map(str, value.numbers))
    return ""
