"""A split set is the files of one merge, as they were when their directory was listed."""

import copy
import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from vfs.arrays.blocks import Tiling
from vfs.base.errors import InputError, counted
from vfs.base.problems import Problem
from vfs.hdf5.inventory import packed_inventory, take_inventory, unpack_inventory
from vfs.inputs.context import Context
from vfs.inputs.listings import Entries
from vfs.inputs.readers.reader import CLASSIC, HDF5, Contents, Reader, reader_of
from vfs.inputs.signature import as_growing, failed_for_swmr
from vfs.inputs.split.differences import settle_differences
from vfs.inputs.split.dimensions import fit_netcdf_dimensions
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import Rules
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")


class Member(NamedTuple):
    """A file that is named as a part of a set, or a merge that is named as one of a series."""

    name: str  # from the directory that was searched
    spans: tuple[tuple[int, int], ...]  # where in the name each {} stands
    entry: "InputFile | InputError | SplitSet"

    @property
    def numbers(self) -> tuple[int, ...]:
        """The numbers in the name, which give the order: (1, 12) for `0001-12`."""
        texts = (self.name[start:end] for start, end in self.spans)
        return tuple(int(digits) for text in texts for digits in re.findall("[0-9]+", text))


def rules_of(context: Context) -> Rules:
    """Parse the options. `Context.once` keeps the result."""
    return Rules(context.options)


