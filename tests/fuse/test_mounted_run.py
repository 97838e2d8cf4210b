"""A run through a real mount, against EXtra-data and the programs that users have."""

import collections
import csv
import ctypes
import io
import json
import mmap
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from tests.support.mocks import RUNS, open_with_extra_data
from tests.support.mounts import need_program
from tests.support.runs import TEXT, Key, Source, expected, write_run

FIRST = 3_000_000_000


pytestmark = pytest.mark.filterwarnings("ignore:.* is a legacy name for")


def can_open(run, source, key):
    """EXtra-data lists keys whose HDF5 names hold a dot, but can't open them."""
    section = "INSTRUMENT" if ":" in source else "CONTROL"
    return f"{section}/{source}/{key.replace('.', '/')}" in run[source].files[0].file


def sample_of_keys(run, source):
    """Return a key of each type, shape and index group. The hundreds of others are stored alike."""
    keys = [run[source, key] for key in sorted(run[source].keys()) if can_open(run, source, key)]
    return {(data.dtype, data.entry_shape, data.index_group): data for data in keys}.values()


def assert_equals_extra_data(directory, listdir, read):
    """Compare keys train by train, and RUN values. `listdir` and `read` take a path in the tree."""
    run = open_with_extra_data(directory)
    compared = 0
    for source in sorted(run.all_sources):
        assert set(listdir(source)) - {"RUN"} == run[source].keys()
        for data in sample_of_keys(run, source):
            key, values, train_ids = data.key, data.ndarray(), data.train_id_coordinates()
            trains = np.unique(train_ids).tolist()
            assert [int(name.split(".")[0]) for name in listdir(f"{source}/{key}")] == trains
            for train in trains:
                wanted = values[train_ids == train]
                wanted = wanted.astype("S") if wanted.dtype.hasobject else wanted
                got = np.load(io.BytesIO(read(f"{source}/{key}/{train}.npy")))
                assert got.shape == wanted.shape
                if wanted.dtype.kind == "S":
                    assert got.tolist() == wanted.tolist()
                else:
                    assert (got.dtype, got.tobytes()) == (wanted.dtype, wanted.tobytes())
                compared += 1
    for source in run.control_sources:
        for key, wanted in run.get_run_values(source).items():
            got = np.load(io.BytesIO(read(f"{source}/RUN/{key}.npy")))[0]
            assert np.array_equal(got, wanted.encode() if isinstance(wanted, str) else wanted)
    assert compared > 10
    assert read("problems.txt") == b""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "version"), [("spb", "1.1"), ("spb_proc", "1.2"), ("fxe", "0.5"), ("sa3", "1.0")]
)
def test_mock_runs_equal_extra_data_with_no_mount(tmp_path, see, name, version):
    directory = RUNS[name](tmp_path / "run", version)
    seen = see(directory)
    assert_equals_extra_data(directory, seen.names, seen.read)


@pytest.mark.slow
def test_the_demo_equals_extra_data(demo_run, mount):
    top = mount(demo_run).path
    assert_equals_extra_data(
        demo_run, lambda path: os.listdir(top / path), lambda path: (top / path).read_bytes()
    )


MOTOR = Source("A/MOTOR/X", [Key("position.value", "f4"), Key("state.value", TEXT)])
CAMERA = Source(
    "A/CAM/1:out",
    [Key("data.image", ">u2", (70, 90), chunks=(2, 32, 90), compression="gzip", shuffle=True)],
    counts={FIRST + 1: 3, FIRST + 2: 0},
    legacy="A/OLD/1:out",
)


@pytest.fixture
def small_run(tmp_path):
    directory = tmp_path / "SPB/202401/p001234/raw/r0007"
    trains = range(FIRST, FIRST + 6)
    write_run(directory, [MOTOR, CAMERA], trains, trains_per_file=4, run=7, suspect=[FIRST + 5])
    return directory


def output_of(*command):
    need_program(command[0])
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def test_ordinary_programs_read_it(small_run, mount, tmp_path):
    top = mount(small_run).path
    positions = sorted((top / MOTOR.name / "position.value").iterdir())
    seen = np.array(output_of("awk", "{ print $1 }", *positions).split(), "f4")
    assert seen.tolist() == [expected(MOTOR, "position.value", FIRST + n)[0] for n in range(6)]
    state = output_of("cat", top / MOTOR.name / f"state/{FIRST}.txt")
    assert state.encode() == expected(MOTOR, "state.value", FIRST)[0] + b"\n"

    frames = expected(CAMERA, "data.image", FIRST + 1)
    train = top / CAMERA.legacy / "data.image" / str(FIRST + 1)
    assert output_of("tiffinfo", f"{train}.tif").count("Image Width: 90 Image Length: 70") == 3
    assert np.array_equal(tifffile.imread(f"{train}.tif"), frames)
    assert np.array_equal(np.load(f"{train}.npy", mmap_mode="r"), frames)
    with open(f"{train}.raw", "rb") as file, mmap.mmap(file.fileno(), 0, prot=1) as mapped:
        assert mapped[4001:30007] == frames.astype("<u2").tobytes()[4001:30007]

    (tmp_path / "pixel.f90").write_text(
        "integer(2) :: frames(90, 70, 3)\ncharacter(500) :: path\n"
        "call get_command_argument(1, path)\n"
        "open(10, file=path, access='stream', action='read', status='old')\nread(10) frames\n"
        "print *, frames(5, 60, 3)\nend\n"
    )
    output_of("gfortran", "-o", tmp_path / "pixel", tmp_path / "pixel.f90")
    assert int(output_of(tmp_path / "pixel", f"{train}.raw")) % 2**16 == frames[2, 59, 4]


