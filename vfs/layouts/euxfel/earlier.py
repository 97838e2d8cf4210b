"""What a directory's run files held when it was last indexed.

A refresh indexes a directory anew, and so does the return of a file that didn't answer. Another
file may fail at just that moment, and its trains must not drop out of the listings for that.
"""

from collections.abc import Hashable, Mapping

from vfs.layouts.context import Context
from vfs.layouts.euxfel.summary import Summary
from vfs.storage.files import InputFile

Earlier = Mapping[str, tuple[InputFile, Summary]]  # by path

_BYTES_PER_FILE = 300


def recall(context: Context, directory: str) -> Earlier:
    return context.storage.cache.peek(_key(context, directory)) or {}


def remember(context: Context, directory: str, files: Earlier) -> None:
    shared = {id(part): part for _, summary in files.values() for part in summary[1:]}.values()
    nbytes = sum(getattr(part, "nbytes", 0) or 150 * len(part) for part in shared)
    weight = nbytes + _BYTES_PER_FILE * len(files)
    context.storage.cache.put(_key(context, directory), files, weight, index=True)


def _key(context: Context, directory: str) -> Hashable:
    """Of a file and not of the context, so that it outlasts a refresh."""
    return "run files", InputFile.unknown(directory), context.policy
