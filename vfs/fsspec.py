"""The tree as a read-only fsspec filesystem: `runfs://PATH::INPUT`."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NoReturn

from vfs.api import tree as api
from vfs.api.extras import needs_extra
from vfs.api.request import StrPath
from vfs.base.errors import InputError, UsageError

with needs_extra("fsspec"):
    from fsspec import AbstractFileSystem, get_filesystem_class
    from fsspec.spec import AbstractBufferedFile

Info = dict[str, Any]


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


class RunfsFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The tree of `fo`, which is an input or an open tree. Other keywords go to `vfs.open`.

    Where fsspec takes any error for an absent file, this raises it: no listing is silently short.
    """

    protocol = "runfs"
    # A cached instance would go on showing files that have changed. Indexes are shared anyway.
    cachable = False

    def __init__(
        self,
        fo: StrPath | api.Tree | None = None,
        target_protocol: str | None = None,
        target_options: object = None,
        **options: Any,
    ) -> None:
        cache_options = ("use_listings_cache", "listings_expiry_time", "max_paths")
        super().__init__(**{name: options.pop(name) for name in cache_options if name in options})
        if fo is None:
            raise UsageError("runfs:// needs an input: give runfs://PATH::INPUT, or fo=INPUT")
        # fsspec takes the input of `runfs://PATH::data` for a protocol with an empty path.
        if target_protocol not in (None, "file"):
            word = str(target_protocol)
            if fo == get_filesystem_class(word)._strip_protocol(f"{word}://"):
                fo, target_protocol = word, None
        if target_protocol not in (None, "file", "local"):
            raise UsageError(f"{target_protocol}://{fo}: runfs reads only local or mounted paths")
        if not isinstance(fo, api.Tree):
            fo = api.open(os.fspath(fo).removeprefix("file://"), **options)
        elif options:
            raise UsageError("an open tree has its options; give them to vfs.open")
        self.tree = fo

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.tree,)

    def __dask_tokenize__(self) -> object:
        return self.tree.__reduce__()[1]

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def info(self, path: str, **kwargs: Any) -> Info:
        """Describe a path, or what it leads to if it is a link."""
        path = self._strip_protocol(path)
        status = self.tree.stat(path, follow_symlinks=False)
        link = {}
        if stat.S_ISLNK(status.st_mode):
            link = {"destination": self.tree.readlink(path)}
            status = self.tree.stat(path)
        return {
            "name": path,
            "size": status.st_size,
            "type": "directory" if stat.S_ISDIR(status.st_mode) else "file",
            "islink": bool(link),
            "mode": status.st_mode,
            "uid": status.st_uid,
            "gid": status.st_gid,
            "mtime": status.st_mtime,
            **link,
        }

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[str] | list[Info]:
        path = self._strip_protocol(path)
        if self.info(path)["type"] == "directory":
            paths = [posixpath.join(path, name) for name in self.tree.listdir(path)]
        else:
            paths = [path]
        return [self._listed_info(path) for path in paths] if detail else paths

    def _listed_info(self, path: str) -> Info:
        try:
            return self.info(path)
        except InputError:
            # Still listed, so that reading it gives the error and its neighbours stay readable.
            return {"name": path, "size": None, "type": "file"}
        except FileNotFoundError:
            return {"name": path, "size": 0, "type": "other", "islink": True}

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], None] = _raise_unless_absent,
        **kwargs: Any,
    ) -> Iterator[Any]:
        """Walk as `os.walk` does: list a link to a directory, but enter it only at the top."""
        if kwargs.get("_skips_links") and self.info(path)["islink"]:
            return
        # The base class doesn't hand `on_error` down to subdirectories, but does other keywords.
        kwargs["_on_error"] = on_error = kwargs.get("_on_error", on_error)
        kwargs.setdefault("_skips_links", True)
        yield from super().walk(path, maxdepth, topdown, on_error, **kwargs)

    def glob(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Any:
        """Match paths. As in a shell, `*` leads through links, and a pattern with `**` doesn't.

        In a path that opens as it is, such as `KEY@where=2*x>1.csv`, a `*` is no wildcard.
        """
        if "@" in path and self.exists(path):
            name = self._strip_protocol(path)
            return {name: self.info(name)} if kwargs.get("detail") else [name]
        return super().glob(path, maxdepth, _skips_links="**" in path, **kwargs)

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self.tree.exists(self._strip_protocol(path))

    def isdir(self, path: str) -> bool:
        return self.exists(f"{self._strip_protocol(path)}/.")

    def isfile(self, path: str) -> bool:
        return self.exists(path) and not self.isdir(path)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        with self.tree.open(self._strip_protocol(path)) as file:
            wanted = range(file.size)[start:end]
            file.seek(wanted.start)
            return file.read(len(wanted))

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        if mode != "rb":
            self._refuse(path)
        if "cache_type" in kwargs:  # as `blockcache::` asks: it needs one of fsspec's own files
            return AbstractBufferedFile(self, path, **kwargs)
        return self.tree.open(path)

    def _refuse(self, path: str, *args: Any, **kwargs: Any) -> NoReturn:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    mkdir = makedirs = rmdir = rm = rm_file = cp_file = mv = _refuse
