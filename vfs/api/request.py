"""The input and options that a caller asks for, in a form that means the same in any process.

EXtra-data's ways to give trains, sources, keys and aliases become the text of the options.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from numbers import Integral
from typing import NamedTuple

from vfs.base.errors import InputError, InputUnavailable, RunfsError, UsageError
from vfs.base.names import normalised_alias
from vfs.base.options import OPTIONS, Options, parse_options, settings_from_keywords, settings_of
from vfs.inputs.options_file import input_and_options

StrPath = str | os.PathLike[str]
KeyPath = StrPath | tuple[str, str]

_CHOICES = ("trains", "select", "pulses", "modules")  # given as nothing, they would keep all
_SELECTIONS = "give globs, a list of (source, key) pairs, or {source: {key, ...}}"
_ALIASES = "give {name: source}, {name: (source, key)} or {source: {name: key}}"


class Request(NamedTuple):
    """An input's absolute path and its options. It pickles as text."""

    input: str
    options: Options

    @classmethod
    def of(cls, input: StrPath, keywords: Mapping[str, object]) -> "Request":
        keywords = {**keywords, **_alias_keywords(keywords.get("alias"), keywords.get("aliases"))}
        for name, value in keywords.items():
            if name in OPTIONS and OPTIONS[name].mount_only:
                raise UsageError(f"option {name} is only for a mount; leave it out")
            if name in ("with", "with_") and isinstance(value, Mapping):
                keywords[name] = [f"{key}={os.fsdecode(path)}" for key, path in value.items()]
            if name == "trains" and isinstance(value, Mapping):
                raise UsageError("option trains: give train IDs or ranges of them, not a dict")
            if name == "trains" and type(value).__name__ == "by_id":  # EXtra-data's
                value = vars(value)["value"]
            if name == "trains" and isinstance(value, slice):
                keywords[name] = _as_span(value)
            if name == "pulses" and isinstance(value, slice):
                ends = value.start, value.stop, value.step
                keywords[name] = ":".join("" if end is None else str(end) for end in ends)
            if name in ("trains", "select") and _is_several(value):
                assert isinstance(value, Iterable)
                keywords[name] = list((_as_ranges if name == "trains" else _select_patterns)(value))
            if name == "modules" and isinstance(value, range):
                keywords[name] = list(value)
            chosen = keywords[name]
            if name in _CHOICES and isinstance(chosen, Sized) and not len(chosen):
                raise UsageError(f"option {name} is empty; give None for no selection")
        path = os.path.expanduser(os.fsdecode(input))
        if not path or "\0" in path:
            raise UsageError(f"{path!r} is no path; give a directory of data files, or one file")
        try:
            path, options = input_and_options(path, settings_from_keywords(keywords))
        except RunfsError as error:
            raise as_python_error(error) from None
        return cls(path, options.without_a_mount())  # a TOML file may also serve for mounts

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.input, settings_of(self.options))


def as_python_error(error: RunfsError) -> Exception:
    """Return the error as Python programs expect it, such as FileNotFoundError."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError | ValueError):
        cause = cause.__cause__ or cause.__context__
    if cause is error or not isinstance(cause, OSError):
        return error
    if isinstance(cause, InputUnavailable):
        return cause
    code = cause.code if isinstance(cause, InputError) else cause.errno
    return OSError(code, str(error)) if code else error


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
    """Yield consecutive IDs as one range, since every task carries the options."""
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


def path_text(path: object) -> str:
    """Return a path of the tree as text. The caller may have given it as (source, key)."""
    match path:
        case str() | os.PathLike():
            return os.fsdecode(path)
        case [str(source), str(key)]:
            return f"{source}/{key}"
    raise UsageError(f"{path!r:.200} is no path; give text or (source, key)")


def _select_patterns(selection: Iterable[object]) -> list[str]:
    items = _pairs_in(selection) if isinstance(selection, Mapping) else selection
    patterns = []
    for item in items:
        match item:
            case None:
                pass
            case str(source) | [str(source), "*"]:
                patterns.append(source)
            case [str(source), str(key)] if source and key:
                patterns.append(f"{source}/{key}")
            case _:
                raise UsageError(f"option select: {item!r:.200} is no selection; {_SELECTIONS}")
    return sorted(patterns)  # a set has another order in each process


def _pairs_in(selection: Mapping[object, object]) -> Iterator[tuple[object, object]]:
    for source, keys in selection.items():
        if isinstance(keys, Iterable) and not isinstance(keys, str):
            yield from [(source, key) for key in keys] or [(source, "*")]
        else:
            yield source, "*" if keys is None else keys


def _alias_keywords(alias: object, aliases: object) -> dict[str, object]:
    """Move a dictionary of `aliases` into `alias`, whose own entries take precedence."""
    texts = _alias_texts(alias)
    if isinstance(aliases, Mapping):
        taken = set(map(_name_in, texts))
        texts += [text for text in _alias_texts(aliases) if _name_in(text) not in taken]
        aliases = None
    elif isinstance(aliases, Iterable) and not isinstance(aliases, str):
        raise UsageError("option aliases: give one file or one dictionary")
    return {"alias": texts, "aliases": aliases}


def _name_in(text: str) -> str:
    return normalised_alias(text.partition("=")[0].strip())


def _alias_texts(given: object) -> list[str]:
    match given:
        case None:
            return []
        case str():
            return [given]
        case Mapping():
            return [text for item in given.items() for text in _definitions(*item)]
        case Iterable():
            return [text for item in given for text in _alias_texts(_whole(item))]
    raise _no_alias(given)


def _whole(item: object) -> object:
    if not isinstance(item, str | Mapping | None):
        raise _no_alias(item)
    return item


def _definitions(name: object, target: object) -> Iterator[str]:
    match name, target:
        case str(), Mapping() as keys:
            for short, key in keys.items():
                yield from _definitions(short, (name, key))
        case str(short), str(path) if "=" not in short:
            yield f"{short}={path}"
        case str(short), [str(source), str(key)] if source and key and "=" not in short:
            yield f"{short}={source}/{key}"
        case _:
            raise _no_alias({name: target})


def _no_alias(given: object) -> UsageError:
    return UsageError(f"{given!r:.200} is no alias; {_ALIASES}, with no = in a name")
