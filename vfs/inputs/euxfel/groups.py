"""The groups of a run: the directories that its source names make, and `by-train/`."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from vfs.base.names import parse_train_name, safe_name
from vfs.inputs.aliases import AliasSite
from vfs.inputs.euxfel.aliases import proposal_aliases
from vfs.inputs.euxfel.jobs import CONTROL
from vfs.inputs.euxfel.modules import as_whole_detector
from vfs.inputs.euxfel.run import Run, auxiliary_run
from vfs.inputs.euxfel.variables import Keys, check_source, keys_of
from vfs.model.group import Group, LazyKey, Link, Member, Section, section_of
from vfs.model.variable import Description, Variable, describe_extent

_SOURCES = "sources"  # what a view lists unless it is told to list by train alone


def source_path(source: str) -> str:
    return "/".join(map(safe_name, source.split("/")))


@dataclass
class _Branch:
    """One part of a source name, with the parts that follow it."""

    children: dict[str, "_Branch"] = field(default_factory=dict)
    source: str | None = None
    links: dict[str, str] = field(default_factory=dict)  # legacy names here, and their sources
    detector: "_Branch | None" = None  # `modules`, which yields its name to all others
    depth: int = 0

    def descend(self, parts: list[str]) -> "_Branch":
        branch = self
        for part in parts:
            if part not in branch.children:
                branch.children[part] = _Branch(depth=branch.depth + 1)
            branch = branch.children[part]
        return branch


def _root_branch(run: Run) -> _Branch:
    root = _Branch()
    for source in run.sources:
        root.descend(source_path(source).split("/")).source = source
    for old, new in run.legacy.items():
        *parents, name = source_path(old).split("/")
        root.descend(parents).links[name] = new
    for detector in run.detectors:
        parent = root.descend(source_path(detector).split("/")[:-1])
        parent.detector = _Branch(source=detector, depth=parent.depth + 1)
    return root


def source_sections(run: Run) -> Sequence[Section]:
    """Return the first parts of the run's source names, and of its legacy names."""
    return [section._replace(listed_with=(_SOURCES,)) for section in _top_sections(run)]


def further_sections(run: Run) -> list[Section]:
    """Return the other ways into a run's sources: `by-train/` and `auxiliary/`."""

    def auxiliary(name: str) -> Group | None:
        found = run.once(auxiliary_run) if name == "auxiliary" else None
        return (
            Group(found.origin, name, run.context, partial(_top_sections, found)) if found else None
        )

    return [
        section_of({"by-train": partial(_by_train_group, run)}, "by-train"),
        Section(auxiliary),
    ]


def alias_site(run: Run) -> AliasSite:
    """Return the run as a place in which aliases are resolved."""
    return run.once(_alias_site)


def _alias_site(run: Run) -> AliasSite:
    def sections() -> Sequence[Section]:
        return [*source_sections(run), *further_sections(run)]

    def without_select() -> AliasSite:
        selection = replace(run.selection, patterns=())
        return alias_site(Run(run.context, run.directory, run.recorded, selection))

    return AliasSite(
        run.directory,
        Group(run.origin, _SOURCES, run.context, sections),
        partial(run.once, proposal_aliases),
        without_select if run.selection.patterns else None,
    )


def names_in(run: Run) -> Callable[[str], Variable | Group]:
    """Return a function that finds an alias or a path, with any steps, or raises `StepError`."""
    return partial(run.context.find_name, alias_site(run))


def _top_sections(run: Run) -> Sequence[Section]:
    return _branch_sections(run, run.once(_root_branch), None)


def _branch_group(run: Run, branch: _Branch, train_id: int | None = None) -> Group:
    """Return one part of a source name. With `train_id`, it is below `by-train/`.

    Every source is there for every train, since only indexing them all would tell which have it.
    """
    sections, name = partial(_branch_sections, run, branch, train_id), branch.source
    if name is None:
        return Group(run.origin, _SOURCES, run.context, sections)
    check = partial(check_source, run, name)
    group = Group(run.origin_of(name), name, run.context, sections, name, check_complete=check)
    if train_id is not None:
        return group
    group = group._replace(columns=partial(_columns, run, name), are_files_listed=True)
    if detector := run.detectors.get(name):
        return as_whole_detector(group, run, detector)
    entry, legacy = run.sources[name], run.legacy_names(name)
    recipe = name, entry.sections, entry.keys_matched_as, legacy, run.selection.digest
    return group._replace(recipe=recipe, describe=partial(_describe_source, run, name))


