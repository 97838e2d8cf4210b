"""A family is what runfs knows of one simulation code's output."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vfs.hdf5.inventory import Marks
from vfs.inputs.split.parts import Parts
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import Rule

NUMBER = r"(?P<number>0|[1-9][0-9]{0,8})"


class Family(NamedTuple):
    """How one code names its parts, how they are recognised, and how they are merged."""

    name: str
    # A part's name. The groups `head` and `tail` together are the name of the merged file.
    pattern: re.Pattern[str]
    # The (path, attribute) pairs that every part has; see `first_marked`.
    marks: Marks
    plan: Callable[[Parts], MergePlan]
    # For what the code writes differently on each rank, where `plan` doesn't see to it.
    rules: Sequence[Rule] = ()
    # Whether the parts stay in the directory's listing, for readers that look for them.
    lists_parts: bool = False
    # Whether the parts follow each other in time, and so may be merges and have any numbers.
    is_series: bool = False
    # Whether the plan reads the real file that has the merged name.
    reads_master_file: bool = False
    # The attribute that is 1 in a whole file, where a series of such files is named as parts are.
    part_count: tuple[str, str] | None = None
