"""Source names, taken apart at their slashes."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from vfs.layouts.euxfel.run import Run
from vfs.layouts.names import safe_name


def source_path(source: str) -> str:
    return "/".join(map(safe_name, source.split("/")))


@dataclass
class Branch:
    """One part of a source name."""

    children: dict[str, "Branch"] = field(default_factory=dict)
    source: str | None = None
    links: dict[str, str] = field(default_factory=dict)  # legacy names here, and their sources
    depth: int = 0

    def descend(self, parts: list[str]) -> "Branch":
        branch = self
        for part in parts:
            if part not in branch.children:
                branch.children[part] = Branch(depth=branch.depth + 1)
            branch = branch.children[part]
        return branch

    def path_to(self, source: str) -> str:
        """From this branch's directory."""
        return "../" * self.depth + source_path(source)


_roots: WeakKeyDictionary[Run, Branch] = WeakKeyDictionary()


def root_branch(run: Run) -> Branch:
    """Made once, and kept for as long as the run is."""
    root = _roots.get(run)
    if root is None:
        root = Branch()
        for source in run.sources:
            root.descend(source_path(source).split("/")).source = source
        for old, new in run.legacy.items():
            *parents, name = source_path(old).split("/")
            root.descend(parents).links[name] = new
        _roots[run] = root
    return root


def branch_of(run: Run, source: str) -> Branch:
    return root_branch(run).descend(source_path(source).split("/"))
