"""Turning names from the data into names that a directory can hold."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

SECOND_NAME = "~2"
# Of the 255 bytes that a name may have, the rest is left for extensions.
_MAX_STEM_BYTES = 230
_TRAIN_NAME = re.compile(r"([1-9][0-9]{0,19})(?:~([2-9]|[1-9][0-9]{1,6}))?")


def safe_name(name: str) -> str:
    """Return the name, escaped or shortened if no directory could hold it."""
    if name in ("", ".", ".."):
        return name.replace(".", "%2E") or "%"
    name = name.replace("/", "%2F").replace("\0", "%00")
    raw = name.encode("utf-8", "surrogateescape")
    if len(raw) <= _MAX_STEM_BYTES:
        return name
    import hashlib  # here, as it costs each worker milliseconds and megabytes

    return f"{raw[:200].decode('utf-8', 'ignore')}~{hashlib.sha256(raw).hexdigest()[:16]}"


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return safe names in the same order. Of equal ones, all but the first gain `~2`."""
    safe = [safe_name(name) for name in names]
    taken = set(safe)
    seen = set()
    for position, name in enumerate(safe):
        if name in seen:
            while name in taken:
                name = safe_name(name + SECOND_NAME)
            taken.add(name)
            safe[position] = name
        seen.add(name)
    return safe


def making_room(entries: Mapping[str, T], wanted: Collection[str]) -> dict[str, T]:
    """Return a directory's entries, with `~2` added to those whose names are `wanted`."""
    renamed = {}
    for name, entry in entries.items():
        if name in wanted:
            while name in wanted or name in entries or name in renamed:
                name += SECOND_NAME
        renamed[name] = entry
    return renamed


def parse_train_name(name: str) -> tuple[int, int] | None:
    """Return the train ID in a name such as `10000~2`, and which copy of the train is meant."""
    match = _TRAIN_NAME.fullmatch(name)
    if not match or int(match[1]) >= 2**64:
        return None
    return int(match[1]), int(match[2] or 1)


def normalised_alias(name: str) -> str:
    """Return an alias in its one spelling. As in EXtra-data, case doesn't matter and `_` is `-`."""
    return name.lower().replace("_", "-")
