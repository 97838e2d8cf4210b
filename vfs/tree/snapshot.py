"""An input as it was at one moment, and the succession of such snapshots that a refresh makes."""

import contextlib
import errno
import hashlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from vfs.base.errors import RunfsError, UsageError
from vfs.base.options import OPTIONS, Options
from vfs.base.problems import Problems
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.aliases import given_aliases
from vfs.inputs.context import Context
from vfs.inputs.folder import Folder
from vfs.inputs.listings import Listings
from vfs.inputs.options_file import input_and_options
from vfs.inputs.waiting import let_finished_files_rest
from vfs.storage.storage import Storage
from vfs.tree.folder import top_aliases
from vfs.tree.hints import path_hint
from vfs.tree.inputs import Inputs, check_has_data
from vfs.tree.nodes import File, Link, Node, trail_to
from vfs.tree.root import origin_of, root_directory

log = logging.getLogger("runfs")

_PEEK_SECONDS = 0.5
# A mount sets these up once, as it does those that are only for mounts.
_FIXED_OPTIONS = ("max_open_files", "memory", "threads", "cache_dir", "no_cache", "io_timeout")


class Snapshot:
    """The tree of an input, a directory or one file. Each directory stays as it was first seen.

    Making one indexes the top, and raises `RunfsError`. `open_tree` also checks what it finds.
    """

    def __init__(
        self,
        input: str,
        options: Options,
        storage: Storage,
        mountpoint: str | None = None,
        earlier: "Snapshot | None" = None,
    ) -> None:
        listings = Listings(storage, options, earlier.context.listings if earlier else None)
        self.input = input = os.path.abspath(input)
        self.epoch: int = earlier.epoch + 1 if earlier else 0  # how many refreshes came before it
        self.option_digests: list[bytes] = _option_digests(options, storage)
        # A watched tree has a new snapshot for each change, and tells of each problem once.
        told = earlier.context.problems if earlier and options.watch else None
        problems = Problems(listings.waiting.review, told)
        # The snapshot since which the options have been these. Its number is in every stamp.
        self._options_epoch: int = self.epoch
        keeps_results = False
        if earlier and _reads_alike(earlier.context.options, options):
            self._options_epoch = earlier._options_epoch
            keeps_results = earlier.option_digests == self.option_digests and not storage.linked
        lineage = earlier.context.lineage if earlier and keeps_results else object()
        self.contexts: list[Context] = []
        self._cache = storage.cache
        self._own_lineage = () if keeps_results else (lineage,)  # unless an earlier one shares it

        def context_for(options: Options, policy: LinkPolicy) -> Context:
            context = Context(storage, options, policy, listings, mountpoint, problems, lineage)
            self.contexts.append(context)
            return context

        with self.freed_on_failure():
            inputs = Inputs(options, listings, storage, mountpoint, context_for)
            if earlier and earlier.input != input:  # the command has checked only the first one
                inputs.check_place(input)
            self.folder = inputs.open_folder(input, options)
        self.view, self.others = inputs.view, inputs.others
        self.context: Context = self.folder.context
        self.root = root_directory(self.folder, self.view)
        self._linked = frozenset(storage.linked.copy())  # fixed, so that no stamp changes

    @contextlib.contextmanager
    def freed_on_failure(self) -> Iterator[None]:
        """Drop what the snapshot has cached if it is refused, as --watch would pile that up."""
        try:
            yield
        except RunfsError:
            self._cache.drop(*self.contexts, *self._own_lineage)
            raise

    def is_current(self) -> bool:
        """Return whether all that it has seen is unchanged. It lists, but indexes nothing."""
        context = self.context
        digests = _option_digests(context.options, context.storage)
        return digests == self.option_digests and context.listings.are_current()

    def input_paths(self) -> list[str]:
        """Return the paths that the options name, and those of each input's runs and merges."""
        options, origins = self.context.options, []
        for top in (self.folder, *self.others.values()):
            if isinstance(top, Folder):
                origins.append(origin_of(top))
                origins += (each.group.origin for each in top.index.made.values())
        named = [self.input, options.given_input(self.input), *options.other_inputs.values()]
        files = (file.path for origin in origins for file in origin.files)
        return [*named, *options.input_files, *files]

    def stamp(self, node: Node | None) -> Hashable:
        """Return a content ID: two nodes at one path have the same only if their bytes are equal.

        A directory has none, nor has a file that is made anew at each `open`. Never blocks.
        """
        if not isinstance(node, File) or node.is_volatile:
            return node.target if isinstance(node, Link) else isinstance(node, File)
        origin, identity = node.origin, node.identity
        # No origin holds all that a file links to, so those may have changed unseen.
        has_links = self._linked and any(file.path in self._linked for file in origin.files)
        since = self.epoch if identity is None or has_links else self._options_epoch
        return origin.fingerprint, identity, since

    def resolve(self, path: str, *, follow: bool = True) -> Node:
        """Return the node at a path, or raise the OSError that the kernel would."""
        try:
            return trail_to(self.root, path, follow=follow)[-1][1]
        except FileNotFoundError:
            raise NoSuchPath(path, self) from None


