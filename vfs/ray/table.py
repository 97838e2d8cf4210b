"""The chosen keys as one table: which rows it has, what they weigh, and where they lie."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vfs.api.process import digest_of, shared_files
from vfs.api.reading import find_key
from vfs.api.tasks import bounded_cuts, running_total
from vfs.ray.columns import KeyColumn
from vfs.storage.input_file import InputFile
from vfs.tree.snapshot import Snapshot

TRAIN_ID = "trainId"
_INDEX_BYTES_PER_CELL = 60


class TrainTable:
    """The rows and columns of a run's keys, from indexes alone.

    Methods take `names`: the columns that a query has kept.
    """

    def __init__(
        self, snapshot: Snapshot, paths: tuple[str, ...], require_all: bool, keep_dims: bool
    ) -> None:
        keys = [find_key(snapshot, path) for path in paths]
        if require_all:
            ids = reduce(np.intersect1d, [key.train_index.ids for key in keys])
        else:
            of_runs = [key.trains.run_ids for key in keys if key.trains]
            ids = reduce(np.union1d, {id(each): each for each in of_runs}.values())
        self.train_ids: NDArray[np.uint64] = ids
        self._columns: dict[str, KeyColumn] = {}
        for path, key in zip(paths, keys, strict=True):
            try:
                self._columns[path] = KeyColumn(key, ids, keep_dims)
            except TypeError as error:
                raise ValueError(f"{path}: {error}; read it with vfs.dask or vfs.open") from None
        files = shared_files(snapshot, (file for key in keys for file in key.origin.files))
        self.digest = digest_of(files, ids.tobytes(), ascii([key.recipe for key in keys]).encode())
        self.weight = (2000 + _INDEX_BYTES_PER_CELL * len(ids)) * len(keys) + 200 * len(files)

    def schema(self, names: Sequence[str]) -> pa.Schema:
        types = {TRAIN_ID: pa.uint64(), **{name: c.type for name, c in self._columns.items()}}
        return pa.schema([(name, types[name]) for name in names])

    def bytes_before(self, names: Sequence[str]) -> NDArray[np.int64]:
        weights = np.full(len(self.train_ids), self.train_ids.itemsize, np.int64)
        return running_total(sum((column.cell_bytes() for column in self._chosen(names)), weights))

    def seams(self, names: Sequence[str]) -> NDArray[np.int64]:
        """Return the rows at which the heaviest key goes on in another file."""
        columns = self._chosen(names)
        if not columns:
            return np.zeros(0, np.int64)
        return max(columns, key=lambda column: int(column.cell_bytes().sum())).seams()

    def files(self, names: Sequence[str], rows: range) -> list[InputFile]:
        return sorted({file for column in self._chosen(names) for file in column.files(rows)})

    def batches(self, names: Sequence[str], rows: range, limit: int) -> Iterator[range]:
        edges = bounded_cuts(self.bytes_before(names), rows.start, rows.stop, limit)
        return (range(start, stop) for start, stop in pairwise(edges))

    def read(self, names: Sequence[str], rows: range) -> pa.Table:
        cells = {TRAIN_ID: pa.array(self.train_ids[rows.start : rows.stop])}
        for name in names:
            if name != TRAIN_ID:
                cells[name] = self._columns[name].read(rows.start, rows.stop)
        return pa.table(cells).select(list(names))

    def _chosen(self, names: Sequence[str]) -> list[KeyColumn]:
        return [self._columns[name] for name in names if name != TRAIN_ID]
