"""Files of the input that the tree passes through unchanged."""

import threading
import zlib

from vfs.arrays.content import Content
from vfs.base.errors import InputChanged, InputError, is_transient
from vfs.storage.blocking import holding
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.storage import Storage
from vfs.tree.nodes import File

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BLOCK_BYTES = 2**16
_BLOCKS_REMEMBERED = 1024

_Checksums = dict[int, tuple[int, int]]  # the length and CRC of each block, by its offset


class PassedFile(File, Content):
    """A file of the input, as a snapshot saw it. Reads fail once it has changed."""

    def __init__(self, storage: Storage, file: InputFile, may_grow: bool) -> None:
        self.origin = Origin.of([file])
        self.may_grow = may_grow
        self.storage = storage
        self.identity = self.file = file

    @property
    def nbytes(self) -> int:
        return self.file.size

    def read_into(self, offset: int, out: memoryview) -> None:
        self.storage.read_into(self.file, offset, out)

    def content(self) -> Content:
        return self

    def listed_size(self) -> int:
        return self.file.size

    def as_log(self) -> "PassedFile | None":
        """Return the file with all that it has gained since the snapshot, to be followed as a log.

        Return None for a file that was replaced, and for HDF5, whose writers never just append.
        """
        now = _grown(self.storage, self.file)
        if now is None:
            return None
        start = self.storage.read_start(_while_growing(now), len(_HDF5_SIGNATURE))
        return None if start == _HDF5_SIGNATURE else PassedFile(self.storage, now, may_grow=True)


class GrowingFile(PassedFile):
    """An open file that a program may be appending to.

    Size and time can't tell an append from a longer file in the same inode. So this keeps a
    checksum of the first block, the last, and those that it has served. Once the file has changed,
    it serves a new block only if all those still match. What its readers have got is then always
    a part of one version of the file.
    """

    def __init__(self, storage: Storage, file: InputFile) -> None:
        super().__init__(storage, file, may_grow=True)
        self._lock = threading.Lock()
        self._known: _Checksums = {}
        self._learn(file, [0, file.size - 1], file.size)

    def read_into(self, offset: int, out: memoryview) -> None:
        with holding(self._lock):
            start = _block_start(offset)
            stop = min(_block_start(offset + len(out) - 1) + _BLOCK_BYTES, self.file.size)
            try:
                data = self._read(self.file, start, stop)
                self._remember(_checksums_of(data, start))
            except InputChanged:
                data = self._read_after_change(start, stop)
        out[:] = data[offset - start : offset - start + len(out)]

    def catch_up(self) -> bool:
        """Take in what has been appended. Return False if the file has changed in another way."""
        with holding(self._lock):
            now = _grown(self.storage, self.file)
            if now is None:
                return False
            if now.size > self.file.size:
                try:
                    self._learn(now, [self.file.size - 1, now.size - 1], now.size)
                except InputChanged:
                    return False
                self.file, self.origin = now, Origin.of([now])
        return True

    def _read_after_change(self, start: int, stop: int) -> memoryview:
        now = _grown(self.storage, self.file)
        if now is None:
            raise self._rewritten()
        data = self._read(_while_growing(now), start, stop)
        found = _checksums_of(data, start)
        if not found.keys() <= self._known.keys():
            # Learning as many blocks as must be checked keeps a pass over a busy log linear.
            ahead = min(len(self._known), _BLOCKS_REMEMBERED // 2) * _BLOCK_BYTES
            offsets = range(start, min(stop + ahead, self.file.size), _BLOCK_BYTES)
            self._learn(now, list(offsets), self.file.size)
        if not found.items() <= self._known.items():
            raise self._rewritten()
        return data

    def _learn(self, now: InputFile, offsets: list[int], size: int) -> None:
        """Remember the blocks around these offsets, cut off at `size`, if the known ones match."""
        file = _while_growing(now)
        learnt: _Checksums = {}
        for start in {_block_start(offset) for offset in offsets if offset >= 0}:
            learnt |= _checksums_of(self._read(file, start, min(start + _BLOCK_BYTES, size)), start)
        # In this order, a rewrite that has spoilt the new blocks shows in the known ones.
        for start, (length, checksum) in self._known.items():
            if zlib.crc32(self._read(file, start, start + length)) != checksum:
                raise self._rewritten()
        self._remember(learnt)

    def _remember(self, checksums: _Checksums) -> None:
        known = self._known
        for start, checksum in checksums.items():
            known.pop(start, None)  # so that it counts as the latest
            known[start] = checksum
        while len(known) > _BLOCKS_REMEMBERED:
            ends = 0, _block_start(self.file.size - 1)
            del known[next(start for start in known if start not in ends)]

    def _read(self, file: InputFile, start: int, stop: int) -> memoryview:
        data = memoryview(bytearray(stop - start))
        self.storage.read_into(file, start, data)
        return data

    def _rewritten(self) -> InputChanged:
        return InputChanged(self.file.path, "rewritten or replaced while it was open; open it anew")


def _grown(storage: Storage, file: InputFile) -> InputFile | None:
    """Return the file's present status, or None if its status rules out that it has only grown."""
    try:
        now = storage.stat(file.path)
    except InputError as error:
        if is_transient(error):
            raise
        return None
    is_same_file = (now.inode, now.uid) == (file.inode, file.uid) and now.is_regular
    return now if is_same_file and (now.size > file.size or now.is_same_as(file)) else None


def _while_growing(file: InputFile) -> InputFile:
    """Return a status under which reads go on when the file gets longer."""
    return file._replace(checkpoints=())


def _block_start(offset: int) -> int:
    return offset - offset % _BLOCK_BYTES


def _checksums_of(data: memoryview, start: int) -> _Checksums:
    blocks = {at: data[at : at + _BLOCK_BYTES] for at in range(0, len(data), _BLOCK_BYTES)}
    return {start + at: (len(block), zlib.crc32(block)) for at, block in blocks.items()}
