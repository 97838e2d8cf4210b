"""A key or a dataset as a Dask array."""

import copy
import os
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, pairwise, product, starmap
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.api.array_plan import ArrayPlan, as_reduction, check_few_files, read_spans
from vfs.api.extras import needs_extra
from vfs.api.process import digest_of
from vfs.api.request import KeyPath, StrPath, path_text
from vfs.api.tasks import Pinned, as_task, bounded_cuts, lengths, pin
from vfs.api.tree import Tree
from vfs.arrays.array import DType, Shape
from vfs.base.errors import UsageError
from vfs.base.linux import M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, libc
from vfs.model.variable import Variable
from vfs.steps.reductions import Reduction, reduction_of
from vfs.steps.statistics import State
from vfs.storage.cache import Hold
from vfs.tree.snapshot import Snapshot

with needs_extra("dask"):
    import dask.array as da
    from dask.delayed import Delayed
    from dask.typing import Key
    from dask.utils import parse_bytes

DEFAULT_CHUNK_BYTES = 32 * 2**20

Chunks = tuple[tuple[int, ...], ...]


def array(
    input: StrPath | Tree,
    path: KeyPath,
    *,
    chunk_size: int | str = DEFAULT_CHUNK_BYTES,
    **options: object,
) -> da.Array:
    """Return what `vfs.open(input, **options).array(path)` gives, as a lazy array.

    A chunk of a key is whole trains: at most `chunk_size` bytes of input, or else one train.
    A statistic is spread over the workers, and has the same bits as in a mount.
    """
    try:
        limit = DEFAULT_CHUNK_BYTES if chunk_size == "auto" else parse_bytes(chunk_size)
    except (AttributeError, TypeError, ValueError):
        limit = 0
    if limit < 1:
        raise UsageError(f"chunk_size {chunk_size!r}: give a size such as '64MiB'")
    if mistaken := options.keys() & {"chunks", "chunksize"}:
        raise UsageError(f"unknown option {min(mistaken)}; give chunk_size, or rechunk the result")
    pinned, plan = pin(input, options, ArrayPlan, path_text(path))
    token = digest_of((), plan.digest, repr((limit, pinned.request)).encode()).hex()
    return _Graph(pinned, plan, f"runfs-{token}", limit).array()