def _reads_alike(before: Options, after: Options) -> bool:
    """Return whether the options differ only in what identities tell apart anyway."""
    return replace(before, alias=after.alias, with_=after.with_) == after


class LiveTree:
    """The latest snapshot of an input. Safe across threads.

    With `follows_file`, a refresh also takes in the edits of a TOML file that was given as INPUT.
    """

    def __init__(self, first: Snapshot, *, follows_file: bool = True) -> None:
        self._follows_file = follows_file
        self._listeners: list[Callable[[Snapshot, Snapshot], None]] = []
        self._refreshing = threading.Lock()
        self._looked_at = time.monotonic()
        self._failure: str | None = None
        self._former: weakref.WeakSet[Context] = weakref.WeakSet()
        self._adopt(first)

    def on_change(self, listener: Callable[[Snapshot, Snapshot], None]) -> None:
        """Call `listener(old, new)`, on the thread that made the change, once `current` is new.

        The two are the same when a folder has taken in a file that was unavailable: nodes that
        were looked up before then are out of date.
        """
        self._listeners.append(listener)

    def refresh(self) -> Snapshot:
        """Take the input in as it is now. Blocks. After a `RunfsError`, all stays as it was."""
        let_finished_files_rest(self.current.context.options)
        return self._take_in(self._wanted, tries_failures_again=True)

    def _take_in(
        self, wanted: Callable[[], tuple[str, Options]], tries_failures_again: bool = False
    ) -> Snapshot:
        with self._refreshing:
            old = self.current
            context, storage = old.context, old.context.storage
            input, options = wanted()
            storage.cache.drop(*storage.linked.copy())  # what was learnt through links
            storage.workers.start_afresh(tries_failures_again)
            new = open_tree(input, options, storage, context.mountpoint, old)
            self._adopt(new)
            self._tell(old, new)
            # Not the last alone: a request that outlasts its snapshot caches under that one.
            self._former.update(old.contexts)
            storage.cache.drop(*self._former, *{context.lineage} - {new.context.lineage})
            # A replaced file that stays open keeps its space, but also the last whole step.
            if not new.context.waiting.reasons:
                storage.close_idle_files()
            return new

    def look(self) -> None:
        """Take in what has changed, if anything has. A failure is logged, and kept for `status`."""
        is_edited = True
        try:
            is_edited = self._wanted() != self._in_force()
            if is_edited or not self.current.is_current():
                self._take_in(self._wanted)
        except RunfsError as error:
            if is_edited:  # a faulty edit must not hold up new data
                with contextlib.suppress(RunfsError):
                    if not self.current.is_current():
                        self._take_in(self._in_force)
            if str(error) != self._failure:
                log.warning("changes can't be taken in: %s", error)
            self._failure = str(error)
        else:
            self._failure = None
        self._looked_at = time.monotonic()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Call `look` as often as --watch says, for as long as the block runs."""
        seconds, stop = self.current.context.options.watch, threading.Event()

        def watch() -> None:
            due = time.monotonic() + seconds
            while True:
                # A file that has come to rest needn't wait for the next regular look.
                waiting, left = self.current.context.waiting, due - time.monotonic()
                is_early = waiting.has_moving_files and not self._failure and left > _PEEK_SECONDS
                if stop.wait(_PEEK_SECONDS if is_early else left):
                    return
                started = time.monotonic()
                try:
                    if is_early and not waiting.has_one_settled():
                        continue
                    self.look()
                except Exception:
                    if not stop.is_set():
                        log.exception("a bug in runfs made a look for changes fail")
                # Slow looks must not follow each other with no pause.
                took = time.monotonic() - started
                due = max(started + seconds, started + took + min(took, seconds))

        if seconds:
            threading.Thread(target=watch, name="runfs-watch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def status(self) -> dict[str, Any] | None:
        """Return the state of --watch, ready for JSON."""
        context = self.current.context
        if not context.options.watch:
            return None
        return {
            "seconds_since_look": round(time.monotonic() - self._looked_at, 1),
            "failure": self._failure,
            "waiting_for": dict(sorted(context.waiting.reasons.copy().items())),
        }

    def _in_force(self) -> tuple[str, Options]:
        return self.current.input, self.current.context.options

    def _wanted(self) -> tuple[str, Options]:
        """Return the input and the options for the next snapshot."""
        input, options = self._in_force()
        if not (options.file and self._follows_file):
            return input, options
        new_input, new = input_and_options(options.file.path, options.file.overrides)
        fixed = [
            each for each in OPTIONS.values() if each.mount_only or each.name in _FIXED_OPTIONS
        ]
        changed = [
            each.name for each in fixed if getattr(new, each.name) != getattr(options, each.name)
        ]
        if new_input != input and (options.scratch or options.allow_other):
            changed.append("input")
        if changed:
            cause = f"{changed[0]} can't change in this mount; unmount it and mount it again"
            raise UsageError(f"{options.file.path}: {cause}")
        return new_input, new

    def _adopt(self, snapshot: Snapshot) -> None:
        # Weakly, or whatever holds an old context would keep the later snapshots alive.
        for context in snapshot.contexts:
            context.on_reindex = partial(_on_reindex, weakref.ref(self), snapshot.epoch)
        snapshot.context.listings.serves_programs = True
        self.current = snapshot

    def _tell(self, old: Snapshot, new: Snapshot) -> None:
        for listener in self._listeners:
            listener(old, new)


def _on_reindex(reference: "weakref.ref[LiveTree]", epoch: int) -> None:
    if (tree := reference()) and (snapshot := tree.current).epoch == epoch:
        tree._tell(snapshot, snapshot)


class NoSuchPath(FileNotFoundError):
    """A path that isn't in the tree. Its hint costs lookups, so it is made only on request."""

    def __init__(self, path: str, snapshot: Snapshot) -> None:
        super().__init__(errno.ENOENT, os.strerror(errno.ENOENT), path)
        self._snapshot = snapshot

    def hint(self) -> str:
        return path_hint(self._snapshot.resolve, self.filename)

    def __reduce__(self) -> tuple[type[FileNotFoundError], tuple[object, ...]]:
        return FileNotFoundError, (self.errno, self.strerror, self.filename)


