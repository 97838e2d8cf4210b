"""Time Dask and Ray on shuffle + gzip frames, and measure the pickled size of a task.

Run it with a Python that has the test extra. It writes its own run into a temporary directory, and
runs the clusters in a network namespace that has only loopback.
"""

import argparse
import contextlib
import itertools
import logging
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import vfs

SOURCE = "SPB_DET/DET/0CH0:xtdf"
KEY = f"{SOURCE}/image.data"
FRAME = (512, 128)
FRAMES_PER_TRAIN = 16
FRAME_BYTES = 4 * FRAME[0] * FRAME[1]
DISTINCT_FRAMES = 31
FILES = 8
INSIDE = "RUNFS_BENCH_DIRECTORY"

Row = tuple[str, str, str, str]


def write_run(directory: Path, files: int, trains_per_file: int, entries: int) -> float:
    """Write the run, and return the sum of its values, which is exact for multiples of 1/16."""
    directory.mkdir()
    noise = np.random.default_rng(1).normal(20, 8, (DISTINCT_FRAMES, *FRAME))
    frames = (np.round(noise * 16) / 16).astype("f4")
    layout = {"chunks": (1, *FRAME), "compression": "gzip", "compression_opts": 1, "shuffle": True}
    with h5py.File("frames", "w", driver="core", backing_store=False) as file:
        packed = file.create_dataset("frames", data=frames, **layout).id
        chunks = [packed.read_direct_chunk((n, 0, 0))[1] for n in range(DISTINCT_FRAMES)]
    sums, total = frames.sum(axis=(1, 2), dtype="f8"), 0.0
    count = trains_per_file * entries
    for sequence in range(files):
        with h5py.File(directory / f"CORR-R0001-AGIPD00-S{sequence:05}.h5", "w") as file:
            positions = np.arange(trains_per_file, dtype="u8")
            file["METADATA/dataSourceId"] = [f"INSTRUMENT/{SOURCE}/image"]
            file["INDEX/trainId"] = 10000 + sequence * trains_per_file + positions
            file[f"INDEX/{SOURCE}/image/first"] = positions * entries
            file[f"INDEX/{SOURCE}/image/count"] = np.full(trains_per_file, entries, "u8")
            path = f"INSTRUMENT/{SOURCE}/image/data"
            data = file.create_dataset(path, (count, *FRAME), "f4", **layout)
            for entry in range(count):
                which = (sequence * count + entry) % DISTINCT_FRAMES
                data.id.write_direct_chunk((entry, 0, 0), chunks[which])
                total += sums[which]
    return total


