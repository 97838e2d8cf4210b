"""The Ray Data `Datasource` of a run."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import pyarrow as pa
from ray.data import Dataset, Datasource, ReadTask, read_datasource
from ray.data.block import BlockMetadata

from vfs.api.request import KeyPath, StrPath, path_text
from vfs.api.tasks import Pinned, as_task, balanced_cuts, check_files, pin
from vfs.api.tree import Tree
from vfs.base.errors import UsageError
from vfs.base.options import parse_size
from vfs.ray.table import TRAIN_ID, TrainTable

DEFAULT_BATCH_BYTES = 32 * 2**20


def read_run(
    input: StrPath | Tree,
    keys: str | Iterable[KeyPath],
    *,
    parallelism: int | None = None,
    override_num_blocks: int | None = None,
    num_cpus: float | None = None,
    **options: Any,
) -> Dataset:
    """Return a dataset with a row for each train: `trainId`, and a column for each of `keys`.

    `parallelism` (in Ray's words, `override_num_blocks`) is the most read tasks, and each takes
    `num_cpus`. `options`, such as `trains`, go to `RunDatasource`.
    """
    tasks = override_num_blocks if parallelism is None else parallelism
    if tasks is not None and tasks < 1 and tasks != -1:
        raise UsageError(f"parallelism {tasks}: give at least 1")
    dataset: Dataset = read_datasource(
        RunDatasource(input, keys, **options), override_num_blocks=tasks, num_cpus=num_cpus
    )
    return dataset


class RunDatasource(Datasource):
    """A run as a source for `ray.data.read_datasource`.

    `require_all` leaves out the trains in which some key has no data. `keep_dims` keeps the axis
    of entries for a key with one entry a train. `batch_bytes` bounds an Arrow batch, which holds
    at least one train. `options` are those of `vfs.open`.
    """

    def __init__(
        self,
        input: StrPath | Tree,
        keys: str | Iterable[KeyPath],
        *,
        require_all: bool = False,
        keep_dims: bool = False,
        batch_bytes: int | str = DEFAULT_BATCH_BYTES,
        **options: object,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        paths = tuple(dict.fromkeys(map(path_text, [keys] if isinstance(keys, str) else keys)))
        if not paths:
            raise UsageError("keys is empty; give at least one SOURCE/KEY")
        try:
            limit = parse_size(batch_bytes) if isinstance(batch_bytes, str) else int(batch_bytes)
        except (TypeError, ValueError):
            limit = 0
        if limit < 1:
            raise UsageError(f"batch_bytes {batch_bytes!r}: give a size such as '8M'")
        self._pinned, _ = pin(input, options, TrainTable, paths, require_all, keep_dims)
        self._names = (TRAIN_ID, *paths)
        self._batch_bytes = limit

    def supports_projection_pushdown(self) -> bool:
        return True

    def get_projection_map(self) -> dict[str, str]:
        return {name: name for name in self._names}

    def apply_projection(self, projection_map: dict[str, str] | None) -> "RunDatasource":
        # Ray drops its own step after this, so the order, and refusing a wrong name, fall to us.
        projected = copy.copy(self)
        if projection_map is not None:
            for name in projection_map:
                if name not in self._names:
                    raise KeyError(f"no column {name!r}; there are {', '.join(self._names)}")
            projected._names = tuple(projection_map)
        return projected

    def estimate_inmemory_data_size(self) -> int:
        return int(self._pinned.find()[1].bytes_before(self._names)[-1])

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
    ) -> list[ReadTask]:
        table, names = self._pinned.find()[1], self._names
        before, schema = table.bytes_before(names), table.schema(names)
        edges = balanced_cuts(before, table.seams(names), parallelism)
        tasks: list[ReadTask] = []
        # With no trains, one empty task still tells the schema.
        for start, stop in list(pairwise(edges)) or [(0, 0)]:
            rows = range(start, stop)[:per_task_row_limit]
            metadata = BlockMetadata(
                num_rows=len(rows),
                size_bytes=int(before[rows.stop] - before[rows.start]),
                exec_stats=None,
                input_files=tuple(file.path for file in table.files(names, rows)),
            )
            read = _ReadRows(self._pinned, names, rows, self._batch_bytes)
            tasks.append(_Task(read, metadata, schema))
        return tasks


@dataclasses.dataclass(frozen=True)
class _ReadRows:
    """A task's read function. It repeats exactly, as Ray needs when it reruns a lost task."""

    pinned: Pinned[TrainTable]
    names: tuple[str, ...]
    rows: range
    batch_bytes: int

    def __call__(self) -> Iterator[pa.Table]:
        snapshot, table = self.pinned.find()
        check_files(snapshot, table.files(self.names, self.rows))
        for rows in list(table.batches(self.names, self.rows, self.batch_bytes)) or [self.rows]:
            with as_task(snapshot):
                batch = table.read(self.names, rows)
            yield batch

    @property
    def __name__(self) -> str:
        return "read_run"  # Ray names a read function in its warnings


class _Task(ReadTask):
    """A read task whose pickle has a constant size."""

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the list of files, which no worker needs and which grows with the run."""
        metadata = dataclasses.replace(self.metadata, input_files=None)
        return _Task, (self.read_fn, metadata, self.schema)
