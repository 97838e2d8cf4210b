"""What is read ahead, or put into the kernel's cache unasked, is never another's bytes."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from tests.support.sharing import COUNT, TRAINS, ask, count_text
from vfs.arrays.content import Literal
from vfs.base.errors import InputError
from vfs.fuse.transport.replies import ReplyBuffer

SIZE = 100


class Flaky(Literal):
    fails = False

    def read_into(self, offset, out):
        if self.fails:
            out[:] = b"!" * len(out)
            raise InputError("a.h5", "it fails")
        super().read_into(offset, out)


# Which file, how far from where the last read ended, the length, and whether the read and then the
# reading ahead fail. Weighted towards streaks.
STEPS = st.tuples(
    *map(st.sampled_from, ([0, 0, 0, 1], [0, 0, 0, -7], [7, 7, 7, 3], *[[False, False, True]] * 2))
)


@given(st.lists(STEPS, max_size=30))
def test_any_order_of_reads_and_failures(steps):
    files = [Flaky(bytes(range(start, start + SIZE))) for start in (0, 128)]
    replies, end = ReplyBuffer(), 0
    for which, jump, length, read_fails, ahead_fails in steps:
        file, offset = files[which], (end + jump) % SIZE
        end = min(offset + length, SIZE)
        file.fails = read_fails
        with contextlib.suppress(InputError):
            assert replies.read(file, offset, end - offset, SIZE) == file.data[offset:end]
        file.fails = ahead_fails
        replies.read_ahead()


def test_only_the_first_open_fills_the_kernels_cache(run, mount):
    m = mount(run)
    path, text = m.path / COUNT / f"{TRAINS[0]}.txt", count_text(TRAINS[0])
    assert path.name in os.listdir(path.parent)
    for _ in range(3):
        path.open("rb").close()
    assert ask(m, "status")["bytes_served"] == len(text)
    assert path.read_bytes() == text


def test_many_readers_of_tiny_files_that_keep_leaving_the_kernels_cache(run, mount):
    key = mount(run).path / COUNT

    def read(turn):
        train = TRAINS[turn % 2]
        with open(key / f"{train}.txt", "rb", buffering=0) as file:
            if turn % 3:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return file.read() == count_text(train)

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(read, range(1500), timeout=60))
