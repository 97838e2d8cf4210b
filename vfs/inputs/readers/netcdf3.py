"""The header of a classic netCDF file (CDF-1, 2 or 5), which tells where every value lies.

A variable of fixed size is one run of big-endian bytes. The variables on the unlimited dimension
follow, interleaved: a record holds one entry of each. The header has no checksum, so whatever in it
is redundant is checked.
"""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType, Shape
from vfs.arrays.dataset import Stored
from vfs.arrays.strided import Strided
from vfs.base.errors import BadData, InputError
from vfs.base.limits import MAX_ARRAY_BYTES
from vfs.base.names import safe_name
from vfs.base.spec import ArraySpec
from vfs.hdf5.types import decoded
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

MAX_HEADER_BYTES = 32 * 2**20
MAX_NAMES = 200_000  # of dimensions, variables and attributes together
MAX_AXES = 32  # which is HDF5's limit, and so a merged file's
_MAX_NAME_BYTES = 1024
_FIRST_READ_BYTES = 2**13

_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of the header's lists
_TYPES = dict(enumerate(map(np.dtype, ("i1", "S1", ">i2", ">i4", ">f4", ">f8")), 1))
_CDF5_TYPES = _TYPES | dict(enumerate(map(np.dtype, ("u1", ">u2", ">u4", ">i8", ">u8")), 7))


class Attribute(NamedTuple):
    """An attribute's values as they are stored."""

    dtype: DType
    data: bytes

    def values(self) -> NDArray[Any]:
        """Return a list of numbers in the machine's byte order, or the text as one string."""
        if self.dtype.kind == "S":
            return np.array(self.data, f"S{max(len(self.data), 1)}")
        return np.frombuffer(self.data, self.dtype).astype(self.dtype.newbyteorder("="))


class ClassicVariable(NamedTuple):
    """A variable, and the offset of its first value in the file."""

    dims: tuple[str, ...]
    spec: ArraySpec
    attributes: dict[str, Attribute]
    offset: int
    has_records: bool

    @property
    def run_bytes(self) -> int:
        """The bytes that lie together: all of them, or those in one record."""
        shape = self.spec.shape[1:] if self.has_records else self.spec.shape
        return prod(shape) * self.spec.dtype.itemsize


class Header(NamedTuple):
    """All that a file holds, apart from the values of its variables."""

    dimensions: dict[str, int]  # their lengths
    unlimited: str | None  # the dimension of the records
    attributes: dict[str, Attribute]
    variables: dict[str, ClassicVariable]
    record_bytes: int
    header_bytes: int

    def stride_of(self, variable: ClassicVariable) -> int:
        """Return the bytes from one entry to the next, or 0 if all values lie together."""
        is_interleaved = variable.has_records and variable.run_bytes < self.record_bytes
        return self.record_bytes if is_interleaved else 0

    def end_of(self, variable: ClassicVariable) -> int:
        """Return how long the file must be to hold all of a variable."""
        if not prod(variable.spec.shape):
            return 0
        earlier_records = variable.spec.shape[0] - 1 if variable.has_records else 0
        return variable.offset + earlier_records * self.record_bytes + variable.run_bytes

    def check_size(self, file: InputFile) -> None:
        """Raise `InputError` if the file ends early. The netCDF library would read zeros there."""
        needed = max(map(self.end_of, self.variables.values()), default=0)
        if file.size < needed:
            raise InputError(file.path, f"truncated: {file.size} of {needed} bytes are there")


def read_header(storage: Storage, file: InputFile) -> Header:
    """Parse and check a file's header. Damage is an `InputError`."""
    require_worker_thread()
    try:
        return _Parser(storage, file).header()
    except BadData as damage:
        raise InputError(file.path, f"its netCDF header is damaged: {damage}") from None


def header_of(storage: Storage, file: InputFile) -> Header:
    """Return a file's header, which is kept in the memory cache."""
    read = partial(read_header, storage, file)
    return storage.cache.get((file, "netCDF header"), read, _size_of, pinned=True)


def _size_of(header: Header) -> int:
    attributes = len(header.attributes)
    attributes += sum(len(variable.attributes) for variable in header.variables.values())
    return header.header_bytes + 700 * len(header.variables) + 250 * attributes


def stored_array(
    storage: Storage, file: InputFile, offset: int, stride: int, spec: ArraySpec
) -> Array:
    """Return the values that start at `offset`. A `stride` of 0 means that they lie together."""
    if not stride:
        return Stored(storage, file, offset, spec)
    rest = ArraySpec((max(file.size - offset, 0),), np.dtype(np.uint8))
    return Strided(Stored(storage, file, offset, rest), stride, spec)


def _padded(length: int) -> int:
    return length + -length % 4


