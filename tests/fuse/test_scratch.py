import contextlib
import errno
import fcntl
import mmap
import os
import resource
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.mounts import is_mounted, mounted, need_program, runfs, wait_until
from tests.support.runs import expected, write_run
from tests.support.sharing import (
    CAMERA,
    COUNT,
    IMAGE,
    SOURCES,
    TRAINS,
    add_sequence,
    count_text,
    image_bytes,
    refresh,
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    top = tmp_path_factory.mktemp("scratch")
    write_run(top / "run", SOURCES, TRAINS)
    before = {path: path.read_bytes() for path in (top / "run").iterdir()}
    with mounted(top / "run", top / "mnt", "--scratch", top / "dir", "--list=trains,frames") as m:
        yield m.path, top / "dir"
    assert {path: path.read_bytes() for path in (top / "run").iterdir()} == before


def fails_with(code, call, *args, **keywords):
    with pytest.raises(OSError) as caught:
        call(*args, **keywords)
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code]


def test_a_file_beside_the_data_is_an_ordinary_file_of_the_directory(shared):
    mnt, directory = shared
    path = mnt / COUNT / "notes.txt"
    with path.open("wb") as file:
        file.write(b"one\n")
        file.flush()
        os.fsync(file.fileno())
    with path.open("ab") as file:
        file.write(b"two\n")
    os.truncate(path, 6)
    os.utime(path, ns=(5, 1_234_567_890_123_456_789))
    real = directory / COUNT / "notes.txt"
    assert path.read_bytes() == real.read_bytes() == b"one\ntw"
    assert path.stat().st_mtime_ns == real.stat().st_mtime_ns == 1_234_567_890_123_456_789
    assert os.listdir(mnt / COUNT) == [*(f"{train}.txt" for train in TRAINS), "notes.txt"]
    path.unlink()
    assert not real.exists()


def test_inode_numbers_and_descriptors_follow_renames(shared):
    mnt, directory = shared
    (mnt / "a/b").mkdir(parents=True)
    (mnt / "a/b/f").write_text("kept")
    numbers = [(mnt / name).stat().st_ino for name in ("a", "a/b/f")]
    inner = os.open(mnt / "a/b", os.O_RDONLY)
    (mnt / "a").rename(mnt / "SPB/moved")
    os.close(os.open("g", os.O_CREAT | os.O_WRONLY, dir_fd=inner))
    os.fsync(inner)
    os.close(inner)
    assert [(mnt / "SPB" / name).stat().st_ino for name in ("moved", "moved/b/f")] == numbers
    assert sorted(os.listdir(directory / "SPB/moved/b")) == ["f", "g"]
    (mnt / "a").mkdir()
    assert (mnt / "a").stat().st_ino not in numbers
    fails_with(errno.ENOTEMPTY, os.rmdir, mnt / "SPB/moved")


def test_a_removed_file_works_until_it_is_closed(shared):
    mnt, directory = shared
    with (mnt / "temporary").open("w+b", buffering=0) as file:
        (mnt / "temporary").unlink()
        file.truncate(8192)
        fcntl.flock(file, fcntl.LOCK_EX)
        with mmap.mmap(file.fileno(), 8192) as view:
            view[5000:5003] = b"abc"
            view.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 5, 4999) == b"\0abc\0"
        assert os.fstat(file.fileno()).st_size == 8192
    assert not (directory / "temporary").exists()


def test_listed_data_can_be_neither_written_nor_hidden(shared):
    mnt, _ = shared
    data, own = mnt / COUNT / "10010.txt", mnt / "own"
    own.write_text("x")
    for flags in (os.O_WRONLY, os.O_RDWR, os.O_TRUNC, os.O_WRONLY | os.O_CREAT | os.O_APPEND):
        fails_with(errno.EACCES, os.open, data, flags)
    fails_with(errno.EACCES, os.truncate, data, 0)
    fails_with(errno.EPERM, os.unlink, data)
    fails_with(errno.EPERM, os.chmod, data, 0o666)
    fails_with(errno.EPERM, os.rename, own, data)
    fails_with(errno.EPERM, os.rename, data, own)
    fails_with(errno.EPERM, os.rename, mnt / "SA1", mnt / "SA2")
    fails_with(errno.EPERM, os.rmdir, mnt / COUNT)
    assert not os.access(data, os.W_OK)
    assert os.access(data.parent, os.W_OK)
    assert data.read_bytes() == count_text(10010)