class SplitSet:
    """The parts of one merged file: those of ranks, or the members of a series, which may be sets.

    Every read checks that its part is still the same file, so no two steps are ever mixed.
    """

    def __init__(
        self,
        context: Context,
        path: str,
        family: Family,
        named: Sequence[Member],
        beside: Entries,
        first_number: int = 0,
    ) -> None:
        self.context = context
        self.path = path
        self.name = os.path.basename(path)
        self.family = family
        self.members = [each.entry for each in named if isinstance(each.entry, SplitSet)]
        self._own_files = [each.entry for each in named if isinstance(each.entry, InputFile)]
        self.files: list[InputFile] = [
            *self._own_files,
            *(file for member in self.members for file in member.files),
        ]
        self.is_checked_early = False
        self.larger_step: SplitSet | None = None  # named alike, and with more parts
        self.damage: InputError | None = None  # once it is known
        self.left_out: list[str] = []
        self._is_checked = False
        self._members_bytes = 0  # of their plans, which this one keeps alive
        # A plan that is made again must find each SWMR part as long as it first was.
        self._growing: dict[InputFile, tuple[InputFile, bytes]] = {}
        self._named = named
        self._first_number = first_number
        companions = (self.name, *(f"{file.name}_build" for file in self.files))
        self._beside = {name: beside[name] for name in companions if name in beside}
        master = self._beside.get(self.name) if family.reads_master_file else None
        self.master = master if isinstance(master, InputFile) else None
        masters = filter(None, (each.master for each in (self, *self.members)))
        behind = [*self.files, *masters]
        self.origin = Origin.of(behind or [context.storage.stat(os.path.dirname(path))])
        # A series ends before a file that is being written, which its origin can't tell.
        unfinished = (each.name for each in named if isinstance(each.entry, InputError))
        self.recipe: Hashable = self.name, *unfinished

    def plan(self) -> MergePlan:
        """Return the checked plan. If the set isn't whole, report that and raise `InputError`."""
        if self.damage:
            raise self.damage.copy()
        return self.kept("plan", self._checked_plan, lambda plan: plan.nbytes + self._members_bytes)

    def kept(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int]) -> T:
        """Return something that is made from this set, and keep it in the memory cache."""
        return self.context.cache.get((self, key), make, size_of, pinned=True)

    def is_broken(self) -> bool:
        """Return whether the set is known to be broken, after its early check if it gets one."""
        if self.is_checked_early and not self._is_checked:
            try:
                self.plan()
            except InputError:
                self._is_checked = True
        return self.damage is not None

    def summary(self) -> dict[str, Any]:
        """Check the set, and say whether it is whole."""
        facts: dict[str, Any] = {"name": self.name, "family": self.family.name}
        try:
            count = len(self.plan().files)
        except InputError as error:
            summary = f"not merged: {os.path.basename(error.path)}: {error.cause}"
            return facts | {"parts": len(self._named), "whole": False, "summary": summary}
        noun = "file" if self.family.is_series else "part"
        summary = f"{self.family.name}, {counted(count, noun)}, whole"
        if self.left_out:
            summary += f"; {len(self.left_out)} more left out"
        return facts | {"parts": count, "whole": True, "summary": summary}

    def report(self, error: InputError) -> None:
        """Add a fault to the problems, unless --watch expects a writer to mend it."""
        paths = [
            error.path,
            *(member.entry.path for member in self._named),
            *(file.path for file in self.files),
        ]
        cause = f"{os.path.basename(error.path)}: {error.cause}"
        if not self.context.waiting.excuses(self.path, cause, *paths):
            self.context.problems.add_error(error, f"{self.name} is not merged")

    def carried_over(self, context: Context, plan: MergePlan) -> "SplitSet":
        """Return this set with its checked plan, for a later snapshot."""
        later = copy.copy(self)
        later.context = context
        later.kept("plan", lambda: plan, lambda plan: plan.nbytes)
        return later

    def _checked_plan(self) -> MergePlan:
        try:
            numbered = self._numbered()
            parts = Parts(
                self.context,
                self.name,
                self.context.once(rules_of),
                self._read_parts(numbered),
                self._path_of,
                self._companion,
                self._blocks_of_larger_step,
                self.family.is_series,
                self._first_number,
            )
            plan = self.family.plan(parts)
            settle_differences(plan, self.family.rules)
            fit_netcdf_dimensions(plan)
            plan.finish()
        except InputError as error:
            # One fault is one problem: a member that is broken has said so itself.
            if not any(m.damage and m.damage.path == error.path for m in self.members):
                self.report(error)
            if error.is_damage:
                self.damage = InputError(error.path, error.cause)
            raise
        stale = [numbered[number] for number in parts.found if number not in plan.files]
        self.left_out = [member.name for member in stale]
        if stale:
            parts.warnings.append(self._stale_parts(stale))
        for warning in parts.warnings:
            self.context.problems.add(warning)
        self._is_checked = True
        return plan

    def _stale_parts(self, stale: Sequence[Member]) -> Problem:
        first, *more = stale
        consequence = "it is left out"
        if len(more) == 1:
            consequence += f", as is {more[0].name}"
        elif more:
            consequence += f", as are the {len(more)} after it, up to {more[-1].name}"
        cause = f"{self.name} is whole without it, so it is stale, from an earlier, larger job"
        return Problem(first.entry.path, cause, consequence, is_warning=True)

    def _numbered(self) -> dict[int, Member]:
        """Return the members by their numbers. Those that are named by dates are counted."""
        is_counted = self.family.is_series and len(self._named[0].numbers) > 1
        seen: dict[tuple[int, ...], Member] = {}
        for member in self._named:
            numbers = member.numbers if is_counted else member.numbers[-1:]
            other = seen.setdefault(numbers, member)
            if other is not member:
                shown = "-".join(map(str, numbers))
                raise InputError(member.entry.path, f"{other.name} is part {shown} too")
        if is_counted:
            return dict(enumerate(seen.values()))
        return {numbers[0]: member for numbers, member in seen.items()}

    def _read_parts(self, numbered: Mapping[int, Member]) -> dict[int, Part | InputError]:
        contents = self._contents()
        found: dict[int, Part | InputError] = {}
        members_bytes = 0
        for number, (name, _, entry) in numbered.items():
            try:
                if isinstance(entry, SplitSet):
                    plan = entry.plan()
                    members_bytes += plan.nbytes
                    file = InputFile.unknown(entry.path)._replace(mtime_ns=entry.origin.mtime_ns)
                    found[number] = plan.as_part(number, name, file)
                elif isinstance(entry, InputError):
                    found[number] = entry
                else:
                    found[number] = self._part(number, name, entry, contents[entry])
            except InputError as error:
                found[number] = error.copy()
        self._members_bytes = members_bytes
        return self._finished(numbered, found) if self.family.is_series else found

    def _contents(self) -> dict[InputFile, Contents | InputError]:
        """Read every file's objects, in the format of the first unless that fails."""
        storage, files = self.context.storage, self._own_files

        def read(reader: Reader, some: list[InputFile]) -> dict[InputFile, Contents | InputError]:
            outcomes = reader.contents(storage, some, self.name)
            shown = self.context.progress(outcomes, len(some), f"Checking {self.name}")
            return dict(zip(some, shown, strict=True))

        if not files:
            return {}
        usual = reader_of(storage, files[0])
        contents = read(usual, files)
        failed = [
            f for f, each in contents.items() if isinstance(each, InputError) and each.is_damage
        ]
        others = [file for file in failed if reader_of(storage, file) is not usual]
        if others:
            contents |= read(HDF5 if usual is CLASSIC else CLASSIC, others)
        return contents

    def _part(self, number: int, name: str, file: InputFile, found: Contents | InputError) -> Part:
        """Return a part. One that HDF5 failed on is read again if a SWMR writer has it."""
        if not isinstance(found, InputError):
            return Part(number, name, file, found)
        storage = self.context.storage
        if file not in self._growing:
            if not failed_for_swmr(storage, file, found):
                raise found
            growing = as_growing(storage, file)
            packed = storage.run(growing, packed_inventory, self.name)
            self._growing.setdefault(file, (growing, packed))
        growing, packed = self._growing[file]
        return Part(number, name, growing, unpack_inventory(packed, {}))

    def _finished(
        self, numbered: Mapping[int, Member], found: dict[int, Part | InputError]
    ) -> dict[int, Part | InputError]:
        """Under --watch, end a series before the first member that is still being written.

        Going on past it would leave a gap, and keep rows that it replaces.
        """
        waiting, finished = self.context.waiting, {}
        for number, part in found.items():
            path = numbered[number].entry.path
            if isinstance(part, InputError) and (
                path in waiting.reasons or waiting.excuses(path, part.cause)
            ):
                break
            finished[number] = part
        return finished or found

    def _path_of(self, number: int) -> str:
        """Return the path that a part of this number would have."""
        name, spans, entry = self._named[-1]
        start, end = spans[-1]
        digits = str(number).zfill(end - start if name[start] == "0" else 0)
        return entry.path.removesuffix(name) + name[:start] + digits + name[end:]

    def _companion(self, name: str) -> Part | None:
        entry = self._beside.get(name)
        if isinstance(entry, InputError):
            raise entry.copy()
        if entry is None or not entry.is_regular:
            return None
        return Part(-1, name, entry, self.context.storage.run(entry, take_inventory))

    def _blocks_of_larger_step(self) -> tuple[str, Mapping[str, Tiling]] | None:
        if self.larger_step is None:
            return None
        try:
            entries = self.larger_step.plan().entries
        except InputError:
            return None  # it has reported its own fault
        return self.larger_step.name, {p: each.tiling for p, each in entries.items() if each.tiling}