def test_the_files_that_describe_the_run(small_run, mount):
    top = mount(small_run).path
    about = json.loads((top / "run.json").read_text())
    facts = [about[name] for name in ("instrument", "cycle", "proposal", "storage_class", "run")]
    assert facts == ["SPB", "202401", 1234, "raw", 7]
    assert about["trains"] == {"count": 6, "first": FIRST, "last": FIRST + 5, "suspect": 1}
    files = [(file["category"], file["aggregator"], file["sequence"]) for file in about["files"]]
    assert files == [("RAW", "DA01", 0), ("RAW", "DA01", 1)]
    rows = list(csv.DictReader((top / "trains.csv").read_text().splitlines()))
    assert [(int(row["trainId"]) - FIRST, row["suspect"]) for row in rows] == list(
        enumerate("000001")
    )
    times = open_with_extra_data(small_run).train_timestamps()
    assert [np.datetime64(row["time"].rstrip("Z")) for row in rows] == list(times)


def test_format_chooses_only_what_is_listed(small_run, mount):
    top = mount(small_run, "--format", "npy,tif").path
    assert os.listdir(top / CAMERA.name / "data.image")[:2] == [f"{FIRST}.npy", f"{FIRST}.tif"]
    positions = f"{MOTOR.name}/position.value"
    assert os.listdir(top / positions)[:2] == [f"{FIRST}.npy", f"{FIRST + 1}.npy"]
    assert os.listdir(top / ".as/raw" / positions)[0] == f"{FIRST}.raw"
    assert (top / positions / f"{FIRST}.txt").is_file()
    for absent in (f"{FIRST}.tif", f"0{FIRST}.txt", f"{FIRST + 6}.txt", f"{2**64}.txt"):
        assert not (top / positions / absent).exists()
    assert not (top / CAMERA.name / f"data.image/{FIRST + 2}.npy").exists()


def test_one_file_mounts_alone_with_its_time_and_permissions(small_run, mount):
    file = small_run / "RAW-R0007-DA01-S00001.h5"
    file.chmod(0o640)
    folder = mount(file).path / MOTOR.name / "position.value"
    assert os.listdir(folder) == [f"{FIRST + 4}.txt", f"{FIRST + 5}.txt"]
    status = (folder / f"{FIRST + 4}.txt").stat()
    assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o440, file.stat().st_mtime_ns)


def test_an_unreadable_file_is_named_and_the_rest_mounts(small_run, mount):
    (small_run / "RAW-R0007-DA01-S00000.h5").write_bytes(b"not what it was" * 100)
    mounted = mount(small_run)
    for text in (mounted.stderr, (mounted.path / "problems.txt").read_text()):
        (line,) = text.splitlines()
        assert "RAW-R0007-DA01-S00000.h5: not an HDF5 file" in line
    got = np.load(mounted.path / MOTOR.name / f"position.value/{FIRST + 4}.npy")
    assert got == expected(MOTOR, "position.value", FIRST + 4)


def most_open_at_once(events):
    """From inotify's record of every open and close, by any process."""
    opened, most, at = collections.Counter(), 0, 0
    while at < len(events):
        _, mask, _, length = struct.unpack_from("iIII", events, at)
        assert not mask & 0x4000, "inotify lost events"
        if name := events[at + 16 : at + 16 + length].rstrip(b"\0"):
            opened[name] += 1 if mask & 0x20 else -1
            most = max(most, opened.total())
        at += 16 + length
    return most, len(opened)


@pytest.mark.slow
def test_600_files_by_8_threads_never_open_a_ninth(tmp_path, mount):
    source = Source("A/DET/0:x", [Key("image.data", "u2", (64, 160), chunks=(1, 64, 160))])
    trains = range(FIRST, FIRST + 600)
    files = write_run(tmp_path / "run", [source], trains, trains_per_file=1)
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as inotify:
        # Each file too: inotify merges equal events unless another comes between them.
        for path in (tmp_path / "run", *files):
            assert libc.inotify_add_watch(inotify.fileno(), bytes(path), 0x20 | 0x10) > 0
        folder = mount(tmp_path / "run", "--max-open-files", 8).path / source.name / "image.data"
        events = bytearray()

        def is_right(train):
            return np.array_equal(
                np.load(folder / f"{train}.npy"), expected(source, "image.data", train)
            )

        with ThreadPoolExecutor(8) as threads:
            for result in threads.map(is_right, np.random.default_rng(1).permutation(trains)):
                assert result
                events += inotify.read(2**20) or b""
        events += inotify.read(2**22) or b""
    most, distinct = most_open_at_once(bytes(events))
    assert distinct == 600
    assert 4 < most <= 8
