"""Finding the split sets among a directory's files, by their names and then by what they hold."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from vfs.base.errors import InputError, UsageError
from vfs.base.names import SECOND_NAME
from vfs.base.problems import Problem
from vfs.hdf5.inventory import first_marked, take_inventory
from vfs.inputs.context import Context
from vfs.inputs.filenames import Naming, parse_parts
from vfs.inputs.listings import Entries
from vfs.inputs.signature import run_even_if_growing
from vfs.inputs.split.codes.ares import ARES
from vfs.inputs.split.codes.cholla import CHOLLA
from vfs.inputs.split.codes.dedalus import DEDALUS_2, DEDALUS_3, DEDALUS_SERIES, SET_DIRECTORY
from vfs.inputs.split.codes.gadget import CATALOGUE, GADGET
from vfs.inputs.split.codes.swift import SWIFT, SWIFT_WITHOUT_CELLS
from vfs.inputs.split.codes.tiles import FMS, NEMO
from vfs.inputs.split.custom import custom_family, parse_split
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts
from vfs.inputs.split.series import plan_series
from vfs.inputs.split.sets import CLASSIC, Named, SplitSet, classic_header
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

FAMILIES = (
    *(ARES, SWIFT, SWIFT_WITHOUT_CELLS, GADGET, CATALOGUE),
    *(DEDALUS_2, DEDALUS_3, CHOLLA, NEMO, FMS),
)
# Many files that are no tiles are named as these are, so the names alone mean nothing.
_TILE_NAMINGS = (Naming(NEMO.pattern), Naming(FMS.pattern))

# A listing checks a directory's sets until it has opened so many parts; later sets wait until read.
MAX_PARTS_CHECKED_AT_ONCE = 4096
_PARTS_PROBED = 3
_DIRECTORIES_SEARCHED = 100


class _Candidate(NamedTuple):
    """Files whose names differ only in a number, in its order."""

    name: str
    naming: Naming
    parts: list[Named]

    @property
    def first_number(self) -> int:
        return int(self.parts[0][0]["number"])

    @property
    def names(self) -> list[str]:
        return [match.string for match, _ in self.parts]

    @property
    def files(self) -> list[InputFile]:
        return [entry for _, entry in self.parts if isinstance(entry, InputFile)]


class FoundSets:
    """The sets of one directory, and what becomes of their parts. Making one probes a few files."""

    def __init__(self, context: Context, directory: InputFile, entries: Entries) -> None:
        self.sets: dict[str, SplitSet] = {}
        self.unlisted: set[str] = set()  # parts, and directories that hold only parts
        self.likely_hdf5: set[str] = set()  # named as parts, and still listed
        self.failures: list[InputError] = []
        self._context = context
        self._directory = directory
        self._entries = entries
        options = context.options
        self._given = [parse_parts(text) for text in options.parts]
        self._series = [parse_parts(text, "--series") for text in options.series]
        self._splits = [parse_split(text) for text in options.split]
        self._namings = [*self._given, *dict.fromkeys(Naming(each.pattern) for each in FAMILIES)]
        # What a series may have as members: by its plain name, a merge stands for its parts.
        self._members: dict[str, InputFile | InputError | SplitSet] = dict(entries)
        for candidate in _candidates(self._namings, entries):
            self._add_from_here(candidate)
        for name, entry in entries.items():
            if (
                isinstance(entry, InputFile)
                and entry.is_directory
                and SET_DIRECTORY.fullmatch(name)
            ):
                self._add_from_subdirectory(entry)
        self._add_series()
        allowance = MAX_PARTS_CHECKED_AT_ONCE
        for split in self.sets.values():
            early = [member.is_checked_early for member in split.members]
            split.is_checked_early = all(early) if early else allowance > 0
            allowance -= 0 if early else len(split.files)

    def _add_from_here(self, candidate: _Candidate) -> None:
        beside = _joint_file_above(self._context, self._directory, candidate.name) or self._entries
        split = self._add(candidate, beside)
        if split and not split.family.lists_parts:
            self.unlisted.update(candidate.names, (f"{name}_build" for name in candidate.names))
        elif candidate.naming not in _TILE_NAMINGS:
            self.likely_hdf5.update(candidate.names)
        for name in candidate.names if split else ():
            del self._members[name]

    def _add_from_subdirectory(self, inner: InputFile) -> None:
        """Dedalus keeps the parts of NAME.h5 in the directory NAME beside it."""
        try:
            inside = self._context.listings.of(inner.path)
        except InputError as error:
            self._context.problems.add_error(error, f"any parts of {inner.name}.h5 are not merged")
            self.failures.append(error.copy())
            return
        for candidate in _candidates(self._namings, inside):
            is_its_set = candidate.name == f"{inner.name}.h5"
            if (
                is_its_set
                and self._add(candidate, self._entries)
                and len(candidate.parts) == len(inside)
            ):
                self.unlisted.add(inner.name)

    def _add(self, candidate: _Candidate, beside: Entries) -> SplitSet | None:
        family = self._recognise(candidate)
        if family and self._are_whole(family, candidate):
            return None
        if family is None:
            reason = "its parts are of no code that runfs knows; see --parts, --split and --series"
        elif candidate.name not in self.sets:
            split = self._members[candidate.name] = self._add_set(family, candidate, beside)
            return split
        else:
            reason = "two sets of parts have this name"
        if family or self._is_likely_a_set(candidate):
            self._warn_unmerged(
                candidate, os.path.join(self._directory.path, candidate.name), reason
            )
        return None

    def _add_set(self, family: Family, candidate: _Candidate, beside: Entries) -> SplitSet:
        name = candidate.name
        while name in self.sets:
            name += SECOND_NAME
        path = os.path.join(self._directory.path, name)
        split = self.sets[name] = SplitSet(self._context, path, family, candidate.parts, beside)
        return split

    def _add_series(self) -> None:
        time = self._context.options.time
        plan = partial(plan_series, time and "/" + time.strip("/"), self._splits)
        dedalus = Naming(DEDALUS_SERIES.pattern)
        for candidate in _candidates([*self._series, dedalus], self._members):
            if candidate.naming is not dedalus:
                family = Family("series", candidate.naming.pattern, (), plan, is_series=True)
                self._add_set(family, candidate, {})
            elif self._are_dedalus_sets(candidate):
                self._add_set(DEDALUS_SERIES, candidate, {})

    def _are_dedalus_sets(self, candidate: _Candidate) -> bool:
        sets = [entry for _, entry in candidate.parts if isinstance(entry, SplitSet)]
        if f"{self._directory.name}.h5" in candidate.names:
            return False  # this is the directory of one set's parts
        if sets:  # of which one must tell the time
            return any(s.family is DEDALUS_2 or (s.family is DEDALUS_3 and s.joint) for s in sets)
        return self._probe([DEDALUS_SERIES], candidate)[0] is not None

    def _is_likely_a_set(self, candidate: _Candidate) -> bool:
        """Going by the names alone."""
        return (
            len(candidate.parts) > 1
            and candidate.first_number == 0
            and candidate.naming not in _TILE_NAMINGS
            and not self._is_in_a_series(candidate)
        )

    def _is_in_a_series(self, candidate: _Candidate) -> bool:
        return any(naming.pattern.fullmatch(candidate.names[0]) for naming in self._series)

    def _recognise(self, candidate: _Candidate) -> Family | None:
        naming, is_given = candidate.naming, candidate.naming in self._given
        custom = custom_family(naming, self._splits)
        if is_given and (self._splits or naming.first):
            return custom
        families = [each for each in FAMILIES if is_given or each.pattern == naming.pattern]
        if naming in _TILE_NAMINGS:
            return self._recognise_tiles(families[0], candidate)
        family, errors = self._probe(families, candidate)
        if family:
            return family
        is_silent = len(errors) == len(candidate.files[:_PARTS_PROBED])
        starts = candidate.first_number == 0 and not self._is_in_a_series(candidate)
        if is_silent and (starts or is_given):
            return _unrecognised(naming, errors)
        return custom if is_given or (self._splits and self._is_likely_a_set(candidate)) else None

    def _recognise_tiles(self, family: Family, candidate: _Candidate) -> Family | None:
        if candidate.first_number > 999 or not candidate.files:
            return None  # numbered by year
        first = candidate.files[0]
        if not (header := classic_header(self._context, first)):
            return self._probe([family], candidate)[0]
        if len(candidate.parts) > 1 and all(name.encode() in header for _, name in family.marks):
            self._warn_unmerged(candidate, first.path, CLASSIC)
        return None

    def _probe(
        self, families: Sequence[Family], candidate: _Candidate
    ) -> tuple[Family | None, list[InputError]]:
        """The family whose marks one of the first files has, or else why some didn't tell."""
        errors, marks = [], tuple(family.marks for family in families)
        for file in candidate.files[:_PARTS_PROBED]:
            try:
                if (choice := _first_marked(self._context.storage, file, marks)) is not None:
                    return families[choice], []
            except InputError as error:
                errors.append(error.copy())
        self.failures += errors
        return None, errors

    def _are_whole(self, family: Family, candidate: _Candidate) -> bool:
        """Whether these are whole files, numbered by step. A lone part 0 is a set of one."""
        first = candidate.parts[:2]
        if family.part_count is None or int(first[-1][0]["number"]) == 0:
            return False
        for _, file in first:
            if not isinstance(file, InputFile):
                return False
            try:
                part = Part(0, *run_even_if_growing(self._context.storage, file, take_inventory))
            except InputError as error:
                self.failures.append(error)
                return False
            if not (count := part.value(*family.part_count)) or count.numbers != (1,):
                return False
        return True

    def _warn_unmerged(self, candidate: _Candidate, path: str, reason: str) -> None:
        shown = (
            f"there is no {candidate.name}: {candidate.names[0]} and the like are shown one by one"
        )
        self._context.problems.add(Problem(path, reason, shown, is_warning=True))

    def check_options(self, top: str) -> None:
        """For the top of a tree. Raises `UsageError`."""
        options = self._context.options
        if options.time and not options.series:
            raise UsageError(
                f"--time {options.time}: give --series too, as in --series 'out.{{}}.nc'"
            )
        names = {
            *self._entries,
            *self._members,
            *(f.name for s in self.sets.values() for f in s.files),
        }
        texts = [
            *(f"--parts {t}" for t in options.parts),
            *(f"--series {t}" for t in options.series),
        ]
        for text, naming in zip(texts, [*self._given, *self._series], strict=True):
            if not any(map(naming.pattern.fullmatch, names)) and not self._may_be_below(naming):
                cause = f"no file is named as {text} says"
                self._context.problems.add(Problem(top, cause, is_warning=True))

    def _may_be_below(self, naming: Naming) -> bool:
        """Going by the names in the first few subdirectories."""
        path, mountpoint = self._directory.path, self._context.mountpoint
        namings = self._namings if naming in self._series else []

        def search() -> bool:
            walk = os.walk(path, followlinks=True)
            for here, directories, files in islice(walk, _DIRECTORIES_SEARCHED):
                directories[:] = [n for n in directories if os.path.join(here, n) != mountpoint]
                matches = (each.pattern.fullmatch(name) for name in files for each in namings)
                merged = map(_merged_name, filter(None, matches))
                if any(map(naming.pattern.fullmatch, [*files, *merged])):
                    return True
            return next(walk, None) is not None

        try:
            return self._context.storage.call(path, search)
        except InputError:
            return True


