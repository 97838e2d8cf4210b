"""Mounts a tree, and serves it until it is unmounted or the process is told to stop."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import pyfuse3
import trio

from vfs.base import linux
from vfs.base.errors import RunfsError
from vfs.base.mounts import all_mounts, fusermount, mount_at, widen_read_ahead
from vfs.fuse.filesystem import Filesystem
from vfs.fuse.transport.kernel_cache import KernelCache
from vfs.fuse.transport.operations import Operations
from vfs.fuse.transport.request_loop import RequestLoop
from vfs.storage.blocking import allow_blocking
from vfs.tree.snapshot import LiveTree, Snapshot


def serve(tree: LiveTree, mountpoint: str, on_ready: Callable[[], None]) -> None:
    storage = tree.current.context.storage
    kernel = KernelCache()
    loop = RequestLoop(lambda: storage.threads > 1 and not storage.decoders.is_busy, kernel.connect)
    operations = _operations_for(tree, loop, kernel, mountpoint)
    # Kept pending until trio takes them over, so that none leaves a mount behind.
    stop_signals = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    pending: list[int] = []
    for number in stop_signals:
        signal.signal(number, lambda received, _: pending.append(received))
    _mount(operations, mountpoint, _mount_options(tree.current))
    if ours := mount_at(mountpoint):
        loop.when_started = partial(widen_read_ahead, ours)
        operations.status.is_mounted = lambda: _is_mounted(ours.device, int(2 * time.monotonic()))

    async def run() -> None:
        with trio.open_signal_receiver(*stop_signals) as signals:
            async with trio.open_nursery() as nursery:

                async def stop_on_signal() -> None:
                    if not pending:
                        await anext(signals)
                    nursery.cancel_scope.cancel()

                nursery.start_soon(stop_on_signal)
                on_ready()
                await loop.run()
                nursery.cancel_scope.cancel()

    allow_blocking(False)
    try:
        with tree.watching():
            trio.run(run)
    finally:
        allow_blocking(True)
        kernel.close()
        # After a lazy unmount, the mount point may be someone else's by now.
        pyfuse3.close(unmount=mount_at(mountpoint) == ours)


@lru_cache(maxsize=1)
def _is_mounted(device: str, _half_second: int) -> bool:
    """Look at the mount table twice a second at most, however many waiting requests ask."""
    return any(mount.device == device for mount in all_mounts())


def _operations_for(
    tree: LiveTree, loop: RequestLoop, kernel: KernelCache, mountpoint: str
) -> Operations:
    """Return the request handlers. A plain mount imports neither the overlay nor the checks."""
    input, context, access = tree.current.input, tree.current.context, None
    options = context.options
    if options.allow_other:
        from vfs.fuse.access.gate import Gate
        from vfs.fuse.access.user_view import view_for

        access = partial(view_for, Gate(context.storage, input))
    filesystem = Filesystem(tree, access, kernel)
    if not options.scratch:
        return Operations(filesystem, loop)
    from vfs.fuse.overlay.directory import Scratch
    from vfs.fuse.overlay.files import OverlayFiles
    from vfs.fuse.overlay.lookup import Overlay
    from vfs.fuse.transport.writing import WritingOperations

    scratch = Scratch(options.scratch, input, mountpoint, is_shared=options.allow_other)
    return WritingOperations(OverlayFiles(Overlay(filesystem, scratch)), loop)


def _mount_options(snapshot: Snapshot) -> set[str]:
    # libfuse splits options at commas and pyfuse3 takes only ASCII, but octal escapes pass.
    options = snapshot.context.options
    name = "".join(
        chr(byte) if 32 < byte < 127 and byte not in b",\\" else f"\\{byte:03o}"
        for byte in os.fsencode(options.given_input(snapshot.input))
    )
    chosen = ["rw" if options.scratch else "ro", *(["allow_other"] if options.allow_other else [])]
    return {f"fsname={name}", "subtype=runfs", "noatime", "auto_unmount", *chosen}


def _mount(operations: Operations, mountpoint: str, options: set[str]) -> None:
    # libfuse runs fusermount3 from PATH, which mount(8) doesn't pass on.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(fusermount()), os.defpath])
    with _captured_output() as said:
        try:
            pyfuse3.init(operations, mountpoint, options)
        except RuntimeError as error:
            cause = said() or str(error)
            if "Operation not permitted" in cause:
                cause += "; a container needs the capability SYS_ADMIN, or mount outside it"
            raise RunfsError(f"{mountpoint}: can't mount: {cause}") from None


@contextlib.contextmanager
def _captured_output() -> Iterator[Callable[[], str]]:
    """Capture stdout and stderr, and give a function that returns what was written.

    libfuse gives its reasons only on stderr. And the fusermount3 that stays to clean up must not
    inherit our pipes, or whoever reads them would wait until the unmount.
    """
    capture = linux.memfd_create("libfuse")
    saved = {fd: os.dup(fd) for fd in (1, 2)}
    try:
        for fd in saved:
            os.dup2(capture, fd)
        yield lambda: " ".join(os.pread(capture, 1000, 0).decode(errors="replace").split())
    finally:
        for fd, original in saved.items():
            os.dup2(original, fd)
            os.close(original)
        os.close(capture)
