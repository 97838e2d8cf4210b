"""The errors and warnings met in one input, for problems.txt, the log and `runfs check`."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

from vfs.base.errors import InputError, one_line
from vfs.base.limits import MAX_PROBLEMS

log = logging.getLogger("runfs")


@dataclass(frozen=True)
class Problem:
    """One error or warning, and where it was met."""

    file: str
    cause: str
    consequence: str = ""  # what is left out for it
    source: str | None = None
    key: str | None = None
    trains: tuple[tuple[int, int], ...] = ()  # ranges, both ends included
    is_warning: bool = False  # worth knowing, but no damage

    def __str__(self) -> str:
        ranges = [str(a) if a == b else f"{a}-{b}" for a, b in self.trains[:8]]
        trains = ",".join(ranges) + (",..." if len(self.trains) > 8 else "")
        parts = [
            self.file,
            "warning" if self.is_warning else "",
            "/".join(name for name in (self.source, self.key) if name),
            f"trains {trains}" if trains else "",
            "; ".join(text for text in (self.cause, self.consequence) if text),
        ]
        return one_line(": ".join(part for part in parts if part))


class Problems:
    """The problems of one snapshot.

    `review` may change a problem, or drop it by returning None. A problem that the `earlier`
    snapshot has logged is not logged again.
    """

    def __init__(
        self,
        review: Callable[[Problem], Problem | None] = lambda problem: problem,
        earlier: "Problems | None" = None,
    ) -> None:
        self._review = review
        self._logged: set[Hashable] = earlier._logged if earlier else set()
        self._kept: dict[Problem, Problem] = {}  # by what they are without their consequence
        self.not_kept = 0
        self._quiet_until = 0.0
        self._lock = threading.Lock()

    def add(self, problem: Problem) -> None:
        """Record and log a problem once. If it is met again, add only its new consequence.

        Past the limit, problems are only counted, and one is logged each second.
        """
        reviewed = self._review(problem)
        if reviewed is None:
            # Its cause may change with every look at the file.
            self._log(problem, logging.INFO, (problem.file, problem.consequence))
            return
        problem = reviewed
        key = replace(problem, consequence="")
        with self._lock:
            if known := self._kept.get(key):
                if problem.consequence in known.consequence:
                    return
                both = "; ".join(filter(None, (known.consequence, problem.consequence)))
                problem = self._kept[key] = replace(known, consequence=both)
            elif len(self._kept) >= MAX_PROBLEMS:
                self.not_kept += 1
                if time.monotonic() < self._quiet_until:
                    return
                self._quiet_until = time.monotonic() + 1
            else:
                self._kept[key] = problem
        self._log(problem, logging.WARNING, problem)

    def _log(self, problem: Problem, level: int, kind: Hashable) -> None:
        if kind not in self._logged:
            if len(self._logged) > 2 * MAX_PROBLEMS:
                self._logged.clear()
            self._logged.add(kind)
            log.log(level, "%s" if level == logging.WARNING else "not finished yet: %s", problem)

    def add_error(self, error: InputError, consequence: str = "") -> None:
        self.add(Problem(error.path, error.cause, consequence))

    @contextlib.contextmanager
    def passing_over_damage(self, consequence: str) -> Iterator[None]:
        """Record damage met in the block, and go on after it. Any other error is raised."""
        try:
            yield
        except InputError as error:
            if not error.is_damage:
                raise
            self.add(Problem(error.path, error.cause, consequence))

    def so_far(self) -> list[Problem]:
        with self._lock:
            return list(self._kept.values())
