"""`.json`: what a variable or a group is, with its units, attributes and files."""

import json
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from vfs.arrays.content import Content, Literal
from vfs.formats.format import Format, is_whole
from vfs.model.group import Group
from vfs.model.variable import Description, Kind, Variable, describe_key, type_name
from vfs.storage.blocking import require_worker_thread
from vfs.storage.cache import OwnedCache

_EXTENT = ("shape", "dtype", "entry_shape", "entries", "trains", "first_train", "last_train")


def text_content(lines: Callable[[], Iterable[str]]) -> Content:
    """Return the lines as UTF-8. Making them may take long, so it needs a thread."""
    require_worker_thread()
    text = "".join(f"{line}\n" for line in lines())
    return Literal(text.encode("utf-8", "backslashreplace"))


def json_content(value: Callable[[], object]) -> Content:
    # A byte of a name that isn't UTF-8 comes out as \udcXX, which is JSON's own escape for it.
    return text_content(lambda: [json.dumps(value(), indent=2, ensure_ascii=False)])


def describe(variable: Variable) -> Description:
    """Describe what is stored behind the variable, but with its own type, extent and attributes."""
    units, attrs, facts = variable.metadata()
    own: Description
    if variable.kind is Kind.KEY:
        own = describe_key(variable)
    elif variable.kind is Kind.TRAIN:
        own = {"dtype": type_name(variable.spec), "entry_shape": variable.spec.shape[1:]}
    else:
        own = {"dtype": type_name(variable.spec), "shape": variable.shape}
    described = {name: each for name, each in facts.items() if name in own or name not in _EXTENT}
    described |= own | {"attributes": dict(attrs)}
    if described.get("units", units) != units:
        described |= {"units": units, "units_name": None}
    if variable.steps:
        described |= {"files": [file.path for file in variable.origin.files]}
        described |= {"steps": variable.steps}
    return described


def _kept(cache: OwnedCache, name: Hashable, value: Callable[[], object]) -> Content:
    return cache.get((name, ".json"), partial(json_content, value), lambda text: text.nbytes)


def _of_variable(variable: Variable) -> Content:
    name = variable.identity, variable.steps
    return _kept(variable.context.cache, name, partial(describe, variable))


def _of_group(group: Group) -> Content:
    assert group.describe
    return _kept(group.context.cache, group.identity, group.describe)


def _is_run_value(variable: Variable) -> bool:
    return variable.kind is Kind.TRAIN and variable.train_id is None


FORMATS = (
    Format(".json", Variable, _of_variable, is_whole, listed_with="whole"),
    Format(".json", Variable, _of_variable, _is_run_value),
    Format(".json", Group, _of_group, lambda group: bool(group.describe), listed_with="whole"),
)