def open_tree(
    input: str,
    options: Options,
    storage: Storage,
    mountpoint: str | None = None,
    earlier: "Snapshot | None" = None,
) -> Snapshot:
    """Return a snapshot that has something to show and suits the options, or raise `RunfsError`."""
    snapshot = Snapshot(input, options, storage, mountpoint, earlier)
    with snapshot.freed_on_failure():
        check_input(snapshot, earlier)
    return snapshot


def check_input(snapshot: Snapshot, earlier: Snapshot | None = None) -> None:
    """Refuse an input that has nothing to show, and options that don't suit it."""
    input, top = snapshot.input, snapshot.folder
    folder, is_watched = top.index, bool(top.context.options.watch)
    check_has_data(input, top)
    may_hold_more = is_watched or bool(folder.awaited) or any(folder.subfolders())
    for found in folder.found:
        found.check_options(input, may_hold_more)
    is_run = any(found.alias_site for found in folder.found)
    may_hold_runs = may_hold_more or bool(folder.unreadable)
    before = given_aliases(earlier.context) if earlier else None
    resolver = top_aliases(top, snapshot.view).resolver
    resolver.check(before, may_hold_runs=may_hold_runs and not is_run)


def _option_digests(options: Options, storage: Storage) -> list[bytes]:
    """Return a digest of each file that the options name, since each machine may have a copy."""

    def digest(path: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    return hashlib.file_digest(file, "sha256").digest()
        return None

    # A pipe can't be read again, so nothing may take it for the same.
    return [storage.call(p, partial(digest, p)) or os.urandom(16) for p in options.input_files]
