"""Split sets and series as an input type: each is a container, merged from its parts."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

from vfs.base.errors import InputError, is_transient, one_line
from vfs.inputs.context import Context
from vfs.inputs.found import MOST_EXAMPLES, Container, Found, Site
from vfs.inputs.split.finding import FoundSets
from vfs.inputs.split.merged import describe_set, merged_file, merged_group
from vfs.inputs.split.sets import SplitSet
from vfs.model.variable import Description

_BYTES_PER_PART = 700


def find_split_sets(site: Site, earlier: Sequence[Found]) -> Found:
    context = site.context
    found = FoundSets(context, site.directory, {} if site.is_one_file else site.entries)
    sets = _finished(context, found.sets) if context.options.watch else found.sets

    def check_options(input: str, may_hold_more: bool) -> None:
        found.check_options(input)
        for split in sets.values():
            split.is_broken()

    return Found(
        claimed=found.unlisted,
        parts=found.unlisted,
        likely_hdf5=found.likely_hdf5,
        awaited={error.path for error in found.failures if is_transient(error)},
        nbytes=_BYTES_PER_PART * sum(len(split.files) for split in found.sets.values()),
        made={name: _container(split) for name, split in sets.items()},
        container_lines=partial(_readme_lines, sets),
        check_options=check_options,
    )


def _container(split: SplitSet) -> Container:
    return Container(
        merged_group(split),
        partial(describe_set, split),
        split.is_broken,
        partial(merged_file, split),
        partial(_check, split),
    )


def _check(split: SplitSet) -> Description:
    summary = split.summary()
    if summary["whole"]:
        try:
            merged_file(split)
        except InputError as error:
            return summary | {"whole": False, "summary": f"not merged: {error}"}
    return summary


def _finished(context: Context, sets: Mapping[str, SplitSet]) -> dict[str, SplitSet]:
    """Return the sets for --watch. One being written has its last complete state, if any."""
    cache = context.storage.cache
    finished = {}
    for name, split in sets.items():
        key = (split.path, "last whole")
        split.is_broken()
        if split.path not in context.waiting.reasons:
            finished[name] = split
            if split.is_checked_early and not split.damage:
                with contextlib.suppress(InputError):
                    plan = split.plan()
                    nbytes = plan.nbytes + _BYTES_PER_PART * len(split.files)
                    cache.put(key, (split, plan), nbytes, pinned=True)
        elif last := cache.peek(key):
            finished[name] = last[0].carried_over(context, last[1])
    return finished


def _readme_lines(sets: Mapping[str, SplitSet]) -> Iterator[str]:
    for name, split in islice(sets.items(), MOST_EXAMPLES):
        name, parts = one_line(name), f"{len(split.files)} parts"
        if split.is_broken():
            yield f"{name} is not there, since its parts don't fit together; see problems.txt."
            continue
        yield f"{name} is one HDF5 file, merged from {parts} as it is read."
        yield f"{name}.d/ has its datasets as plain files; {name}.json says how each is built."
