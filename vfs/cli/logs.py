"""Where the log goes."""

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
    """Writes on a thread, since a log on a dead disk or a full pipe must not stop the mount.

    It waits briefly for each line, so that one is normally there when its error is seen.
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
    """Unlike logging's own, it never waits for a syslog that is stuck, which would stop the mount
    too, and it finds one that starts after the mount, as at boot.
    """

    def emit(self, record: logging.LogRecord) -> None:
        severity = {logging.INFO: 6, logging.WARNING: 4}.get(record.levelno, 3)
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            for line in self.format(record).splitlines():
                text = f"<{_DAEMON_FACILITY + severity}>runfs[{record.process}]: {line}"
                out.sendto(text.encode(errors="backslashreplace"), socket.MSG_DONTWAIT, _SYSLOG)


def log_for_daemon(log_file: str | None) -> None:
    """To the file if one is given, else to syslog."""
    if log_file is None:
        _attach(_Syslog(), "%(message)s", logging.INFO)
        return
    from logging.handlers import RotatingFileHandler

    try:
        # Rotating renames the file, which a device or a link must be spared.
        is_plain = not os.path.lexists(log_file) or stat.S_ISREG(os.lstat(log_file).st_mode)
        handler = RotatingFileHandler(
            log_file, "a", _MAX_LOG_BYTES * is_plain, 1, "utf-8", errors="backslashreplace"
        )
    except OSError as error:
        raise RunfsError(f"{log_file}: {cause_of(error)}; give another --log-file") from None
    _attach(_Unstallable(handler), "%(asctime)s %(levelname)s %(message)s", logging.INFO)


def _attach(handler: logging.Handler, layout: str, level: int) -> logging.Handler:
    handler.setFormatter(logging.Formatter(layout))
    handler.setLevel(level)
    logging.raiseExceptions = False  # a full disk under the log is no reason for noise
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    return handler