class _Graph:
    """The tasks of one array, and of the statistics that it rests on.

    Each statistic is spread over the workers once, and handed to the tasks that need it.
    """

    def __init__(self, pinned: Pinned[ArrayPlan], plan: ArrayPlan, name: str, limit: int) -> None:
        self._pinned = pinned
        self._plan = plan
        self._name = name
        self._limit = limit
        self._tasks: dict[Key, Any] = {}
        self._results: dict[int, Key] = {}  # by the number of the statistic's variable
        self._holds: list[Hold] = []

    def array(self) -> da.Array:
        for number in range(len(self._plan.variables)):
            self._share_out(number)
        last = len(self._plan.variables) - 1
        values, chunks = self._plan.variables[last].array(), self._chunks(last)
        meta = np.empty((0,) * len(values.shape), values.dtype)
        if self._results:
            self._add_reads(last, self._name)
            return da.Array(self._tasks, self._name, chunks, meta=meta)  # type: ignore[no-untyped-call]
        # This way Dask passes slices on, so that a task reads only what is wanted.
        source = _Source(self._pinned, values.shape, values.dtype)
        array: da.Array = da.from_array(  # type: ignore[no-untyped-call]
            source, chunks, self._name, asarray=False, fancy=False, meta=meta, inline_array=True
        )
        return array

    def _share_out(self, number: int) -> None:
        """Add the tasks of a variable, if it is a statistic that would otherwise be repeated."""
        variable = self._plan.variables[number]
        name, is_deciding = f"runfs-statistic-{number}-{self._name}", self._plan.is_deciding(number)
        if reduction := reduction_of(variable):
            state = self._add_partial_states(number, reduction.ranges)
            self._tasks[name] = self._task(_finish, number, state)
        elif is_deciding and _is_statistic_of_each_entry(variable):
            self._tasks[name] = np.concatenate, self._add_reads(number, f"runfs-part-{name}")
        else:
            return
        if is_deciding:  # a later shape depends on it, so it can't wait
            results = Delayed(name, self._tasks).compute()  # type: ignore[no-untyped-call]
            self._tasks[name] = (partial(np.asarray, results),)
            self._holds += as_reduction(variable).adopt(results)
        self._results[number] = name

    def _add_partial_states(self, number: int, ranges: list[range]) -> Key:
        """Return the key of the state after all entries.

        The states are merged from left to right, as in a mount, so that the bits are the same.
        """
        merged: Key | None = None
        for at, entries in enumerate(ranges):
            part, total = (
                (f"runfs-{kind}-{number}-{self._name}", at) for kind in ("part", "merge")
            )
            self._tasks[part] = self._task(partial(_partial_state, entries), number)
            if merged:
                self._tasks[total] = _merged, merged, part
            merged = total if merged else part
        assert merged
        return merged

    def _add_reads(self, number: int, name: str) -> list[Key]:
        """Add a task for each chunk of a variable, and return their keys."""
        spans = [[*starmap(range, pairwise([0, *accumulate(c)]))] for c in self._chunks(number)]
        keys: list[Key] = []
        for places in product(*map(enumerate, spans)):
            keys.append((name, *(at for at, _ in places)))
            self._tasks[keys[-1]] = self._task(partial(read_spans, [s for _, s in places]), number)
        return keys

    def _task(self, work: Callable[..., Any], number: int, *keys: Key) -> tuple[Any, ...]:
        """Return a task that calls `work` with a variable, given the statistics behind that."""
        behind = [each for each in self._plan.behind(number) if each in self._results]
        call = partial(_work_with_results, self._pinned, work, number, behind)
        return call, [self._results[each] for each in behind], *keys

    def _chunks(self, number: int) -> Chunks:
        variable = self._plan.variables[number]
        values, starts = variable.array(), variable.boundaries.starts
        shape, itemsize = values.shape, values.dtype.itemsize
        if not shape or not values.nbytes:
            return tuple((length,) for length in shape)
        # A task's work is what it reads, which for a frame's total is the whole frame.
        own = prod(shape[1:]) * itemsize
        read = self._bytes_read_for_entry(variable) if variable.computations else own
        if variable.trains is None:
            limit = self._limit if read <= own else max(self._limit // read, 1) * own
            return _dataset_chunks(shape, starts, limit // itemsize)
        before, entries = variable.train_index.starts, self._limit // max(own, read)
        rows = [0]
        for start, stop in pairwise(before.searchsorted(starts).tolist()):
            rows += bounded_cuts(before, start, stop, entries)[1:]
        return (lengths(before[rows].tolist()), *((length,) for length in shape[1:]))

    def _bytes_read_for_entry(self, variable: Variable) -> int:
        own = prod(variable.spec.shape[1:]) * variable.spec.dtype.itemsize
        if self._plan.number_of(variable) in self._results:
            return own
        alike = [each for each in variable.operands if each.kind is variable.kind]
        return max([own, *map(self._bytes_read_for_entry, alike)])


def _is_statistic_of_each_entry(variable: Variable) -> bool:
    is_one_number = len(variable.spec.shape) == 1 and variable.computations > 0
    return is_one_number and isinstance(variable.array(), Reduction)


@cache
def _reuse_small_buffers() -> None:
    """Let glibc keep a few buffers in a Dask worker, which otherwise frees all above 64 KiB.

    A statistic works in pieces of a megabyte, and new pages for each would make it 60 % slower.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and hasattr(libc, "mallopt"):
        libc.mallopt(M_MMAP_THRESHOLD, 4 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 16 * 2**20)


def _work_with_results(
    pinned: Pinned[ArrayPlan],
    work: Callable[..., Any],
    number: int,
    behind: list[int],
    results: list[NDArray[Any]],
    *arguments: object,
) -> Any:
    _reuse_small_buffers()
    snapshot, plan = pinned.find()
    with as_task(snapshot):
        holds = [
            as_reduction(plan.variables[at]).adopt(each)
            for at, each in zip(behind, results, strict=True)
        ]
        try:
            return work(snapshot, plan.variables[number], *arguments)
        finally:
            holds.clear()


def _partial_state(entries: range, snapshot: Snapshot, variable: Variable) -> State:
    check_few_files(snapshot, variable.origin.files)
    return as_reduction(variable).partial(entries)


def _merged(earlier: State, later: State) -> State:
    return copy.deepcopy(earlier).merge(later)  # Dask may run a task again with the same inputs


def _finish(snapshot: Snapshot, variable: Variable, state: State) -> NDArray[Any]:
    return as_reduction(variable).finish(state)


def _dataset_chunks(shape: Shape, seams: list[int], elements: int) -> Chunks:
    """Return chunks that are consecutive in the array, and that end where its files do."""
    chunks = []
    for axis, length in enumerate(shape):
        step = max(1, elements // prod(shape[axis + 1 :]))
        spans = pairwise(seams if axis == 0 else [0, length])
        edges = [edge for start, stop in spans for edge in range(start, stop, step)]
        chunks.append(lengths([*edges, length]))
    return tuple(chunks)


class _Source:
    """The array that Dask slices. Each task carries it, so it holds no index."""

    def __init__(self, pinned: Pinned[ArrayPlan], shape: Shape, dtype: DType) -> None:
        self._pinned = pinned
        self.shape = shape
        self.dtype = dtype
        self.ndim = len(shape)

    def __dask_tokenize__(self) -> object:
        return self._pinned.digest, repr(self._pinned.request)

    def __getitem__(self, index: tuple[int | slice, ...]) -> NDArray[Any]:
        index = (*index, *[slice(None)] * (self.ndim - len(index)))
        picked = [range(length)[each] for length, each in zip(self.shape, index, strict=True)]
        shape = tuple(len(each) for each in picked if isinstance(each, range))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        spans = [each if isinstance(each, range) else range(each, each + 1) for each in picked]
        snapshot, plan = self._pinned.find()
        with as_task(snapshot):
            return read_spans(spans, snapshot, plan.variables[-1]).reshape(shape)
