"""Peak memory and open input files of a process and its descendants, sampled from /proc."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vfs.bench.host import kilobyte_fields

_SAMPLE_SECONDS = 0.05


class Usage:
    """The peaks that were seen while processes were watched."""

    def __init__(self, input: Path) -> None:
        self.peak_bytes = 0  # the sum of the proportional set sizes
        self.peak_open_files = 0
        self._prefix = os.path.join(os.path.realpath(input), "")

    @contextlib.contextmanager
    def watching(self, pid: int) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._sample(pid)

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self._sample(pid)

    def _sample(self, root: int) -> None:
        nbytes = open_files = 0
        for pid in _family(root):
            with contextlib.suppress(OSError):  # it has ended
                nbytes += kilobyte_fields(f"/proc/{pid}/smaps_rollup").get("Pss", 0)
                open_files += sum(map(self._is_input_file, Path(f"/proc/{pid}/fd").iterdir()))
        self.peak_bytes = max(self.peak_bytes, nbytes)
        self.peak_open_files = max(self.peak_open_files, open_files)

    def _is_input_file(self, descriptor: Path) -> bool:
        try:
            return os.readlink(descriptor).startswith(self._prefix)
        except OSError:
            return False


def cpu_seconds(root: int) -> float:
    """Return the CPU time that a process and its descendants have used so far."""
    ticks = 0
    for pid in _family(root):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
            ticks += sum(map(int, status.read().rpartition(b")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _family(root: int) -> list[int]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
            children[int(status.read().rpartition(b")")[2].split()[1])].append(int(name))
    family = [root]
    for pid in family:
        family += children[pid]
    return family
