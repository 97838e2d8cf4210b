"""Open a command's input, and tune the process for decoding."""

import argparse
import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from vfs.base.linux import (
    M_ARENA_MAX,
    M_MMAP_THRESHOLD,
    M_TRIM_THRESHOLD,
    libc,
    resident_bytes,
    sleep_for_cpu_time,
)
from vfs.base.options import Options
from vfs.cli.flags import add_options, input_with_options
from vfs.cli.logs import log_to_stderr
from vfs.storage.cache import MemoryCache
from vfs.storage.storage import Storage

if TYPE_CHECKING:
    from vfs.tree.snapshot import Snapshot

_BESIDES_THE_CACHE = 64 * 2**20  # memory allowed beyond the cache before the heap is trimmed
_SWITCH_SECONDS = 1e-4
_OBJECTS_PER_COLLECTION = 7000  # at the usual 700, collecting takes a tenth of a short stream
_CHECK_SECONDS = 0.1
_CPU_SECONDS = 0.005


def add_input(parser: argparse.ArgumentParser, *, mounts: bool = False) -> None:
    """Add the INPUT argument and the options to a command's parser."""
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a directory of HDF5 or netCDF files, one such file, or a TOML file of options",
    )
    add_options(parser, mounts=mounts)


def unmounted_input(args: argparse.Namespace) -> tuple[str, Options]:
    """Return the data's path and the options, for a command that doesn't mount.

    A TOML file may also serve for mounts, and its `watch` would leave out the newest files.
    """
    input, options = input_with_options(args.input, args.settings)
    return input, options.without_a_mount()


@contextlib.contextmanager
def started_storage(options: Options) -> Iterator[Storage]:
    """Tune the process and start the h5py workers.

    Call this before importing the tree, so that the workers load h5py while we load numpy.
    """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads would only cost time and memory
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contextlib.closing(Storage(options)) as storage:
        _manage_heap(storage.cache)
        # pyfuse3 holds the GIL while it replies, so decoding threads must ask for it often.
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        storage.workers.start()
        yield storage


@contextlib.contextmanager
def opened_tree(args: argparse.Namespace) -> Iterator["Snapshot"]:
    """Open the tree for a command that doesn't mount it, and log any problems to stderr."""
    input, options = unmounted_input(args)
    log_to_stderr()
    with started_storage(options) as storage:
        from vfs.tree.snapshot import open_tree

        yield open_tree(input, options, storage)


def _manage_heap(cache: MemoryCache) -> None:
    """Make glibc reuse its heap for chunks, and return unused memory when there is much of it.

    By default glibc maps fresh pages for each chunk, and faulting them in costs more than
    decoding. So chunks come from one heap, which a thread trims when it grows too large.
    Large ones are still mapped, since a few freed between two trims would pass the bound on memory.
    """
    if hasattr(libc, "mallopt") and hasattr(libc, "malloc_trim"):
        libc.mallopt(M_MMAP_THRESHOLD, min(cache.queues.large_bytes, 32 * 2**20))
        libc.mallopt(M_TRIM_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_ARENA_MAX, 1)
        arguments = (libc.malloc_trim, cache.budget + _BESIDES_THE_CACHE)
        threading.Thread(target=_trim_above, args=arguments, name="runfs-heap", daemon=True).start()


def _trim_above(trim: Callable[[int], int], most_bytes: int) -> None:
    """Free unused memory whenever the process is larger than `most_bytes`. This never returns."""
    next_collection = 0.0
    while True:
        if _is_above(most_bytes):
            if time.monotonic() > next_collection:
                # A failed read's traceback can hold its buffers in a cycle.
                next_collection = time.monotonic() + _rest_after(gc.collect)
            time.sleep(_rest_after(lambda: trim(0)))
        time.sleep(_CHECK_SECONDS)
        sleep_for_cpu_time(_CPU_SECONDS)  # so that an idle mount never wakes


def _rest_after(work: Callable[[], int]) -> float:
    """Do the work, and return how long to rest so that it uses a twentieth of a CPU at most."""
    started = time.thread_time()
    work()
    return 20 * (time.thread_time() - started)


def _is_above(most_bytes: int) -> bool:
    try:
        return resident_bytes() > most_bytes
    except OSError:
        return False
