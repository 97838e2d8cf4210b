"""Where the log goes."""

import contextlib
import logging
import logging.handlers
import os
import stat
import sys

from vfs.errors import RunfsError, cause_of

log = logging.getLogger("runfs")

_MAX_LOG_BYTES = 16 * 2**20
_SYSLOG = "/dev/log"


def log_to_stderr(level: int = logging.WARNING) -> logging.Handler:
    return _attach(logging.StreamHandler(sys.stderr), "runfs: %(message)s", level)


def log_for_daemon(log_file: str | None) -> None:
    """To the file if one is given, else to syslog if there is one."""
    if log_file is None:
        log.addHandler(logging.NullHandler())
        if os.path.exists(_SYSLOG):
            with contextlib.suppress(OSError):
                syslog = logging.handlers.SysLogHandler(_SYSLOG, "daemon")
                _attach(syslog, "runfs[%(process)d]: %(message)s", logging.INFO)
        return
    try:
        # Rotating renames the file, which a device or a link must be spared.
        is_plain = not os.path.lexists(log_file) or stat.S_ISREG(os.lstat(log_file).st_mode)
        handler = logging.handlers.RotatingFileHandler(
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
