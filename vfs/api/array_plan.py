"""A variable as Dask's tasks find it in any process, with all that it was computed from."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.api.process import digest_of, shared_files
from vfs.api.reading import find_variable, read_block
from vfs.api.tasks import check_files
from vfs.model.variable import Variable
from vfs.steps.derivation import Once, lineage
from vfs.steps.reductions import Reduction
from vfs.storage.input_file import InputFile
from vfs.tree.snapshot import Snapshot

# With more files behind it, a task leaves it to its reads to notice a change.
_MAX_FILES_CHECKED = 16


class ArrayPlan:
    """The variable at a path, after all those that it rests on. It reads no values.

    Each comes after its own operands, and has the same number in every process.
    """

    def __init__(self, snapshot: Snapshot, path: str) -> None:
        variable = find_variable(snapshot, path)
        files = shared_files(snapshot, variable.origin.files)
        self.variables: list[Variable] = []
        self._numbers: dict[Hashable, int] = {}
        # The boundaries take a pass over the index, which no task should repeat.
        boundaries = Once(lambda: variable.boundaries)
        self._add(variable._replace(array=Once(variable.array), find_boundaries=boundaries))
        deciders = [each for made in self.variables for each in made.deciders]
        self._deciding = {part.identity for each in deciders for part in lineage(each)}
        self.digest = digest_of(files, ascii((path, variable.spec, variable.recipe)).encode())
        trains = len(variable.trains.run_ids) if variable.trains else 0
        self.weight = (2000 + 48 * trains) * len(self.variables) + 200 * len(files)

    def _add(self, variable: Variable) -> None:
        for operand in variable.operands:
            self._add(operand)
        if self._numbers.setdefault(variable.identity, len(self.variables)) == len(self.variables):
            self.variables.append(variable)

    def number_of(self, variable: Variable) -> int:
        return self._numbers[variable.identity]

    def behind(self, number: int) -> list[int]:
        """Return the numbers of a variable and of those that it rests on, in ascending order."""
        return sorted(set(map(self.number_of, lineage(self.variables[number]))))

    def is_deciding(self, number: int) -> bool:
        """Return whether a later variable's length depends on this one's values, as in `@where`."""
        return self.variables[number].identity in self._deciding


def as_reduction(variable: Variable) -> Reduction:
    array = variable.array()
    assert isinstance(array, Reduction)
    return array


def check_few_files(snapshot: Snapshot, files: Sequence[InputFile]) -> None:
    if len(files) <= _MAX_FILES_CHECKED:
        check_files(snapshot, files)


def read_spans(spans: list[range], snapshot: Snapshot, variable: Variable) -> NDArray[Any]:
    """Return a range of each axis. It reads the least consecutive block that holds them."""
    array = variable.array()
    if not all(spans):
        return np.empty([len(span) for span in spans], array.dtype)
    entries = spans[0] if spans else range(1)
    check_few_files(snapshot, variable.boundaries.files_behind(*sorted([entries[0], entries[-1]])))
    if not spans:
        return read_block(array, 0, ())
    axis = next((at for at, span in enumerate(spans) if len(span) > 1), len(spans) - 1)
    corner = [min(span[0], span[-1]) for span in spans[: axis + 1]]
    start = sum(low * prod(array.shape[at + 1 :]) for at, low in enumerate(corner))
    along, inner = spans[axis], spans[axis + 1 :]
    extent = abs(along[-1] - along[0]) + 1
    block = read_block(array, start, (extent, *array.shape[axis + 1 :]))
    slices = [slice(s.start, s.stop if s.stop >= 0 else None, s.step) for s in inner]
    wanted = block[(slice(None, None, along.step), *slices)]
    wanted = wanted if wanted.size == block.size else wanted.copy()
    return wanted.reshape([len(span) for span in spans])
