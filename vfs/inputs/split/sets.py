"""A split set is the files of one merge, as they were when their directory was listed."""

import contextlib
import copy
import os
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

from vfs.base.errors import InputError, counted
from vfs.base.problems import Problem
from vfs.hdf5.inventory import Item, packed_inventory, take_inventory, unpack_inventory
from vfs.inputs.context import Context
from vfs.inputs.listings import Entries
from vfs.inputs.signature import as_growing, failed_for_swmr
from vfs.inputs.split.custom import CUSTOM
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts, name_of
from vfs.inputs.split.plan import MergePlan
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")
Named: TypeAlias = "tuple[re.Match[str], InputFile | InputError | SplitSet]"

CLASSIC = "it is classic netCDF, not HDF5, so it can't be merged (nccopy -k nc4 converts it)"
_HEADER_BYTES = 2**16


class SplitSet:
    """The parts of one merged file: those of ranks, or the members of a series, which may be sets.

    Every read checks that its part is still the same file, so no two steps are ever mixed.
    """

    def __init__(
        self,
        context: Context,
        path: str,
        family: Family,
        named: Sequence[Named],
        beside: Entries,
    ) -> None:
        self.context = context
        self.path = path
        self.name = os.path.basename(path)
        self.family = family
        self.members = [entry for _, entry in named if isinstance(entry, SplitSet)]
        self._own_files = [entry for _, entry in named if isinstance(entry, InputFile)]
        self.files: list[InputFile] = [
            *self._own_files,
            *(f for m in self.members for f in m.files),
        ]
        self.is_checked_early = False
        self.damage: InputError | None = None  # once it is known
        self.left_out: list[str] = []
        self._is_checked = False
        self._members_bytes = 0  # of their plans, which this one keeps alive
        # A plan that is made again must find each SWMR part as long as it first was.
        self._growing: dict[InputFile, tuple[InputFile, bytes]] = {}
        self._numbered = [(int(match["number"]), entry) for match, entry in named]
        self._example = named[-1][0], os.path.dirname(named[-1][1].path)
        companions = [self.name, *(f"{file.name}_build" for file in self.files)]
        self._beside = {name: beside[name] for name in companions if name in beside}
        joint = self._beside.get(self.name) if family.reads_master_file else None
        self.joint = joint if isinstance(joint, InputFile) else None
        joints = filter(None, (each.joint for each in (self, *self.members)))
        behind = [*self.files, *joints]
        self.origin = Origin.of(behind or [context.storage.stat(os.path.dirname(path))])

    def plan(self) -> MergePlan:
        """Raises `InputError`, which is reported too, if the set is not whole."""
        if self.damage:
            raise self.damage.copy()
        return self.kept("plan", self._checked_plan, lambda plan: plan.nbytes + self._members_bytes)

    def kept(self, key: Hashable, make: Callable[[], T], weigh: Callable[[T], int]) -> T:
        """Something that is made from this set, and kept in the memory cache."""
        return self.context.cache.get((self, key), make, weigh, pinned=True)

    def is_broken(self) -> bool:
        """As far as is known, after a first check if this set is one that gets it early."""
        if self.is_checked_early and not self._is_checked:
            try:
                self.plan()
            except InputError:
                self._is_checked = True
        return self.damage is not None

    def summary(self) -> dict[str, Any]:
        """Checks the set."""
        facts: dict[str, Any] = {"name": self.name, "family": self.family.name}
        try:
            count = len(self.plan().files)
        except InputError as error:
            summary = f"not merged: {os.path.basename(error.path)}: {error.cause}"
            return facts | {"parts": len(self._numbered), "whole": False, "summary": summary}
        noun = "file" if self.family.is_series else "part"
        summary = f"{self.family.name}, {counted(count, noun)}, whole"
        if self.left_out:
            summary += f"; {len(self.left_out)} more left out"
        return facts | {"parts": count, "whole": True, "summary": summary}

    def report(self, error: InputError) -> None:
        paths = [
            error.path,
            *(entry.path for _, entry in self._numbered),
            *(f.path for f in self.files),
        ]
        cause = f"{os.path.basename(error.path)}: {error.cause}"
        if not self.context.waiting.excuses(self.path, cause, *paths):
            self.context.problems.add_error(error, f"{self.name} is not merged")

    def carried_over(self, context: Context, plan: MergePlan) -> "SplitSet":
        """This set with its checked plan, in a later snapshot."""
        later = copy.copy(self)
        later.context = context
        later.kept("plan", lambda: plan, lambda plan: plan.nbytes)
        return later

    def _checked_plan(self) -> MergePlan:
        try:
            found, is_series = self._inventories(), self.family.is_series
            parts = Parts(self.context, found, self._path_of, self._companion, self.name, is_series)
            plan = self.family.plan(parts)
            plan.finish()
        except InputError as error:
            # One fault is one problem: a member that is broken has said so itself.
            if not any(m.damage and m.damage.path == error.path for m in self.members):
                self.report(error)
            if error.is_damage:
                self.damage = InputError(error.path, error.cause)
            raise
        self.left_out = [name_of(part) for n, part in parts.found.items() if n not in plan.files]
        if self.left_out:
            first, *more = self.left_out
            cause = f"{self.name} is whole without it, so it is stale, from an earlier, larger job"
            also = f", as are the {len(more)} after it, up to {more[-1]}" if more else ""
            also = f", as is {more[0]}" if len(more) == 1 else also
            path = os.path.join(self._example[1], first)
            parts.warnings.append(Problem(path, cause, f"it is left out{also}", is_warning=True))
        for warning in parts.warnings:
            self.context.problems.add(warning)
        self._is_checked = True
        return plan

    def _inventories(self) -> dict[int, Part | InputError]:
        outcomes = self.context.storage.index_each(self._own_files, packed_inventory, self.name)
        results = iter(
            self.context.progress(outcomes, len(self._own_files), f"Checking {self.name}")
        )
        known: dict[bytes, tuple[str, Item]] = {}
        found: dict[int, Part | InputError] = {}
        weight = 0
        for number, entry in self._numbered:
            if number in found:
                raise InputError(entry.path, f"{name_of(found[number])} is part {number} too")
            if isinstance(entry, SplitSet):
                try:
                    plan = entry.plan()
                except InputError as error:
                    found[number] = error.copy()
                    continue
                part = plan.as_part(number, entry.path)
                found[number] = part._replace(is_split_by_hand=entry.family.name == CUSTOM)
                weight += plan.nbytes
            elif isinstance(entry, InputError):
                found[number] = entry
            elif isinstance(result := next(results), InputError):
                try:
                    growing, packed = self._second_look(entry, result)
                    found[number] = Part(number, growing, unpack_inventory(packed, known))
                except InputError as error:
                    found[number] = error.copy()
            else:
                found[number] = Part(number, entry, unpack_inventory(result, known))
        self._members_bytes = weight
        return self._finished(found) if self.family.is_series else found

    def _second_look(self, file: InputFile, error: InputError) -> tuple[InputFile, bytes]:
        """At a part that HDF5 failed on. Raises `InputError` unless a SWMR writer has it."""
        storage = self.context.storage
        if file in self._growing:
            return self._growing[file]
        if failed_for_swmr(storage, file, error):
            growing = as_growing(storage, file)
            packed = storage.run(growing, packed_inventory, self.name)
            return self._growing.setdefault(file, (growing, packed))
        if error.is_damage and classic_header(self.context, file):
            raise InputError(file.path, CLASSIC)
        raise error

    def _finished(self, found: dict[int, Part | InputError]) -> dict[int, Part | InputError]:
        """Under --watch, a series ends before the first member that is still being written.

        Going on past it would leave a gap, and keep rows that it replaces.
        """
        waiting, finished = self.context.waiting, {}
        for number, entry in self._numbered:
            if isinstance(member := found[number], InputError) and (
                entry.path in waiting.reasons or waiting.excuses(entry.path, member.cause)
            ):
                break
            finished[number] = member
        return finished or found

    def _path_of(self, number: int) -> str:
        match, directory = self._example
        digits = str(number).zfill(len(match["number"]) if match["number"][0] == "0" else 0)
        start, end = match.span("number")
        return os.path.join(directory, match.string[:start] + digits + match.string[end:])

    def _companion(self, name: str) -> Part | None:
        entry = self._beside.get(name)
        if isinstance(entry, InputError):
            raise entry.copy()
        if entry is None or not entry.is_regular:
            return None
        return Part(-1, entry, self.context.storage.run(entry, take_inventory))


def classic_header(context: Context, file: InputFile) -> bytes:
    """The start of a classic netCDF file, which names its global attributes. Else nothing."""
    with contextlib.suppress(InputError):  # whoever opens the file next gets the error
        if (start := context.storage.read_start(file, _HEADER_BYTES)).startswith(b"CDF"):
            return start
    return b""
