"""Match the patterns of --select against a run's sources and keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vfs.base.errors import InputError
from vfs.inputs.context import Context
from vfs.inputs.euxfel.files import SourceEntry
from vfs.inputs.euxfel.jobs import key_names, scan_run_values, scan_source
from vfs.inputs.euxfel.select import Pattern


class Matches(NamedTuple):
    """The sources and legacy names that patterns match, and the patterns that match nothing."""

    sources: dict[str, SourceEntry]
    legacy: dict[str, str]
    unmatched: list[Pattern]


def match_sources(
    context: Context,
    patterns: Sequence[Pattern],
    sources: Mapping[str, SourceEntry],
    legacy: Mapping[str, str],
) -> Matches:
    if not patterns:
        return Matches(dict(sources), dict(legacy), [])
    real = {name: name for name in sources} | dict(legacy)
    by_name = {each: [name for name in real if each.takes_all_of(name)] for each in patterns}
    matched = {pattern for pattern in patterns if by_name[pattern]}
    reached = {name for names in by_name.values() for name in names}
    whole = {real[name] for name in reached}

    for name, source in real.items():
        open_patterns = [
            pattern
            for pattern in patterns
            if not (name in reached and pattern in matched) and pattern.may_take_keys_of(name)
        ]
        if not open_patterns:
            continue
        # *XGM* could match a key of any source. It must not cost a scan of all the run's files.
        is_thorough = not all(by_name[pattern] for pattern in open_patterns)
        for keys in keys_by_file(context, source, sources[source], is_thorough):
            hits = [
                pattern
                for pattern in open_patterns
                if keys is None or any(pattern.takes_key(name, key) for key in keys)
            ]
            if hits:
                matched.update(hits)
                reached.add(name)
                open_patterns = [pattern for pattern in open_patterns if pattern not in matched]
            if not open_patterns:
                break

    names: dict[str, tuple[str, ...]] = {}
    for name in sorted(reached):
        names[real[name]] = (*names.get(real[name], ()), name)
    return Matches(
        {
            source: entry._replace(keys_matched_as=() if source in whole else names[source])
            for source, entry in sources.items()
            if source in names
        },
        {old: new for old, new in legacy.items() if old in reached},
        [pattern for pattern in patterns if pattern not in matched],
    )


def keys_by_file(
    context: Context, source: str, entry: SourceEntry, is_thorough: bool = False
) -> Iterator[list[str] | None]:
    """Yield the keys of the first valid file, or of each; None for one that doesn't answer."""
    storage, policy = context.storage, context.policy
    files = [file.file for file in entry.files]
    has_seen_run_values = False
    for batch in (files[:1], files[1:]):
        scans = storage.index_each(batch, scan_source, source, entry.sections, policy)
        for file, scan in zip(batch, scans, strict=True):
            if isinstance(scan, InputError):
                yield [] if scan.is_damage else None
                continue
            yield list(key_names(path for _, path in scan.datasets))
            if scan.has_run_values and not has_seen_run_values:
                has_seen_run_values = True
                (values,) = storage.index_each([file], scan_run_values, source, policy)
                if isinstance(values, InputError):
                    yield [] if values.is_damage else None
                else:
                    yield [f"RUN/{name}" for name in key_names(values)]
            if not is_thorough:
                return
