"""runfs on a Python that lacks the newer system calls, as conda-forge's does."""

import os

import pytest

from vfs.base import linux


def test_the_stand_ins_do_what_the_calls_do():
    with open(linux._memfd_create("test"), "r+b", buffering=0) as file:
        assert not os.get_inheritable(file.fileno())
        os.pwrite(file.fileno(), b"abcdefg", 2**32)
        out = memoryview(bytearray(b"......"))
        assert linux._preadv(file.fileno(), [out[:2], out[:0], out[3:]], 2**32 + 3, 0) == 4
        assert out == b"de.fg."
    with pytest.raises(OSError, match="Bad file descriptor"):
        linux._preadv(-1, [out], 0, linux.RWF_NOWAIT)
