"""`runfs bench run`: one sample of an input, timed through each reader in turn."""

import contextlib
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vfs.base.errors import RunfsError, UsageError
from vfs.base.options import OPTIONS, Options, settings_of
from vfs.bench import sample
from vfs.bench.host import describe_host, describe_storage, now
from vfs.bench.output import check_writable, note
from vfs.bench.pages import evict, flush, read_through
from vfs.bench.phases import Opener, Stopwatch
from vfs.bench.processes import (
    Skipped,
    bindfs_mount,
    bindfs_program,
    extra_data,
    runfs_mount,
    temporary_directory,
)
from vfs.bench.readers import H5pyReader, PlainFileReader, extra_data_reader, mounted_reader
from vfs.bench.report import FORMAT
from vfs.bench.sample import SampledFile
from vfs.demo.run import write_run


@dataclass(frozen=True)
class Plan:
    """What `runfs bench run` was asked to do."""

    input: Path | None
    label: str | None
    keys: list[str]
    sample: int
    max_mib: int
    seed: int
    warm: bool
    dir: Path | None
    options: Options

    def checked_output(self, given: Path | None) -> Path:
        """Return the result's path. Raises UsageError if it, or --dir, can't be used."""
        name = f"runfs-bench-{platform.node()}-{time.strftime('%Y%m%d-%H%M%S')}.json"
        output = given or Path(name)
        if self.input:
            self.input.stat()
            _refuse_inside(self.input, output, "--output")
            _refuse_inside(self.input, self.dir or Path(tempfile.gettempdir()), "--dir")
        if self.dir and not self.dir.is_dir():
            raise UsageError(f"{self.dir}: no such directory; give --dir one that exists")
        check_writable(output)
        return output

    @property
    def limits(self) -> tuple[int, int, int]:
        return self.sample, self.max_mib * 2**20, self.seed


@dataclass
class Contest:
    """A sample and its readers. `files` are those of the input that hold it."""

    kind: str
    items: list[SampledFile]
    files: list[Path]
    readers: dict[str, Opener] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def add_optional(self, name: str, need: Callable[[], object], opener: Opener) -> None:
        try:
            need()
            self.readers[name] = opener
        except Skipped as reason:
            self.skipped[name] = str(reason)

    def add_plain(self, directory: Path) -> None:
        self.readers["plain files"] = lambda: contextlib.nullcontext(PlainFileReader(directory))
        self.add_optional("bindfs", bindfs_program, lambda: mounted_reader(bindfs_mount(directory)))


def time_input(plan: Plan) -> dict[str, Any]:
    """Time a sample of the input through each reader, and return the result for JSON."""
    started, host = now(), describe_host()
    with temporary_directory(plan.dir) as scratch:
        input = plan.input or scratch / "demo"
        if plan.input is None:
            write_run(input)
        exported = scratch / "exported"
        contest = _contest(plan, input, exported)
        checksums: dict[str, int] = {}
        readers = {}
        for name, opener in contest.readers.items():
            note(f"timing {name} on {len(contest.items)} files")
            is_export = name in ("plain files", "bindfs") and contest.kind != "files"
            files = [exported / item.path for item in contest.items] if is_export else contest.files
            prepare = read_through if plan.warm else evict
            for path in files:
                with contextlib.suppress(OSError):  # the reader meets it again, and counts it
                    prepare(path)
            readers[name] = Stopwatch(name, contest.items, checksums).run(opener)
        storage, export_storage = describe_storage(input), describe_storage(scratch)
    arguments = asdict(plan) | {
        "input": plan.input and str(plan.input),
        "dir": plan.dir and str(plan.dir),
        "options": _flags(plan.options),
    }
    return {
        "format": FORMAT,
        "label": plan.label or f"{host['name']} {storage['filesystem']}",
        "arguments": arguments,
        "started": started,
        "finished": now(),
        "host": host,
        "input": storage | {"kind": contest.kind},
        "exported": None if contest.kind == "files" else export_storage,
        "files": [item.path for item in contest.items],
        "readers": readers,
        "skipped": contest.skipped,
    }


def _contest(plan: Plan, input: Path, exported: Path) -> Contest:
    if files := sample.run_files(input):
        return _run_contest(plan, input, files, exported)
    if plan.keys:
        raise UsageError(f"{input}: not a European XFEL run, so it has no keys; leave out --key")
    if sample.holds_hdf5(input):
        return _hdf5_contest(plan, input, exported)
    if not input.is_dir():
        raise UsageError(f"{input}: not an HDF5 file; give one, or a directory")
    items = sample.sample_files(input, *plan.limits)
    contest = Contest("files", items, [input / item.path for item in items])
    contest.add_plain(input)
    return contest


def _run_contest(plan: Plan, input: Path, files: list[Path], exported: Path) -> Contest:
    note(f"looking at {len(files)} files of {input}")
    keys = list(dict.fromkeys(map(sample.parse_key, plan.keys))) or [sample.largest_key(files)]
    places = sample.locate(files, keys)
    items = sample.sample_trains(places, *plan.limits)
    holders = {places[item.key][item.train].file for item in items if item.key}
    mounting = partial(runfs_mount, input, *_flags(replace(plan.options, format=("npy",))))
    with mounting() as mount:
        _export(mount.path, items, exported)
    contest = Contest("run", items, sorted(holders), {"runfs": lambda: mounted_reader(mounting())})
    contest.add_plain(exported)
    contest.readers["h5py"] = lambda: contextlib.closing(H5pyReader(files, keys))
    contest.add_optional("EXtra-data", extra_data, partial(extra_data_reader, files, keys))
    return contest


def _hdf5_contest(plan: Plan, input: Path, exported: Path) -> Contest:
    mounting = partial(runfs_mount, input, *_flags(plan.options))
    with mounting() as mount:
        items = sample.sample_files(mount.path, *plan.limits)
        _export(mount.path, items, exported)
    readers: dict[str, Opener] = {"runfs": lambda: mounted_reader(mounting())}
    contest = Contest("hdf5", items, sample.top_files(input), readers)
    contest.add_plain(exported)
    return contest


def _export(root: Path, items: Sequence[SampledFile], exported: Path) -> None:
    exported.mkdir()
    nbytes = sum(item.nbytes for item in items)
    if nbytes > shutil.disk_usage(exported).free:
        raise RunfsError(
            f"{exported.parent.parent}: no room for {nbytes >> 20} MiB of exported files; "
            "give another --dir, or lower --max-mib"
        )
    for item in tqdm(items, "exporting", unit="file", leave=False, disable=None):
        copy = exported / item.path
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(root / item.path, copy)
            flush(copy)
        except OSError:
            copy.unlink(missing_ok=True)  # its readers count it as an error


def _flags(options: Options) -> list[str]:
    return [
        OPTIONS[name].flag + ("" if value is None else f"={value}")
        for name, value in settings_of(options)
    ]


def _refuse_inside(input: Path, path: Path, flag: str) -> None:
    if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(input)):
        raise UsageError(f"{path}: inside INPUT, which is never written to; give another {flag}")
