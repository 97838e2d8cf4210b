"""What runfs must know of a simulation code to merge its files."""

import re
from collections.abc import Callable
from typing import NamedTuple

from vfs.layouts.split.parts import Part, Parts
from vfs.layouts.split.plan import Plan

NUMBER = r"(?P<number>0|[1-9][0-9]{0,8})"


class Family(NamedTuple):
    name: str
    # A part's name. The groups `head` and `tail` together are the name of the merged file.
    pattern: re.Pattern[str]
    # The (path, attribute) pairs that every part has; see `first_marked`.
    marks: tuple[tuple[str, str], ...]
    plan: Callable[[Parts], Plan]
    # Given the merged name, why there is no rule for such a set; empty if there is one.
    exclusion: Callable[[str], str] = lambda name: ""
    # Whether the plan reads the real file that has the merged name.
    reads_joint_file: bool = False
    # Whether a file says that it is whole, where a series of such files is named as parts are.
    is_whole: Callable[[Part], bool] | None = None