def test_a_file_put_in_the_directory_hides_no_listed_one(shared):
    mnt, directory = shared
    (directory / IMAGE).mkdir(parents=True, exist_ok=True)
    (directory / IMAGE / "10015.tif").write_text("planted")
    (directory / ".as").mkdir(exist_ok=True)
    assert (mnt / IMAGE / "10015.tif").read_bytes().startswith(b"II")
    assert os.listdir(mnt / IMAGE).count("10015.tif") == 1
    assert ".as" not in os.listdir(mnt)


@pytest.mark.parametrize(
    ("train", "script", "result"),
    [
        (10010, 'printf new > "$0"', lambda data: b"new"),
        (10011, 'printf new >> "$0"', lambda data: data + b"new"),
        (10012, 'printf new 1<> "$0"', lambda data: b"new" + data[3:]),
        (10013, 'truncate -s 9 "$0"', lambda data: data[:9]),
        (10014, 'printf new > "$0.part" && mv -f "$0.part" "$0"', lambda data: b"new"),
        (10015, 'printf new | install -m 644 /dev/stdin "$0"', lambda data: b"new"),
    ],
)
def test_an_unlisted_name_can_be_taken_and_given_back(shared, train, script, result):
    mnt, directory = shared
    path, data = mnt / IMAGE / f"{train}.raw", image_bytes(train)
    assert path.read_bytes() == data
    number = path.stat().st_ino
    subprocess.run(["sh", "-c", script, path], check=True, timeout=20)
    assert path.read_bytes() == (directory / IMAGE / path.name).read_bytes() == result(data)
    assert path.name in os.listdir(path.parent)
    path.unlink()
    assert path.read_bytes() == data
    assert path.stat().st_ino == number
    assert not [name for name in os.listdir(directory / IMAGE) if name.startswith(".")]


def test_an_unlisted_file_does_not_change_under_its_reader(shared):
    path = shared[0] / COUNT / "10012.raw"
    with path.open("rb") as reader:
        fails_with(errno.ETXTBSY, path.write_bytes, b"")
        assert np.frombuffer(reader.read(), "<i8") == int(count_text(10012))


def test_every_mapped_page_of_an_unlisted_file_is_kept(tmp_path, mount):
    (tmp_path / "in").mkdir()
    values = np.arange(2**20)
    with h5py.File(tmp_path / "in/a.h5", "w") as file:
        file["x"] = values
    path = mount(tmp_path / "in", "--scratch", tmp_path / "dir").path / "a.h5.d/x.raw"
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:] = (-values).tobytes()
        with path.open("rb"):  # a later reader must not stop the writing
            view.flush()
    copy = tmp_path / "dir/a.h5.d/x.raw"
    assert np.array_equal(np.fromfile(copy, values.dtype), -values)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


def test_a_mapped_write_that_failed_is_not_read_back(shared):
    path = shared[0] / COUNT / "10013.raw"
    with path.open("rb") as reader:
        data = reader.read()
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
            view[:3] = b"new"
            with pytest.raises(OSError):
                view.flush()
    assert path.read_bytes() == data


def test_refresh_names_hidden_files_and_finds_a_new_directory(run, tmp_path, mount):
    directory = tmp_path / "dir"
    made = mount(run, "--scratch", directory)
    (made.path / COUNT / "10020.txt").write_text("mine")
    add_sequence(run, 2, [10020])
    refresh(made)
    for _ in range(2):
        assert os.listdir(made.path / COUNT).count("10020.txt") == 1
        os.listdir(made.path)
    (line,) = (made.path / "problems.txt").read_text().splitlines()
    assert line.startswith(f"{directory / COUNT}/10020.txt: warning: ")
    assert made.log().count(line) == 1

    shutil.rmtree(directory)
    directory.touch()
    assert "--scratch" in runfs("refresh", made.path).stderr
    directory.unlink()
    directory.mkdir()
    assert runfs("refresh", made.path / COUNT).returncode == 0
    (made.path / "new").write_text("kept")
    assert (directory / "new").read_text() == "kept"


