"""Send the log to stderr, syslog or a file, in ways that can't stall the mount."""

import contextlib
import logging
import os
import socket
import stat
import sys
from collections import deque
from concurrent.futures import Future, wait

from vfs.base.errors import RunfsError, cause_of
from vfs.storage.timeouts import DaemonPool

log = logging.getLogger("runfs")

_MAX_LOG_BYTES = 16 * 2**20
_MAX_UNWRITTEN = 10_000
_WRITE_SECONDS = 0.5
_SYSLOG = "/dev/log"
_DAEMON_FACILITY = 3 << 3


def log_to_stderr(level: int = logging.WARNING) -> logging.Handler:
    return _attach(_Unstallable(logging.StreamHandler(sys.stderr)), "runfs: %(message)s", level)


class _Unstallable(logging.Handler):
    """A handler that writes on its own thread, so that a dead disk or a full pipe blocks nothing.

    It waits briefly for each line, so the line is normally logged before a program sees the error.
    """

    def __init__(self, target: logging.Handler) -> None:
        super().__init__()
        self._target = target
        self._writer = DaemonPool("runfs-log", 1)
        self._unwritten: deque[Future[object]] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        while self._unwritten and self._unwritten[0].done():
            self._unwritten.popleft()
        if len(self._unwritten) < _MAX_UNWRITTEN:
            line = logging.makeLogRecord({"msg": self.format(record)})
            self._unwritten.append(self._writer.submit(lambda: self._target.emit(line)))
            if len(self._unwritten) == 1:
                wait(self._unwritten, _WRITE_SECONDS)

    def flush(self) -> None:
        wait(list(self._unwritten), _WRITE_SECONDS)


class _Syslog(logging.Handler):
    """A syslog handler that never blocks, and opens a new socket for each record.

    The standard library's handler would stall the mount while syslog is stuck. This one also
    reaches a syslog that starts after the mount, as can happen at boot.
    """

    def emit(self, record: logging.LogRecord) -> None:
        severity = {logging.INFO: 6, logging.WARNING: 4}.get(record.levelno, 3)
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            for line in self.format(record).splitlines():
                text = f"<{_DAEMON_FACILITY + severity}>runfs[{record.process}]: {line}"
                out.sendto(text.encode(errors="backslashreplace"), socket.MSG_DONTWAIT, _SYSLOG)


def log_for_daemon(log_file: str | None) -> None:
    """Send the log to a file if one is given, and otherwise to syslog."""
    if log_file is None:
        _attach(_Syslog(), "%(message)s", logging.INFO)
        return
    from logging.handlers import RotatingFileHandler

    try:
        # Rotating renames the file, so a device or a symbolic link is never rotated.
        is_plain = not os.path.lexists(log_file) or stat.S_ISREG(os.lstat(log_file).st_mode)
        max_bytes = _MAX_LOG_BYTES if is_plain else 0
        handler = RotatingFileHandler(
            log_file, maxBytes=max_bytes, backupCount=1, encoding="utf-8", errors="backslashreplace"
        )
    except OSError as error:
        raise RunfsError(f"{log_file}: {cause_of(error)}; give another --log-file") from None
    _attach(_Unstallable(handler), "%(asctime)s %(levelname)s %(message)s", logging.INFO)


def _attach(handler: logging.Handler, layout: str, level: int) -> logging.Handler:
    handler.setFormatter(logging.Formatter(layout))
    handler.setLevel(level)
    logging.raiseExceptions = False  # print no traceback when the log's disk is full
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    return handler
