"""The options that say how the parts of a set are merged: --split, --place, --ghosts, --part-count.

A known family states its own rules in the same words as --split.
"""

import glob as globs
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from vfs.base.errors import UsageError
from vfs.base.options import Options
from vfs.hdf5.inventory import Item
from vfs.steps.expression import Formula
from vfs.steps.quoting import split_formulas

SUM, FIRST, DROP = "sum", "first", "drop"


class Rule(NamedTuple):
    """One --split: what becomes of the datasets, or the attributes, that it matches."""

    glob: str
    attribute: str | None  # a glob too; None for a rule about datasets
    action: int | str  # the axis to join along, or SUM, FIRST or DROP

    def __str__(self) -> str:
        what = self.glob if self.attribute is None else f"{self.glob}@{self.attribute}"
        return f"--split {what}:{self.action}"

    @property
    def combines(self) -> bool:
        """Whether it makes one dataset out of all the parts' values."""
        return self.attribute is None and self.action not in (FIRST, DROP)

    def fits(self, path: str, item: Item) -> bool:
        """Return whether it applies to this object. A dataset must have the axis to join along."""
        if self.attribute is not None or not matches(path, self.glob):
            return False
        return isinstance(self.action, str) or -len(item.shape) <= self.action < len(item.shape)

    def fits_attribute(self, path: str, name: str) -> bool:
        """Return whether it applies to an attribute. `first` on an object covers its attributes."""
        if self.attribute is None:
            return self.action == FIRST and matches(path, self.glob)
        holder = "/" + self.glob.strip("/")
        is_holder = path == holder or fnmatchcase(path, holder)
        return is_holder and (name == self.attribute or fnmatchcase(name, self.attribute))


class AxisFormulas(NamedTuple):
    """One --place or --ghosts: a formula for each axis of the datasets that it matches."""

    flag: str
    glob: str
    formulas: list[Formula]

    def __str__(self) -> str:
        return f"{self.flag} {self.glob}:{self.text}"

    @property
    def text(self) -> str:
        return ",".join(formula.text for formula in self.formulas)

    def fits(self, path: str, item: Item) -> bool:
        return matches(path, self.glob) and len(item.shape) == len(self.formulas)


class Rules:
    """The parsed options. A mistake in one is a `UsageError`."""

    def __init__(self, options: Options) -> None:
        self.splits = parse_splits(options.split)
        self.places = [_parse_formulas("--place", text) for text in options.place]
        self.ghosts = [_parse_formulas("--ghosts", text) for text in options.ghosts]
        self.part_count = (
            Formula(options.part_count, "--part-count") if options.part_count else None
        )

    @property
    def describe_a_code(self) -> bool:
        """Whether they say how a code's arrays are split, rather than add to a known family's."""
        return bool(self.places) or any(rule.combines for rule in self.splits)

    def for_what_formulas_name(self) -> list[Rule]:
        """Return rules that drop the datasets and attributes that a formula reads."""
        formulas = [formula for each in (*self.places, *self.ghosts) for formula in each.formulas]
        if self.part_count:
            formulas.append(self.part_count)
        rules = []
        for name in {name.text for formula in formulas for name in formula.names}:
            holder, at, attribute = globs.escape(name).rpartition("@")
            if at:
                rules.append(Rule(holder, attribute, DROP))
            else:
                rules += [Rule(attribute, None, DROP), Rule("*", attribute, DROP)]
        return rules


def parse_splits(texts: Iterable[str]) -> list[Rule]:
    return [_parse_split(text) for text in texts]


def _parse_split(text: str) -> Rule:
    glob, _, action = text.rpartition(":")
    if glob and re.fullmatch(r"-?[0-9]{1,2}", action):
        if glob.startswith("@"):
            raise UsageError(
                f"--split {text!r}: an attribute takes sum, first or drop, not an axis"
            )
        return Rule(glob, None, int(action))
    if not glob or action not in (SUM, FIRST, DROP):
        raise UsageError(
            f"--split {text!r}: give datasets and an axis, as in 'fields/*:0', "
            "or sum, first or drop"
        )
    holder, at, attribute = glob.rpartition("@")
    return Rule(holder, attribute, action) if at else Rule(glob, None, action)


def _parse_formulas(flag: str, text: str) -> AxisFormulas:
    glob, _, formulas = text.rpartition(":")
    if not glob or not formulas.strip():
        example = "rho:j0,i0" if flag == "--place" else "rho:2,2"
        raise UsageError(f"{flag} {text!r}: give datasets and a number for each axis: '{example}'")
    return AxisFormulas(flag, glob, [Formula(each, flag) for each in split_formulas(formulas)])


def rule_for(path: str, item: Item, rules: Sequence[Rule]) -> Rule | None:
    """Return the first rule that fits an object."""
    return next((rule for rule in rules if rule.fits(path, item)), None)


def action_for(path: str, item: Item, rules: Sequence[Rule]) -> int | str | None:
    """Return the action of the first rule that fits an object. An axis counts from 0."""
    rule = rule_for(path, item, rules)
    if rule is None:
        return None
    return rule.action % len(item.shape) if isinstance(rule.action, int) else rule.action


def matches(path: str, glob: str) -> bool:
    """Return whether a glob matches an object, or a group that holds it."""
    glob = "/" + glob.strip("/")
    return path == glob or fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*")


# What the tools that write or edit a netCDF file record about that one file.
PROVENANCE = parse_splits(
    f"@{name}:first"
    for name in ("history", "history_of_appended_files", "NCO", "nco_*", "CDO", "CDI")
) + parse_splits(
    f"@{name}:drop"
    for name in (
        *("name", "file", "filename", "file_name", "uuid", "tracking_id", "host", "logname"),
        *("[Tt]ime[Ss]tamp", "creation_*", "created*", "date_*"),
    )
)
