"""Finding the split sets among a directory's files, by their names and then by what they hold."""

import errno
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from vfs.base.errors import InputError, UsageError, some_of
from vfs.base.names import SECOND_NAME
from vfs.base.problems import Problem
from vfs.hdf5.inventory import Marks, take_inventory
from vfs.inputs.context import Context
from vfs.inputs.filenames import Naming, parse_parts
from vfs.inputs.listings import Entries
from vfs.inputs.readers.reader import CLASSIC, Contents, reader_of
from vfs.inputs.signature import run_even_if_growing
from vfs.inputs.split.codes.ares import ARES
from vfs.inputs.split.codes.cholla import CHOLLA
from vfs.inputs.split.codes.dedalus import DEDALUS_2, DEDALUS_3, DEDALUS_SERIES, SET_DIRECTORY
from vfs.inputs.split.codes.gadget import CATALOGUE, GADGET
from vfs.inputs.split.codes.swift import SWIFT, SWIFT_WITHOUT_CELLS
from vfs.inputs.split.codes.tiles import FMS, NEMO
from vfs.inputs.split.custom import CUSTOM, custom_family
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Parts
from vfs.inputs.split.series import series_family
from vfs.inputs.split.sets import Member, SplitSet, rules_of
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


Members = dict[str, InputFile | InputError | SplitSet]  # by name


