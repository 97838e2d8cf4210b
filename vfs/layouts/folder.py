"""One directory of the input: what its files turn out to be."""

from collections.abc import Mapping

from vfs.errors import InputError, RunfsError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.naming import may_be_run_file
from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.run_file import index_run_files
from vfs.storage.files import InputFile


class Folder:
    """Making one indexes the run files among `entries`."""

    def __init__(
        self, context: Context, directory: InputFile, entries: Mapping[str, InputFile | InputError]
    ) -> None:
        self.context = context
        self.directory = directory
        self.entries = entries
        candidates = []
        for name, entry in entries.items():
            if len(entries) > 1 and not may_be_run_file(name):
                continue
            if isinstance(entry, InputError):
                context.problems.add_error(entry, "the file is left out")
            elif entry.is_regular:
                candidates.append(entry)
        run_files, self.unreadable = index_run_files(context, candidates)
        self.run = Run(context, directory.path, run_files) if run_files else None

    @property
    def nbytes(self) -> int:
        return 500 * len(self.entries) + (self.run.nbytes if self.run else 0)

    def check_has_content(self, input: str) -> None:
        """For the top of a tree: refuse an input that has nothing to show."""
        if self.run is None:
            for error in self.unreadable.values():
                raise RunfsError(f"{error}; the input has nothing else to show")
            raise RunfsError(f"{input}: no European XFEL run here; give a run directory or file")


def open_folder(context: Context, directory: InputFile) -> Folder:
    """A directory below the top, indexed on first entry and kept in the memory cache."""
    storage = context.storage
    return storage.cache.get(
        (context, "folder", directory.path),
        lambda: Folder(context, directory, storage.list_directory(directory.path)),
        lambda folder: folder.nbytes,
        index=True,
    )
