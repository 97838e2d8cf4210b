"""Where the log goes."""

import contextlib
import logging
import os
import socket
import stat
import sys

from vfs.errors import RunfsError, cause_of

log = logging.getLogger("runfs")

_MAX_LOG_BYTES = 16 * 2**20
_SYSLOG = "/dev/log"
_DAEMON_FACILITY = 3 << 3


def log_to_stderr(level: int = logging.WARNING) -> logging.Handler:
    return _attach(logging.StreamHandler(sys.stderr), "runfs: %(message)s", level)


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
    _attach(handler, "%(asctime)s %(levelname)s %(message)s", logging.INFO)


def _attach(handler: logging.Handler, layout: str, level: int) -> logging.Handler:
    handler.setFormatter(logging.Formatter(layout))
    handler.setLevel(level)
    logging.raiseExceptions = False  # a full disk under the log is no reason for noise
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    return handler