class _Parser:
    """Reads the fields of one header in order. No length in it is trusted before it is checked."""

    def __init__(self, storage: Storage, file: InputFile) -> None:
        self._storage = storage
        self._file = file
        self._data = b""
        self._at = 0
        self._names = 0
        magic = self._take(4)
        if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            raise InputError(file.path, "not a classic netCDF file")
        version = magic[3]
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8
        self._types = _CDF5_TYPES if version == 5 else _TYPES

    def header(self) -> Header:
        records = self._count()
        dimensions = {name: self._count() for name in self._list(_DIMENSIONS)}
        unlimited = [name for name, length in dimensions.items() if length == 0]
        if len(unlimited) > 1:
            raise BadData(f"{unlimited[0]} and {unlimited[1]} are both unlimited")
        attributes = self._attributes()
        numbered = list(dimensions.items())
        variables = {name: self._variable(name, numbered) for name in self._list(_VARIABLES)}

        in_record = [each for each in variables.values() if each.has_records]
        record_bytes = sum(_padded(each.run_bytes) for each in in_record)
        if len(in_record) == 1:  # the one case in which records aren't padded
            record_bytes = in_record[0].run_bytes
        if records == 256**self._count_bytes - 1:  # it was streamed, so only its size tells
            start = min((each.offset for each in in_record), default=self._file.size)
            records = -(-max(self._file.size - start, 0) // max(record_bytes, 1))
        if max([records * max(record_bytes, 1), *dimensions.values()]) > MAX_ARRAY_BYTES:
            raise BadData("its dimensions are past the limit on size")
        for name, each in variables.items():
            if each.has_records:
                spec = each.spec._replace(shape=(records, *each.spec.shape[1:]))
                variables[name] = each._replace(spec=spec)
        dimensions |= dict.fromkeys(unlimited, records)
        _check_places(variables, self._at, record_bytes)
        record_dimension = unlimited[0] if unlimited else None
        return Header(dimensions, record_dimension, attributes, variables, record_bytes, self._at)

    def _variable(self, name: str, dimensions: list[tuple[str, int]]) -> ClassicVariable:
        """Read one variable. Its unlimited dimension still has the length 0."""
        axes = self._count()
        if axes > MAX_AXES:
            raise BadData(f"{name} has {axes} axes, past the limit of {MAX_AXES}")
        numbers = [self._count() for _ in range(axes)]
        if any(number >= len(dimensions) for number in numbers):
            raise BadData(f"{name} lies on a dimension that the file doesn't have")
        dims = tuple(dimensions[number][0] for number in numbers)
        shape: Shape = tuple(dimensions[number][1] for number in numbers)
        if 0 in shape[1:]:
            raise BadData(f"the unlimited dimension isn't the first of {name}")
        attributes = self._attributes()
        spec = ArraySpec(shape, self._type())
        stated_bytes = self._count()
        variable = ClassicVariable(
            dims, spec, attributes, self._integer(self._offset_bytes), has_records=0 in shape
        )
        nbytes = variable.run_bytes
        if nbytes > MAX_ARRAY_BYTES:
            raise BadData(f"{name} is past the limit on size")
        # The field can't hold 4 GiB, and scipy leaves it 0 while there are no records.
        if nbytes < 2**32 - 4 and stated_bytes not in (nbytes, _padded(nbytes), 0):
            raise BadData(f"{name} takes {stated_bytes} bytes, but its shape needs {nbytes}")
        return variable

    def _attributes(self) -> dict[str, Attribute]:
        attributes = {}
        for name in self._list(_ATTRIBUTES):
            dtype = self._type()
            attributes[name] = Attribute(dtype, self._take(self._count() * dtype.itemsize))
        return attributes

    def _list(self, tag: int) -> Iterator[str]:
        """Yield the name of each element of a list. The caller reads the rest of the element."""
        at, found, count = self._at, self._integer(4), self._count()
        if found != tag and (found or count):
            raise BadData(f"no list starts at byte {at}")
        self._names += count
        if self._names > MAX_NAMES:
            raise BadData(f"it is past the limit of {MAX_NAMES} names")
        seen = set()
        for _ in range(count):
            at, length = self._at, self._count()
            if not 0 < length <= _MAX_NAME_BYTES:
                raise BadData(f"no name starts at byte {at}")
            name = decoded(self._take(length).partition(b"\0")[0])
            if tag != _ATTRIBUTES or not name:
                name = safe_name(name)
            if name in seen:
                raise BadData(f"the name {name} is used twice")
            seen.add(name)
            yield name

    def _type(self) -> DType:
        code = self._integer(4)
        if code not in self._types:
            raise BadData(f"byte {self._at - 4} has the unknown type {code}")
        return self._types[code]

    def _count(self) -> int:
        return self._integer(self._count_bytes)

    def _integer(self, nbytes: int) -> int:
        return int.from_bytes(self._take(nbytes), "big")

    def _take(self, length: int) -> bytes:
        """Return the next bytes, and skip the padding after them."""
        start = self._at
        self._at += _padded(length)
        if self._at > len(self._data):
            self._read_more()
        return self._data[start : start + length]

    def _read_more(self) -> None:
        if self._at > self._file.size:
            cause = "truncated or damaged: its netCDF header goes past the end of the file"
            raise InputError(self._file.path, cause)
        if self._at > MAX_HEADER_BYTES:
            raise BadData(f"it is past the limit of {MAX_HEADER_BYTES} bytes")
        self._data = self._storage.read_start(self._file, max(2 * self._at, _FIRST_READ_BYTES))


def _check_places(variables: dict[str, ClassicVariable], header_bytes: int, record: int) -> None:
    """Refuse variables that overlap each other or the header, or that stick out of their record."""
    filled = [(name, each) for name, each in variables.items() if prod(each.spec.shape)]
    filled.sort(key=lambda pair: (pair[1].has_records, pair[1].offset))
    first_record = min((each.offset for _, each in filled if each.has_records), default=0)
    end = header_bytes
    for name, variable in filled:
        if variable.offset < end:
            raise BadData(f"{name} overlaps what lies before it")
        end = variable.offset + variable.run_bytes
        if variable.has_records and end > first_record + record:
            raise BadData(f"{name} lies outside the record")
