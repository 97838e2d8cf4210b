"""What a mount's README.txt says of a NeXus file: the paths of its frames, or of its plot."""

import contextlib
from collections.abc import Iterator

from vfs.base.errors import InputError
from vfs.inputs.nexus.frames import DATA_GROUP, FRAMES
from vfs.inputs.nexus.scan import PLOT
from vfs.model.group import Group, Member
from vfs.steps.derivation import StepError


def is_named_as_nexus(name: str) -> bool:
    return name.endswith(("master.h5", ".nxs", ".nx5"))


def example_lines(top: Group, directory: str) -> Iterator[str]:
    """Yield paths to try in the file whose top group is shown as `directory`."""
    with contextlib.suppress(InputError, StepError):
        group: Member | None = top
        for name in DATA_GROUP.split("/")[1:]:
            group = group.find(name) if isinstance(group, Group) else None
        frames = group.variable(FRAMES) if isinstance(group, Group) else None
        if frames and frames.exposure:
            path = f"{directory}{DATA_GROUP}/{FRAMES}"
            yield "Its frames, one a file (also as .cbf; .as/cbf/ lists those):"
            yield f"  {path}.frames/00000001.tif"
            yield "The counts in each frame, and the sum of all frames:"
            yield f"  {path}@total.csv"
            yield f"  {path}@sum.f32.tif"
        elif isinstance(plot := top.find(PLOT), Group) and plot.scan and plot.scan():
            yield "Its default plot, as a table:"
            yield f"  {directory}/{PLOT}.csv"
