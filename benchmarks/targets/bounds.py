"""Targets for what a mount reads and holds. Each runs once: they are no close races."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.bench import MIB, Bench, Row, at_most, size_text, verify
from benchmarks.data.restarts import FIELD, MERGED, RestartSet, plane
from benchmarks.data.runs import FIRST_TRAIN, WideSource, train_ids
from benchmarks.data.values import readings
from benchmarks.pages import cached_bytes
from benchmarks.processes import output_of, runfs_mount, script_answer
from benchmarks.registry import target
from benchmarks.targets.streams import verify_merged
from benchmarks.usage import Usage
from vfs.base.errors import RunfsError
from vfs.base.options import Options
from vfs.bench.host import available_memory
from vfs.bench.pages import evict
from vfs.bench.processes import Skipped

_CONCATENATE_SCRIPT = """
import sys, h5py, numpy
prefix, parts, field = sys.argv[1:]
slabs = []
for rank in range(int(parts)):
    with h5py.File(f"{prefix}_{rank}") as file:
        slabs.append(file[field][...])
whole = numpy.concatenate(slabs)
print(len(whole), float(whole[0, 0, 0]), float(whole[-1, -1, -1]))
"""


def bound_rows(work: str, usage: Usage, most_mib: int) -> Iterator[Row]:
    memory, files = usage.peak_bytes / MIB, usage.peak_open_files
    yield Row(f"{work}: memory", "the bound", "MiB", [memory], [most_mib], at_most(1))
    most_files = Options().max_open_files
    yield Row(f"{work}: open files", "--max-open-files", "files", [files], [most_files], at_most(1))


@target("no-data")
def listing_reads(bench: Bench) -> Iterator[Row]:
    """Check that listing a source reads no values.

    Whatever process reads a value, by whatever call, brings its page into the page cache.
    """
    run = WideSource(bench.scaled(500, 4))
    directory = bench.data(run)
    file, (start, stop) = directory / run.file_name, run.value_range(directory)
    evict(file)
    if cached_bytes(file, start, stop):
        raise Skipped(f"{directory} never leaves memory, so reads can't be seen; --dir a disk")
    with runfs_mount(directory) as mount:
        source = mount.path / run.source
        listing = output_of(["ls", "-l", source])
        read = cached_bytes(file, start, stop)
        verify(source, listing.count(b".value\n"), run.keys)
        value = (source / "position000.value" / f"{FIRST_TRAIN}.txt").read_bytes()
        verify(source, float(value), readings(0, train_ids(0, 1))[0])
    if not cached_bytes(file, start, stop):
        raise Skipped(f"{directory} bypasses the page cache, so reads can't be seen; --dir a disk")
    work = f"ls -l of a source with {run.keys} keys: values read"
    yield Row(work, "all its values", "KiB", [read / 1024], [(stop - start) / 1024], at_most(0))


@target("huge-set")
def huge_set(bench: Bench) -> Iterator[Row]:
    """Measure the memory and open files for a split set of 1 TiB."""
    parts = RestartSet(bench.scaled(1024, 2), 128, is_sparse=True)
    directory = bench.data(parts)
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        verify_merged(mount.path / MERGED, parts)
    work = f"a plane of {size_text(parts.nbytes)} in {parts.parts:,} parts"
    yield from bound_rows(work, usage, 200)


@target("concatenate")
def concatenate(bench: Bench) -> Iterator[Row]:
    """Merge a split set, against loading and concatenating its parts."""
    parts = RestartSet(16 if bench.scale >= 0.1 else 2, bench.scaled(32))
    needed = 3 * parts.nbytes + 512 * MIB
    if available_memory() < needed:
        raise Skipped(f"the script and the page cache need {size_text(needed)}; lower --scale")
    directory, planes = bench.data(parts), parts.parts * parts.planes
    ours, theirs = Usage(directory), Usage(directory)

    bench.prime()
    with runfs_mount(directory, usage=ours) as mount:
        with open(mount.path / MERGED, "rb", buffering=0) as file:
            if file.read(1) != b"\x89":
                raise RunfsError(f"{file.name}: no HDF5 signature")
        our_seconds = time.perf_counter() - mount.started
        verify_merged(mount.path / MERGED, parts)

    bench.prime()
    arguments = (directory / MERGED, parts.parts, FIELD)
    their_seconds, answer = script_answer(_CONCATENATE_SCRIPT, *arguments, usage=theirs)
    expected = [planes, plane(0)[0, 0], plane(planes - 1)[-1, -1]]
    verify("the script", np.array(answer.split(), float), expected)

    work, peer = f"a set of {size_text(parts.nbytes)}", "load and concatenate"
    yield Row(f"{work}: command to first byte", peer, "s", [our_seconds], [their_seconds], None)
    memory = [ours.peak_bytes / MIB], [theirs.peak_bytes / MIB]
    yield Row(f"{work}: memory to read it all", peer, "MiB", *memory, None)
