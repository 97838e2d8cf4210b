"""The targets by name. A module in `targets/` adds one by decorating a function with `@target`."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import benchmarks.targets
from benchmarks.bench import Bench, Row
from vfs.base.errors import UsageError
from vfs.base.spelling import did_you_mean

Measurement = Callable[[Bench], Iterator[Row]]


class Target(NamedTuple):
    """A benchmark: a function that yields a row for each of its comparisons."""

    name: str
    group: str
    measure: Measurement


_targets: dict[str, Target] = {}


def target(name: str, group: str = "default") -> Callable[[Measurement], Measurement]:
    """Register the decorated function as a benchmark. `--list` prints its docstring."""

    def register(measure: Measurement) -> Measurement:
        if name in _targets:
            raise ValueError(f"two targets are named {name}")
        _targets[name] = Target(name, group, measure)
        return measure

    return register


def all_targets() -> list[Target]:
    """Import every module in `targets/`, and return their targets by group and name."""
    for module in pkgutil.iter_modules(benchmarks.targets.__path__):
        importlib.import_module(f"benchmarks.targets.{module.name}")
    return sorted(_targets.values(), key=lambda each: (each.group, each.name))


def chosen(names: Sequence[str]) -> list[Target]:
    """Return the targets that these names of targets or groups stand for, each once."""
    targets = all_targets()
    found = []
    for name in names or ["default"]:
        matches = [each for each in targets if name in (each.name, each.group)]
        if not matches:
            known = {each.name for each in targets} | {each.group for each in targets}
            hint = did_you_mean(name, sorted(known)) or "; --list prints the names"
            raise UsageError(f"{name}: no such target{hint}")
        found += matches
    return list(dict.fromkeys(found))