def test_no_link_leads_a_write_outside(shared, tmp_path):
    mnt, directory = shared
    outside = tmp_path / "outside"
    outside.write_text("untouched")
    for target in (outside, "../up", "SA1/../../up"):
        fails_with(errno.EPERM, os.symlink, target, mnt / "link")
    (directory / "planted").symlink_to(outside)
    os.link(outside, directory / "hard")
    (directory / "SPB/CAM/1:out").mkdir(parents=True, exist_ok=True)
    (directory / f"{IMAGE}.frames").symlink_to(tmp_path)
    try:
        for name in ("planted", "hard", f"{IMAGE}.frames/new"):
            with pytest.raises((PermissionError, NotADirectoryError)):
                (mnt / name).write_text("written")
    finally:
        (directory / f"{IMAGE}.frames").unlink()
    assert os.listdir(tmp_path) == ["outside"]
    assert outside.read_text() == "untouched"
    (mnt / "SA1/first").symlink_to(f"../{COUNT}/10010.txt")
    assert (mnt / "SA1/first").read_bytes() == count_text(10010)


def test_no_devices_and_no_set_id_bits(shared):
    mnt, directory = shared
    fails_with(errno.EPERM, os.mkfifo, mnt / "pipe")
    fails_with(errno.EPERM, os.mknod, mnt / "device", stat.S_IFCHR, os.makedev(1, 3))
    umask = os.umask(0)
    os.close(os.open(mnt / "program", os.O_CREAT | os.O_WRONLY, 0o6777))
    os.umask(umask)
    assert stat.S_IMODE((directory / "program").stat().st_mode) == 0o777
    os.chmod(mnt / "program", 0o4750)
    assert stat.S_IMODE((directory / "program").stat().st_mode) == 0o750


FORTRAN = """
program sums
  integer(2) :: frame(64, 48)
  character(12) :: name
  integer :: n
  logical :: there
  open (20, file='sums.dat', status='new')
  do n = 1, 1000
    write (name, '(i8.8, a)') n, '.raw'
    inquire (file=name, exist=there)
    if (.not. there) exit
    open (10, file=name, access='stream', status='old')
    read (10) frame
    close (10)
    write (20, *) sum(iand(int(frame), 65535))
    write (name, '(i8.8, a)') n, '.unf'
    open (11, file=name, form='unformatted')
    write (11) frame(:, 1)
    close (11)
  end do
end program
"""


def test_a_fortran_program_writes_beside_the_frames_that_it_reads(shared, tmp_path):
    frames, real = (top / f"{IMAGE}.frames" for top in shared)
    (tmp_path / "sums.f90").write_text(FORTRAN)
    subprocess.run([need_program("gfortran"), "sums.f90"], cwd=tmp_path, check=True, timeout=60)
    subprocess.run([tmp_path / "a.out"], cwd=frames, check=True, timeout=60)
    images = np.concatenate([expected(CAMERA, "data.image", train) for train in TRAINS])
    assert np.loadtxt(real / "sums.dat").tolist() == images.sum(axis=(1, 2)).tolist()
    for number, image in enumerate(images, 1):
        assert (frames / f"{number:08}.unf").read_bytes()[4:-4] == image[0].tobytes()
    assert not list(real.glob("*.raw")), "reading alone must copy nothing"


def test_files_are_there_at_the_next_mount(run, tmp_path):
    options = (run, tmp_path / "mnt", "--scratch", tmp_path / "dir")
    with mounted(*options) as mount:
        (mount.path / IMAGE / "10010.edf").write_text("mine")
    with mounted(*options) as mount:
        assert (mount.path / IMAGE / "10010.edf").read_text() == "mine"


