"""What a caller asks to open: an input and options, in a form that means the same anywhere."""

import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import NamedTuple

from vfs.api.names import alias_keywords, select_patterns
from vfs.errors import UsageError
from vfs.options import OPTIONS, Options, options_from_keywords, parse_options, settings_of

StrPath = str | os.PathLike[str]
KeyPath = StrPath | tuple[str, str]


class Request(NamedTuple):
    input: str
    options: Options

    @classmethod
    def of(cls, input: StrPath, keywords: Mapping[str, object]) -> "Request":
        keywords = {**keywords, **alias_keywords(keywords.get("alias"), keywords.get("aliases"))}
        for name, value in keywords.items():
            if name in OPTIONS and OPTIONS[name].mount_only:
                raise UsageError(f"option {name} is only for a mount; leave it out")
            if name == "trains" and isinstance(value, Mapping):
                raise UsageError("option trains: give train IDs or ranges of them, not a dict")
            if name == "trains" and type(value).__name__ == "by_id":  # EXtra-data's
                value = vars(value)["value"]
            if name == "trains" and isinstance(value, slice):
                keywords[name] = _as_span(value)
            if name in ("trains", "select") and _is_several(value):
                assert isinstance(value, Iterable)
                keywords[name] = list((_as_ranges if name == "trains" else select_patterns)(value))
                if not keywords[name]:
                    raise UsageError(f"option {name} is empty; give None for no selection")
        path = os.path.expanduser(os.fsdecode(input))
        if not path or "\0" in path:
            raise UsageError(f"{path!r} is no path; give a directory of HDF5 files, or one file")
        return cls(os.path.abspath(path), options_from_keywords(keywords))

    @property
    def option_files(self) -> list[str]:
        lists = [trains[1:] for trains in self.options.trains if trains.startswith("@")]
        return [*lists, *filter(None, [self.options.aliases])]

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.input, settings_of(self.options))


def _restore(input: str, settings: list[tuple[str, str | None]]) -> Request:
    return Request(input, parse_options(settings))


def _is_several(value: object) -> bool:
    is_span = isinstance(value, range) and value.step == 1
    return isinstance(value, Iterable) and not isinstance(value, str) and not is_span


def _as_span(span: "slice[object, object, object]") -> str:
    if span.step not in (None, 1):
        raise UsageError("option trains: a slice can't have a step; give a range")
    return ":".join("" if end is None else str(end) for end in (span.start, span.stop))


def _as_ranges(trains: Iterable[object]) -> Iterator[object]:
    """Consecutive IDs as one range, since every task carries the options."""
    ids = set()
    for train in trains:
        if isinstance(train, Integral):
            ids.add(int(train))
        else:
            yield train
    firsts = sorted(id for id in ids if id - 1 not in ids)
    lasts = sorted(id for id in ids if id + 1 not in ids)
    for first, last in zip(firsts, lasts, strict=True):
        yield first if first == last else range(first, last + 1)
