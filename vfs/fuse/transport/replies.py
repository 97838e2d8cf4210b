"""The buffer that answers reads, which the event loop fills ahead while it is idle."""

import contextlib
import ctypes
import mmap

from vfs.arrays.content import Content
from vfs.storage.blocking import WouldBlock

_LARGEST_READ = 2**20
_HUGE_PAGE = 2**21

_Range = tuple[Content, int, int]  # with an offset and a length


class ReplyBuffer:
    """The buffer that answers reads. Only the event loop may use it.

    pyfuse3 sends a reply before it takes the next request, so one buffer serves them all. While a
    sequential reader takes in one reply, the loop has nothing to do, and fills the buffer with the
    next. A reader that has gone through a whole file is expected to do the same with the next file
    that is opened.
    """

    def __init__(self) -> None:
        self._buffer = _huge_page()[:_LARGEST_READ]
        self._next: _Range | None = None  # the read that is expected
        self._should_read_next = False
        self._read_early: memoryview | None = None  # its bytes, if they were read ahead
        self._first_length = 0  # of the first read, while reads go through a file from its start
        self._has_finished = False  # whether such reads have just reached the file's end

    def read(self, content: Content, offset: int, length: int, file_size: int) -> memoryview:
        """Return bytes that are valid until this object's next use. May raise `WouldBlock`."""
        if length > _LARGEST_READ:
            raise WouldBlock
        expected, early = self._next, self._read_early
        is_in_order = expected is not None and expected[:2] == (content, offset)
        if offset == 0:
            self._first_length = length
        elif not is_in_order:
            self._first_length = 0
        end = offset + length
        self._has_finished = end == file_size and self._first_length > 0
        self._next = (content, end, min(length, file_size - end)) if end < file_size else None
        self._should_read_next, self._read_early = is_in_order, None
        if is_in_order and early is not None and length <= len(early):
            return early[:length]
        return content.read_view(offset, self._buffer[:length])

    @property
    def has_finished_a_file(self) -> bool:
        return self._has_finished

    def note_opened(self, content: Content, file_size: int) -> None:
        if self._has_finished and file_size:
            self._next = content, 0, min(self._first_length, file_size)
            self._has_finished, self._should_read_next, self._read_early = False, True, None

    def note_closed(self, content: Content) -> None:
        if self._next and self._next[0] is content:
            self._next = self._read_early = None

    def read_ahead(self) -> None:
        if self._should_read_next and self._next:
            self._should_read_next = False
            content, offset, length = self._next
            # A failure is left for the reader to meet.
            with contextlib.suppress(Exception, WouldBlock):
                self._read_early = content.read_view(offset, self._buffer[:length])


def _huge_page() -> memoryview:
    """Return a buffer in one huge page, which the kernel pins more quickly for a reply."""
    pages = mmap.mmap(-1, 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    return memoryview(pages)[-address % _HUGE_PAGE :]