@pytest.mark.parametrize(
    ("directory", "cause"),
    [("link/new", "is inside the input"), ("mnt/new", "is inside the mount point"), (".", "holds")],
)
def test_a_directory_that_overlaps_is_refused(run, tmp_path, directory, cause):
    (tmp_path / "mnt").mkdir()
    (tmp_path / "link").symlink_to(run)
    result = runfs(run, tmp_path / "mnt", "--scratch", tmp_path / directory)
    assert not is_mounted(tmp_path / "mnt")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert not (run / "new").exists()


def test_a_file_is_let_go_of_after_a_write_that_failed(run, tmp_path, mount):
    script = "import gc, vfs.cli.main as m; gc.disable(); exit(m.main())"
    limited = ("prlimit", "--fsize=1000000", sys.executable, "-c", script)
    m = mount(run, "--scratch", tmp_path / "dir", command=limited)
    fails_with(errno.EFBIG, (m.path / "big").write_bytes, bytes(2**21))
    (m.path / "big").unlink()

    def held():
        with contextlib.suppress(FileNotFoundError):
            return [fd for fd in Path(f"/proc/{m.pid}/fd").iterdir() if "/big" in os.readlink(fd)]

    wait_until(lambda: held() == [], "the removed file to be closed")


@pytest.mark.slow
@pytest.mark.parametrize("is_through_the_mount", [True, False])
def test_a_name_that_is_replaced_by_rename_always_opens(shared, is_through_the_mount):
    top, directory = shared
    writable = top if is_through_the_mount else directory
    (state := top / "state.txt").write_text("later")

    def replace():
        for _ in range(150 if is_through_the_mount else 10**6):
            if all(reader.done() for reader in readers):
                return
            # A longer life for each inode number, which the directory's filesystem uses again.
            with open(writable / "state.txt"):
                (writable / "draft").write_text("later")
                (writable / "draft").rename(writable / "state.txt")

    def read():
        for _ in range(60):
            assert state.read_text() == "later" and os.access(state, os.R_OK)

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        for job in (pool.submit(replace), *readers):
            job.result(60)
    state.unlink()


def test_a_write_that_partly_fits_gives_a_short_count(run, tmp_path, mount):
    m = mount(run, "--scratch", tmp_path / "dir")
    (m.path / "mapped").write_bytes(bytes(102_400))
    resource.prlimit(m.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    with open(m.path / "out", "ab", 0) as out:
        assert [out.write(b"z" * 2**16) for _ in range(2)] == [2**16, 100_000 - 2**16]
        fails_with(errno.EFBIG, out.write, b"z")
        os.fsync(out.fileno())
    assert (m.path / "out").read_bytes() == b"z" * 100_000
    with open(m.path / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[-1] = 1
        with pytest.raises(OSError):
            pages.flush()


def test_a_mount_removes_the_drafts_of_dead_mounts_only(run, tmp_path, mount):
    (directory := tmp_path / "dir/a/b").mkdir(parents=True)
    code = (
        "import sys; from vfs.fuse.overlay.directory import Scratch;"
        "from vfs.fuse.overlay.drafts import draft_in\n"
        "with draft_in(Scratch(*sys.argv[1:], '/none', is_shared=False), ('a', 'b')) as name:\n"
        "    open(f'{sys.argv[1]}/a/b/{name}', 'w'); print(name, flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code, tmp_path / "dir", run]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as dead, subprocess.Popen(command, **pipes) as alive:
        names = [each.stdout.readline().strip() for each in (dead, alive)]
        assert sorted(os.listdir(directory)) == sorted(names)
        dead.kill()
        dead.wait(20)
        top = mount(run, "--scratch", tmp_path / "dir").path
        assert os.listdir(directory) == names[1:]
        assert not [name for name in os.listdir(top) if name.startswith(".runfs")]
    assert [path.name for path in (tmp_path / "dir").rglob("*")] == ["a", "b"]