def _branch_sections(run: Run, branch: _Branch, train_id: int | None) -> Sequence[Section]:
    """Return deeper sources first, then keys, legacy names, and the names that runfs adds."""

    def child(name: str) -> Group | None:
        found = branch.children.get(name)
        return _branch_group(run, found, train_id) if found else None

    def legacy_link(name: str) -> Link | None:
        source = branch.links.get(name)
        if source is None:
            return None
        path = "../" * branch.depth + source_path(source)
        return _link_to_source(run, path, source) if train_id is None else Link(run.origin, path)

    sections = [Section(child, branch.children.keys)] if branch.children else []
    keys, added = _source_sections(run, branch.source, train_id) if branch.source else ([], [])
    sections += keys
    if branch.links:
        sections.append(Section(legacy_link, branch.links.keys))
    sections += added
    if branch.detector:
        modules = partial(_branch_group, run, branch.detector, train_id)
        sections.append(section_of({"modules": modules}, "detectors"))
    return sections


def _source_sections(
    run: Run, source: str, train_id: int | None
) -> tuple[list[Section], list[Section]]:
    """Return the sections of a source's keys, and those of the names that runfs adds."""
    keys, origin = keys_of(run, source), run.origin_of(source)

    def key(name: str) -> Member | None:
        if name not in keys.names:
            return None
        if train_id is None:
            return LazyKey(origin, partial(keys.load, name), partial(keys.find_train, name))
        return keys.load(name).listed_train(train_id)

    own = [Section(key, lambda: keys.names)]
    if keys.has_short_names:
        own.append(Section(lambda name: None if name in keys.names else key(f"{name}.value")))
    if train_id is not None:
        return own, []
    added = []
    if source in run.sources:
        run_values = partial(_run_values, run, source)
        added.append(Section(run_values, lambda: ["RUN"], ("trains", "whole")))
    if source in run.detectors or run.sources[source].sections != (CONTROL,):
        index_group = partial(_index_group, run, source, keys)
        added.append(
            Section(index_group, partial(_index_names, keys), ("tables", "large-tables", "netcdf"))
        )
    return own, added


def _columns(run: Run, source: str, prefix: str = "") -> Mapping[str, Variable]:
    keys = keys_of(run, source)
    if prefix:
        names = [name for name in keys.names if name.startswith(prefix)]
    else:
        names = [name for name in keys.names if not name.endswith(".timestamp")]
    return {name: keys.load(name) for name in sorted(names)}


def _index_names(keys: Keys) -> set[str]:
    return {key.partition(".")[0] for key in keys.names if "." in key}


def _index_group(run: Run, source: str, keys: Keys, name: str) -> Group | None:
    """Return the keys that share an index, such as `image`, and so have the same entries."""
    if "." in name or not any(key.startswith(f"{name}.") for key in keys.names):
        return None
    whole = _source_group(run, source)
    return Group(
        whole.origin,
        (whole.recipe, name),
        run.context,
        name=f"{source}/{name}",
        check_complete=whole.check_complete,
        columns=partial(_columns, run, source, f"{name}."),
        has_row_per_entry=True,
    )


def _run_values(run: Run, source: str, name: str) -> Group | None:
    """Return the directory RUN, in which a value may go without its `.value` too."""
    if name != "RUN" or not run.source(source).has_run_values:
        return None

    def sections() -> Sequence[Section]:
        values = run.source(source).run_values()
        return [Section(values.get, values.keys), Section(lambda name: values.get(f"{name}.value"))]

    return Group(run.origin_of(source), (source, name), run.context, sections, name)


def _describe_source(run: Run, name: str) -> Description:
    source, keys = run.source(name), keys_of(run, name)
    source.check_complete()
    return {
        "source": name,
        "kind": run.sources[name].sections[0].lower(),
        "legacy_names": run.legacy_names(name),
        "keys": {key: describe_extent(keys.load(key)) for key in keys.names},
        "run_keys": list(source.run_values()),
        "files": [file.path for file in run.sources[name].origin.files],
    }


def _parent_of(run: Run, source: str) -> _Branch:
    return run.once(_root_branch).descend(source_path(source).split("/")[:-1])


def _source_group(run: Run, source: str) -> Group:
    parent = _parent_of(run, source)
    name = posixpath.basename(source_path(source))
    branch = parent.detector if source in run.detectors else parent.children[name]
    assert branch
    return _branch_group(run, branch)


def _link_to_source(run: Run, path: str, source: str) -> Link:
    holder = _branch_group(run, _parent_of(run, source))
    return Link(run.origin, path, _source_group(run, source), holder)


def _by_train_group(run: Run) -> Group:
    """Return `by-train/`: a directory for each train, with all that was recorded for it."""

    def train(name: str) -> Group | None:
        train_id, copy = parse_train_name(name) or (0, 0)
        if copy != 1:
            return None
        ids = run.trains.ids
        at = int(ids.searchsorted(np.uint64(train_id)))
        if at == len(ids) or ids.item(at) != train_id:
            run.check_complete(train_id)
            return None
        return _branch_group(run, run.once(_root_branch), train_id)

    sections = [Section(train)]
    return Group(run.origin, "by-train", run.context, sections.copy, numbers=run.listed_train_ids)