def _first_marked(
    storage: Storage, file: InputFile, marks: tuple[tuple[tuple[str, str], ...], ...]
) -> int | None:
    """Remembered, since every refresh asks again for each set."""

    probe = partial(run_even_if_growing, storage, file, first_marked, marks)
    return storage.cache.get((file, marks), probe, lambda _: 1, pinned=True)[1]


def _candidates(
    namings: Sequence[Naming], entries: Mapping[str, InputFile | InputError | SplitSet]
) -> Iterator[_Candidate]:
    groups: dict[tuple[str, Naming], _Candidate] = {}
    for name, entry in entries.items():
        if name.startswith(".") or (isinstance(entry, InputFile) and not entry.is_regular):
            continue
        for naming in namings:
            if match := naming.pattern.fullmatch(name):
                empty = _Candidate(_merged_name(match), naming, [])
                groups.setdefault((empty.name, naming), empty).parts.append((match, entry))
                break
    for candidate in groups.values():
        candidate.parts.sort(key=lambda part: int(part[0]["number"]))
        yield candidate


def _merged_name(match: re.Match[str]) -> str:
    return (match["head"] or "merged") + match.groupdict().get("tail", "")


def _joint_file_above(context: Context, directory: InputFile, name: str) -> dict[str, InputFile]:
    """For a directory of Dedalus's parts that is entered or mounted itself."""
    if name != f"{directory.name}.h5" or not SET_DIRECTORY.fullmatch(directory.name):
        return {}
    real = context.storage.call(directory.path, lambda: os.path.realpath(directory.path))
    if real == context.policy.root and not context.options.follow_external:
        return {}
    try:
        return {name: context.listings.status(f"{directory.path}.h5")}
    except InputError as error:
        if error.code is None:
            raise
        return {}


def _unrecognised(naming: Naming, errors: list[InputError]) -> Family:
    """For parts that tell nothing: no rule is guessed, and checking the set says why.

    The directory is examined anew once a part that was only unavailable answers.
    """

    def refuse(found: Parts) -> NoReturn:
        found[naming.first]
        raise errors[0].copy()

    return Family("unknown", naming.pattern, (), refuse)