def median_seconds(jobs: list[Callable[[], float]], total: float, repeats: int) -> list[float]:
    """Run the jobs in turns and return their median times, without a first round to warm up."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            found = job()
            times.append(time.perf_counter() - start)
            if found != total:
                sys.exit(f"A sum came out as {found} instead of {total}")
    return [statistics.median(times[1:]) for times in seconds]


@contextlib.contextmanager
def two_dask_workers() -> Iterator[None]:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster):  # type: ignore[no-untyped-call]
        yield


def time_dask(run: Path, total: float, repeats: int) -> list[float]:
    from extra_data import RunDirectory

    def ours() -> float:
        frames: Any = vfs.dask.array(run, KEY)
        return float(frames.sum(dtype="f8").compute())

    def theirs() -> float:
        return float(opened[SOURCE, "image.data"].dask_array().sum(dtype="f8").compute())

    opened = RunDirectory(run, parallelize=False)
    with two_dask_workers():
        return median_seconds([ours, theirs], total, repeats)


def time_statistic(run: Path, total: float, repeats: int) -> list[float]:
    # Each round takes all trains by another range, so that it finds no result in a cache.
    ends = itertools.count(10**6)
    path = f"{KEY}@by=trainId,{10**6}@sum"

    def on(scheduler: str | None) -> float:
        sums: Any = vfs.dask.array(run, path, trains=range(1, next(ends)))
        return float(sums.compute(scheduler=scheduler).sum())

    with two_dask_workers(), warnings.catch_warnings(action="ignore"):  # of the local scheduler
        return median_seconds([lambda: on(None), lambda: on("sync")], total, repeats)


def time_ray(run: Path, total: float, repeats: int) -> list[float]:
    import ray.data

    def add_up(batch: dict[str, Any]) -> dict[str, Any]:
        return {"sum": [batch[KEY].sum(dtype="f8")]}

    def on(workers: int) -> float:
        # Each task takes this share of the cluster's two CPUs.
        share = 2 // workers
        trains = vfs.ray.read_run(run, KEY, parallelism=4 * FILES, num_cpus=share)
        sums = trains.map_batches(add_up, batch_size=None, num_cpus=share)
        return float(sum(row["sum"] for row in sums.take_all()))

    ray.init("local", num_cpus=2, include_dashboard=False, logging_level=logging.ERROR)
    try:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        # With it, Ray 2.61 runs one task at a time on two CPUs, whatever the source.
        context.op_resource_reservation_enabled = False
        return median_seconds([lambda: on(2), lambda: on(1)], total, repeats)
    finally:
        ray.shutdown()


def task_bytes(run: Path) -> tuple[int, int]:
    graph = dict(vfs.dask.array(run, KEY).__dask_graph__())
    tasks = vfs.ray.RunDatasource(run, KEY).get_read_tasks(2)
    return max(map(len, map(pickle.dumps, graph.values()))), max(map(len, map(pickle.dumps, tasks)))


def measure(directory: Path, size: int, repeats: int) -> Iterator[Row]:
    trains_per_file = max(1, size * 2**20 // (FILES * FRAMES_PER_TRAIN * FRAME_BYTES))
    total = write_run(directory / "run", FILES, trains_per_file, FRAMES_PER_TRAIN)
    megabytes = FILES * trains_per_file * FRAMES_PER_TRAIN * FRAME_BYTES / 1e6
    for name, timer in (
        ("Dask sum on 2 workers: runfs, against EXtra-data's `dask_array()`", time_dask),
        ("A grouped sum: 2 Dask workers, against 1 thread", time_statistic),
        ("Ray sum: 2 workers, against 1", time_ray),
    ):
        first, second = (megabytes / each for each in timer(directory / "run", total, repeats))
        yield name, f"{first:.0f} MB/s", f"{second:.0f} MB/s", f"{first / second:.2f}"
    write_run(directory / "large", 200, 2, 1)
    write_run(directory / "small", 2, 2, 1)
    sizes = zip(task_bytes(directory / "large"), task_bytes(directory / "small"), strict=True)
    for engine, (large, small) in zip(("Dask", "Ray"), sizes, strict=True):
        name = f"Pickled {engine} task: a run of 200 files, against 2"
        yield name, f"{large} B", f"{small} B", f"{large / small:.2f}"


def run_isolated() -> int:
    with tempfile.TemporaryDirectory() as directory:
        # Without this file Ray asks for a cloud's metadata, even with its statistics off.
        Path(directory, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = {
            **os.environ,
            **dict.fromkeys((INSIDE, "HOME", "TMPDIR", "XDG_CACHE_HOME"), directory),
            "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Else Ray ends the idle worker, and each run on two would pay for starting it again.
            "RAY_kill_idle_workers_interval_ms": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use the loopback address
        }
        as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
        shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
        command = [sys.executable, "-m", "benchmarks.engines", *sys.argv[1:]]
        return subprocess.run(
            ["unshare", "--net", *as_user, *shell, *command], env=environment
        ).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    parser.add_argument("--size", type=int, default=768, metavar="MIB", help="of frames (768)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each job (3)")
    args = parser.parse_args()
    if args.size < 1 or args.repeats < 1:
        parser.error("--size and --repeats must be at least 1")
    if INSIDE not in os.environ:
        return run_isolated()
    with contextlib.redirect_stdout(sys.stderr):
        rows = list(measure(Path(os.environ[INSIDE]), args.size, args.repeats))
    for row in [("measurement", "first", "second", "ratio"), ("---",) * 4, *rows]:
        print(f"| {' | '.join(row)} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
