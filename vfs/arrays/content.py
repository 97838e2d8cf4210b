"""`Content`, which every virtual file is made of, and its simplest kinds."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

# Chunks are decoded ahead, and dropped once passed, only from one read to the next.
PIECE_BYTES = 4 * 2**20


class Content:
    """Bytes of a known length that can be read at any offset."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """Return the exact length."""

    @abstractmethod
    def read_into(self, offset: int, out: memoryview) -> None:
        """Fill all of `out` (flat bytes) from `offset`, or raise. The range is within bounds."""

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        """Return as many bytes as `buffer` holds: where they lie in memory already, or in `buffer`.

        The caller must not change them.
        """
        self.read_into(offset, buffer)
        return buffer

    def read_bytes(self, offset: int = 0, length: int | None = None) -> bytes:
        """Return bytes as a file's `read` does: fewer than asked for only at the end."""
        left = max(0, self.nbytes - offset)
        out = bytearray(left if length is None else min(length, left))
        if out:
            self.read_into(offset, memoryview(out))
        return bytes(out)

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[memoryview]:
        """Yield a range of the bytes in bounded memory. Each piece is valid until the next."""
        stop = self.nbytes if stop is None else stop
        buffer = memoryview(bytearray(min(stop - start, PIECE_BYTES)))
        for offset in range(start, stop, PIECE_BYTES):
            self.read_into(offset, piece := buffer[: stop - offset])
            yield piece


class Literal(Content):
    """Bytes that are in memory."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = memoryview(self.data)[offset : offset + len(out)]


class Holding(Content):
    """Content that keeps alive what it is read from, such as the holds on cached results."""

    def __init__(self, content: Content, held: object) -> None:
        self._content = content
        self._held = held

    @property
    def nbytes(self) -> int:
        return self._content.nbytes

    def read_into(self, offset: int, out: memoryview) -> None:
        self._content.read_into(offset, out)

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        return self._content.read_view(offset, buffer)


class Concatenation(Content):
    """Several pieces of content end to end, such as a header and an array."""

    def __init__(self, pieces: Sequence[Content]) -> None:
        self._pieces = pieces
        self._starts = [0, *accumulate(piece.nbytes for piece in pieces)]

    @property
    def nbytes(self) -> int:
        return self._starts[-1]

    def read_into(self, offset: int, out: memoryview) -> None:
        starts = self._starts
        done, wanted = 0, len(out)
        while done < wanted:
            at = offset + done
            index = bisect_right(starts, at) - 1
            length = min(wanted - done, starts[index + 1] - at)
            self._pieces[index].read_into(at - starts[index], out[done : done + length])
            done += length

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        index = bisect_right(self._starts, offset) - 1
        if offset + len(buffer) > self._starts[index + 1]:
            return super().read_view(offset, buffer)
        return self._pieces[index].read_view(offset - self._starts[index], buffer)
