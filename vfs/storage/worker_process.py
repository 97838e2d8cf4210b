"""A process that runs h5py jobs, and both ends of the socket to it."""

import contextlib
import json
import os
import pickle
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from signal import SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU
from typing import Any

from vfs.base import linux
from vfs.storage.h5jobs import JobRunner, h5py, other_files_met
from vfs.storage.input_file import InputFile
from vfs.storage.timeouts import patiently

_HEADER = struct.Struct("QQ")  # a part's length, and how many more belong to it
_LARGE_BYTES = 2**16
_CHANNEL_BYTES = 4 * 2**20
_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "import vfs.hdf5.placement, vfs.inputs.euxfel.jobs; "  # or the first read would wait
    "from vfs.storage.worker_process import serve; serve()"
)
# Each of these makes HDF5 look for linked files in places that were not checked.
_UNSET = ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX", "HDF5_DRIVER")
# A scheduler sends these to every process of a job. What they mean is for the parent to decide.
_JOB_SIGNALS = (SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU)
_START_SECONDS = 120
_MAX_MEMORY = 4 * 2**30


def _send(channel: socket.socket, message: object) -> None:
    """Send a pickle, and then each large array in it straight from its memory."""
    arrays: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LARGE_BYTES:
            arrays.append(buffer.raw())
        return not is_large

    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_in_pickle)
    channel.sendall(_HEADER.pack(len(data), len(arrays)) + data)
    for array in arrays:
        channel.sendall(_HEADER.pack(array.nbytes, 0))
        channel.sendall(array)


def _receive_exactly(channel: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (got := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[got:]
    return data


def _receive(channel: socket.socket) -> Any:
    def part() -> tuple[bytearray, int]:
        length, following = _HEADER.unpack(_receive_exactly(channel, _HEADER.size))
        return _receive_exactly(channel, length), following

    data, arrays = part()
    return pickle.loads(data, buffers=[part()[0] for _ in range(arrays)])


def serve() -> None:
    """Run jobs until the parent closes the socket. This is the worker's main function."""
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _JOB_SIGNALS)
    # A chunk that unpacks without end then fails, instead of taking the machine's memory.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= soft <= _MAX_MEMORY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, hard))
    # One block of a virtual dataset can span more sources than the usual 1,024 descriptors.
    linux.raise_descriptor_limit()
    channel = socket.socket(fileno=0)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHANNEL_BYTES)
    runner = JobRunner()
    answer: tuple[Any, OSError | None]
    with contextlib.suppress(EOFError, ConnectionError):
        _send(channel, h5py.__version__)
        while True:
            if (request := _receive(channel)) is None:
                runner.close()
                continue
            file, job, args, timeout = request
            # If the parent is killed while HDF5 loops, nobody else would end this process.
            signal.setitimer(signal.ITIMER_VIRTUAL, 2 * timeout + 5)
            try:
                answer = (runner.run(file, job, args), None)
            except OSError as error:
                answer = (None, error)
            _send(channel, (*answer, other_files_met()))
    os._exit(0)


class WorkerLost(Exception):
    """The worker died or didn't answer in time, and can't be used again."""

    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out


class Worker:
    """The parent's handle on a worker. It starts the process and gives it one job at a time."""

    def __init__(self) -> None:
        self.last_path: str | None = None
        self.other_files_met: frozenset[str] = frozenset()  # by the latest job
        self.is_ready = False
        self.has_waited = False  # for a job, as opposed to being started for one
        self._channel, theirs = socket.socketpair()
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        environment.update(OPENBLAS_NUM_THREADS="1", HDF5_USE_FILE_LOCKING="FALSE")
        # Or the C library would map each block's buffers anew, and fault their pages in one by one.
        environment.update(MALLOC_MMAP_THRESHOLD_=str(2**23), MALLOC_TRIM_THRESHOLD_=str(2**24))
        search_path = [os.path.abspath(p) if os.path.exists(p) else p for p in sys.path if p]
        package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps([*search_path, package_parent])],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                cwd="/",
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def run(
        self, file: InputFile, job: Callable[..., Any], args: tuple[Any, ...], timeout: float
    ) -> Any:
        self.last_path, self.other_files_met = file.path, frozenset()
        try:
            if not self.is_ready:
                # A slow start, such as Python on a busy network disk, is no fault of the file's.
                self._channel.settimeout(_START_SECONDS)
                _receive(self._channel)
                self.is_ready = True
            _send(self._channel, (file, job, args, timeout))
            answer = select.poll()
            answer.register(self._channel, select.POLLIN)
            if not any(answer.poll(1000 * seconds) for seconds in patiently(timeout)):
                raise TimeoutError
            result, error, self.other_files_met = _receive(self._channel)
        except (EOFError, OSError) as lost:
            raise WorkerLost(timed_out=isinstance(lost, TimeoutError)) from None
        if error is not None:
            try:
                raise error
            finally:
                del error  # no cycle through this frame
        return result

    def close_file(self) -> None:
        with contextlib.suppress(OSError):  # a dead worker is replaced at its next job
            _send(self._channel, None)

    def is_computing(self) -> bool:
        """Return whether the process is running, and not waiting for storage."""
        try:
            with open(f"/proc/{self.process.pid}/stat") as status:
                return status.read().rpartition(")")[2].split()[0] == "R"
        except OSError:
            return False

    def kill(self) -> None:
        """Kill the process. It may live on until its present system call returns."""
        self.process.kill()
        self._channel.close()
