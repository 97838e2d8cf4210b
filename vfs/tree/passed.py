"""A file of the input that the tree passes through unchanged."""

from vfs.arrays.content import Content
from vfs.base.errors import InputChanged
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.storage import Storage
from vfs.tree.nodes import File


class PassedFile(File, Content):
    """A file of the input, as it is."""

    def __init__(self, storage: Storage, file: InputFile, may_grow: bool) -> None:
        self.origin = Origin.of([file])
        self.may_grow = may_grow
        self._storage = storage
        self.identity = self._file = file

    @property
    def nbytes(self) -> int:
        return self._file.size

    def read_into(self, offset: int, out: memoryview) -> None:
        storage, file = self._storage, self._file
        try:
            storage.read_into(file, offset, out)
        except InputChanged:
            if not self.may_grow or storage.stat(file.path).size <= file.size:
                raise
            storage.read_into(file._replace(checkpoints=()), offset, out)

    def content(self) -> Content:
        return self

    def listed_size(self) -> int:
        return self._file.size