class _Candidate(NamedTuple):
    """Files whose names differ only in a number, in its order."""

    name: str
    naming: Naming
    parts: list[Member]

    @property
    def first_number(self) -> int:
        return self.parts[0].numbers[-1]

    @property
    def names(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def files(self) -> list[InputFile]:
        return [part.entry for part in self.parts if isinstance(part.entry, InputFile)]


class FoundSets:
    """The sets of one directory, and what becomes of their parts. Making one probes a few files."""

    def __init__(
        self,
        context: Context,
        directory: InputFile,
        entries: Entries,
        only: re.Pattern[str] | None = None,
    ) -> None:
        """Look for all merges and series or, with `only`, just for the merges of such names."""
        self.sets: dict[str, SplitSet] = {}
        self.unlisted: set[str] = set()  # parts, and directories that hold only parts
        self.likely_hdf5: set[str] = set()  # named as parts, and still listed
        self.failures: list[InputError] = []
        # What a series may have as members: by its plain name, a merge stands for its parts.
        self.members: Members = dict(entries)
        self._context = context
        self._directory = directory
        self._entries = entries
        options = context.options
        self._given = [parse_parts(text) for text in options.parts]
        self._series = [parse_parts(text, "--series") for text in options.series]
        self._rules = context.once(rules_of)
        self._namings = [*self._given, *dict.fromkeys(Naming(each.pattern) for each in FAMILIES)]
        self._matched: set[Naming] = set()
        self._unlistable: dict[Naming, InputError] = {}  # a numbered directory that failed
        for candidate in self._candidates(self._namings, entries):
            if only is None or only.fullmatch(candidate.name):
                self._add_from_here(candidate)
        for name, entry in entries.items():
            if _is_directory(entry) and SET_DIRECTORY.fullmatch(name):
                self._add_from_subdirectory(entry.path)
        self._pair_with_larger_steps()
        if only is None:
            self._add_series()
        allowance = MAX_PARTS_CHECKED_AT_ONCE
        for split in self.sets.values():
            if split.members:
                split.is_checked_early = all(member.is_checked_early for member in split.members)
            else:
                split.is_checked_early = allowance > 0
                allowance -= len(split.files)

    def _candidates(
        self, namings: Sequence[Naming], entries: Mapping[str, InputFile | InputError | SplitSet]
    ) -> Iterator[_Candidate]:
        """Group the entries, and the files in numbered directories, by the merge that they name."""
        groups: dict[tuple[str, Naming], _Candidate] = {}

        def add(
            naming: Naming, above: Member, name: str, entry: InputFile | InputError | SplitSet
        ) -> bool:
            match = _file_match(naming, name, entry)
            if match:
                empty = _Candidate(_merged_name(match), naming, [])
                member = _below(above, match, entry)
                groups.setdefault((empty.name, naming), empty).parts.append(member)
                self._matched.add(naming)
            return match is not None

        here = Member("", (), self._directory)
        plain = [naming for naming in namings if not naming.directories]
        for name, entry in entries.items():
            any(add(naming, here, name, entry) for naming in plain)
        for naming in (naming for naming in namings if naming.directories):
            for directory in self._directories(here, self._entries, naming.directories):
                for name, entry in self._files_in(directory, naming).items():
                    add(naming, directory, name, entry)
        for candidate in groups.values():
            candidate.parts.sort(key=lambda part: part.numbers)
            yield candidate

    def _directories(
        self, above: Member, entries: Entries, patterns: Sequence[re.Pattern[str]]
    ) -> Iterator[Member]:
        """Yield the directories that these patterns lead to, and those that can't be looked at."""
        for name, entry in entries.items():
            match = patterns[0].fullmatch(name)
            is_gone = isinstance(entry, InputError) and entry.code in (errno.ENOENT, errno.ELOOP)
            if not match or is_gone or entry.path == self._context.mountpoint:
                continue
            if isinstance(entry, InputFile) and not entry.is_directory:
                continue
            directory = _below(above, match, entry)
            if len(patterns) == 1 or isinstance(entry, InputError):
                yield directory
                continue
            try:
                inside = self._context.listings.of(entry.path)
            except InputError as error:
                yield directory._replace(entry=error.copy())
            else:
                yield from self._directories(directory, inside, patterns[1:])

    def _files_in(self, directory: Member, naming: Naming) -> Members:
        """Return a numbered directory's files. A series also gets the merges that are there."""
        context, entry = self._context, directory.entry
        if isinstance(entry, InputFile):
            try:
                inside = context.listings.of(entry.path)
                if naming not in self._series:
                    return dict(inside)
                found = FoundSets(context, entry, inside, only=naming.pattern)
                self.failures += found.failures
                return found.members
            except InputError as error:
                entry = error.copy()
        assert isinstance(entry, InputError)
        self.failures.append(entry)
        self._unlistable.setdefault(naming, entry)
        return {}

    def _add_from_here(self, candidate: _Candidate) -> None:
        beside = _master_above(self._context, self._directory, candidate.name) or self._entries
        split = self._add(candidate, beside)
        if split and not split.family.lists_parts:
            self.unlisted.update(candidate.names, (f"{name}_build" for name in candidate.names))
        elif split or candidate.naming not in _TILE_NAMINGS:
            self.likely_hdf5.update(candidate.names)
        for name in candidate.names if split else ():
            self.members.pop(name, None)

    def _add_from_subdirectory(self, path: str) -> None:
        """Dedalus keeps the parts of NAME.h5 in the directory NAME beside it."""
        name = os.path.basename(path)
        try:
            inside = self._context.listings.of(path)
        except InputError as error:
            self._context.problems.add_error(error, f"any parts of {name}.h5 are not merged")
            self.failures.append(error.copy())
            return
        namings = [naming for naming in self._namings if not naming.directories]
        for candidate in self._candidates(namings, inside):
            is_merged = candidate.name == f"{name}.h5" and self._add(candidate, self._entries)
            if is_merged and len(candidate.parts) == len(inside):
                self.unlisted.add(name)

    def _add(self, candidate: _Candidate, beside: Entries) -> SplitSet | None:
        family = self._recognise(candidate)
        if family and self._are_whole(family, candidate):
            return None
        if family is None:
            reason = "its parts are of no code that runfs knows; see --parts, --split and --series"
        elif candidate.name not in self.sets:
            split = self.members[candidate.name] = self._add_set(family, candidate, beside)
            return split
        else:
            reason = "two sets of parts have this name"
        if family or self._is_likely_a_set(candidate):
            path = os.path.join(self._directory.path, candidate.name)
            shown = f"{candidate.names[0]} and the like are shown one by one"
            consequence = f"there is no {candidate.name}: {shown}"
            self._context.problems.add(Problem(path, reason, consequence, is_warning=True))
        return None

    def _add_set(self, family: Family, candidate: _Candidate, beside: Entries) -> SplitSet:
        name, naming = candidate.name, candidate.naming
        while name in self.sets:
            name += SECOND_NAME
        if naming in self._unlistable:  # that directory may hold a part
            family = family._replace(plan=partial(_refuse, self._unlistable[naming]))
        path = os.path.join(self._directory.path, name)
        split = SplitSet(self._context, path, family, candidate.parts, beside, naming.first)
        self.sets[name] = split
        return split

    def _pair_with_larger_steps(self) -> None:
        """Point each set of an unknown code to the one that is named alike and has most parts."""
        largest: dict[re.Pattern[str], SplitSet] = {}
        custom = [split for split in self.sets.values() if split.family.name == CUSTOM]
        for split in sorted(custom, key=lambda split: -len(split.files)):
            larger = largest.setdefault(split.family.pattern, split)
            if len(larger.files) > len(split.files):
                split.larger_step = larger

    def _add_series(self) -> None:
        times = dict(zip(self._series, self._context.options.time, strict=False))
        dedalus = Naming(DEDALUS_SERIES.pattern)
        for candidate in self._candidates([*self._series, dedalus], self.members):
            if candidate.naming is not dedalus:
                family = series_family(candidate.naming.pattern, times.get(candidate.naming, ""))
                self._add_set(family, self._named_alike(candidate), {})
                self.likely_hdf5.update(candidate.names)
            elif self._are_dedalus_sets(candidate):
                self._add_set(DEDALUS_SERIES, candidate, {})

    def _named_alike(self, candidate: _Candidate) -> _Candidate:
        """Keep the files whose dates have the most common form: 1990-01, but not a mean of 1990."""
        forms = Counter(len(part.numbers) for part in candidate.parts)
        usual = max(sorted(forms), key=forms.__getitem__)
        alike = [part for part in candidate.parts if len(part.numbers) == usual]
        others = [part for part in candidate.parts if len(part.numbers) != usual]
        if others:
            cause = f"its name has another form than {alike[0].name}"
            consequence = f"{candidate.name} goes without {some_of([each.name for each in others])}"
            path = others[0].entry.path
            self._context.problems.add(Problem(path, cause, consequence, is_warning=True))
        return candidate._replace(parts=alike)

    def _are_dedalus_sets(self, candidate: _Candidate) -> bool:
        sets = [part.entry for part in candidate.parts if isinstance(part.entry, SplitSet)]
        if f"{self._directory.name}.h5" in candidate.names:
            return False  # this is the directory of one set's parts
        if sets:  # of which one must tell the time
            return any(s.family is DEDALUS_2 or (s.family is DEDALUS_3 and s.master) for s in sets)
        return self._probe([DEDALUS_SERIES], candidate)[0] is not None

    def _is_likely_a_set(self, candidate: _Candidate) -> bool:
        """Return whether the names alone suggest the parts of a set."""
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
        custom, is_described = custom_family(naming), self._rules.describe_a_code
        if is_given and (is_described or naming.first):
            return custom
        families = [each for each in FAMILIES if is_given or each.pattern == naming.pattern]
        if naming in _TILE_NAMINGS:
            is_a_year = candidate.first_number > 999 and families[0] is NEMO
            return None if is_a_year else self._probe(families, candidate)[0]
        family, errors = self._probe(families, candidate)
        if family:
            return family
        is_silent = len(errors) == len(candidate.files[:_PARTS_PROBED])
        starts = candidate.first_number == 0 and not self._is_in_a_series(candidate)
        if is_silent and (starts or is_given):
            return _unrecognised(naming, errors)
        return custom if is_given or (is_described and self._is_likely_a_set(candidate)) else None

    def _probe(
        self, families: Sequence[Family], candidate: _Candidate
    ) -> tuple[Family | None, list[InputError]]:
        """Return the family whose marks one of the first files has, or why some didn't tell."""
        errors, marks = [], tuple(family.marks for family in families)
        for file in candidate.files[:_PARTS_PROBED]:
            try:
                choice = _first_marked(self._context.storage, file, marks)
            except InputError as error:
                errors.append(error.copy())
                continue
            if choice is not None:
                return families[choice], []
        self.failures += errors
        return None, errors

    def _are_whole(self, family: Family, candidate: _Candidate) -> bool:
        """Return whether these are whole files, numbered by step. A lone part 0 is a set of one."""
        storage, first = self._context.storage, candidate.parts[:2]
        if family.part_count is None or first[-1].numbers[-1] == 0:
            return False
        path, attribute = family.part_count
        for _, _, file in first:
            if not isinstance(file, InputFile):
                return False
            try:
                items = _contents(storage, file)
            except InputError as error:
                self.failures.append(error)
                return False
            count = items[path].attribute(attribute) if path in items else None
            if count is None or count.numbers != (1,):
                return False
        return True

    def check_options(self, top: str) -> None:
        """Check the options against the top of a tree. Raises `UsageError`."""
        options = self._context.options
        if options.time and not options.series:
            raise UsageError(
                f"--time {options.time[0]}: give --series too, as in --series 'out.{{}}.nc'"
            )
        texts = [
            *(f"--parts {text}" for text in options.parts),
            *(f"--series {text}" for text in options.series),
        ]
        for text, naming in zip(texts, [*self._given, *self._series], strict=True):
            inputs = self._directory.path, *options.other_inputs.values()
            if not (naming in self._matched or any(self._may_be_below(naming, p) for p in inputs)):
                cause = f"no file is named as {text} says"
                self._context.problems.add(Problem(top, cause, is_warning=True))

    def _may_be_below(self, naming: Naming, path: str) -> bool:
        """Return whether a pattern may match further down, going by the first subdirectories."""
        mountpoint = self._context.mountpoint
        namings = self._namings if naming in self._series else []

        def search() -> bool:
            walk = os.walk(path, followlinks=True)
            for here, directories, files in islice(walk, _DIRECTORIES_SEARCHED):
                directories[:] = [n for n in directories if os.path.join(here, n) != mountpoint]
                matches = (each.pattern.fullmatch(name) for name in files for each in namings)
                merged = map(_merged_name, filter(None, matches))
                is_inside = not naming.directories or naming.directories[-1].fullmatch(
                    os.path.basename(here)
                )
                if is_inside and any(map(naming.pattern.fullmatch, [*files, *merged])):
                    return True
            return next(walk, None) is not None

        try:
            return self._context.storage.call(path, search)
        except InputError:
            return True


def _first_marked(storage: Storage, file: InputFile, marks: tuple[Marks, ...]) -> int | None:
    """Probe a file for marks. The answer is kept, since every refresh asks again for each set."""

    def probe() -> tuple[int | None]:
        return (reader_of(storage, file).first_marked(storage, file, marks),)

    return storage.cache.get((file, marks), probe, lambda _: 1, pinned=True)[0]


def _contents(storage: Storage, file: InputFile) -> Contents:
    if reader_of(storage, file) is not CLASSIC:
        return run_even_if_growing(storage, file, take_inventory)[1]
    [contents] = CLASSIC.contents(storage, [file], file.name)
    if isinstance(contents, InputError):
        raise contents
    return contents


def _is_directory(entry: InputFile | InputError) -> bool:
    return isinstance(entry, InputFile) and entry.is_directory


def _file_match(
    naming: Naming, name: str, entry: InputFile | InputError | SplitSet
) -> re.Match[str] | None:
    if name.startswith(".") or (isinstance(entry, InputFile) and not entry.is_regular):
        return None
    return naming.pattern.fullmatch(name)


def _below(above: Member, match: re.Match[str], entry: InputFile | InputError | SplitSet) -> Member:
    """Return an entry of a directory, with the directory's name and numbers before its own."""
    prefix = f"{above.name}/" if above.name else ""
    spans = above.spans
    if "number" in match.re.groupindex:
        spans += ((len(prefix) + match.start("number"), len(prefix) + match.end("number")),)
    return Member(prefix + match.string, spans, entry)


def _merged_name(match: re.Match[str]) -> str:
    return (match["head"] or "merged") + match.groupdict().get("tail", "")


def _master_above(context: Context, directory: InputFile, name: str) -> dict[str, InputFile]:
    """Find the file that Dedalus wrote beside this directory, if that holds a set's parts."""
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
    """Return the family of parts that can't be read. No rule is guessed, and a check says why.

    The directory is examined anew once a part that was only unavailable answers.
    """

    def refuse(found: Parts) -> NoReturn:
        found[naming.first]
        raise errors[0].copy()

    return Family("unknown", naming.pattern, (), refuse)


def _refuse(error: InputError, found: Parts) -> NoReturn:
    raise error.copy()
