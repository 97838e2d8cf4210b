"""Jobs that read which fields of an NXdata group are its signal and axes, and find the default one.

The attributes of the group come first. Then come the older spellings, which are attributes of the
fields: `signal=1`, `axes="a:b"`, and `axis=N` with `primary=1`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from vfs.base.errors import BadData
from vfs.base.limits import MAX_NESTING
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.types import spec_of
from vfs.inputs.nexus.fields import Node
from vfs.storage.h5jobs import H5

Shape = tuple[int, ...]
Indices = tuple[int, ...]  # axes of the signal

_DETECTOR_AXES = {"spectrum": 1, "image": 2, "rgb-image": 3, "rgba-image": 3}


class NxData(NamedTuple):
    """How the fields of an NXdata group relate to its signal."""

    shape: Shape  # of the signal; or of the scan, where the signal can't be opened
    dims: tuple[str, ...]
    scanned: int  # how many of the first axes the scan goes through; the rest are a detector's
    along: Mapping[str, Indices]  # for each field that lies along the signal
    axes: tuple[str, ...]  # the fields to plot against
    other_axes: tuple[str, ...]  # further fields that label the points
    signals: tuple[str, ...]  # the signal, then the auxiliary ones
    errors: Mapping[str, str]  # the field that has a field's uncertainties


def read_nxdata(file: H5, path: str, policy: LinkPolicy) -> NxData | None:
    """Return what a group says of its fields, if it is an NXdata with a signal or axes."""
    group = Node(file, policy, path)
    if group.label("NX_class") not in ("NXdata", "NXmonitor"):
        return None
    fields, shapes = _fields_of(group)
    signals = _signals(group, fields)
    signal = fields.get(signals[0]) if signals else None
    spellings = [group.attribute("axes")]
    if signal:
        # Small-angle scattering's NXcanSAS has `I_axes`.
        spellings += [signal.attribute("axes"), group.attribute(f"{signal.name}_axes")]
    named = _names(next(filter(None, spellings), None))
    declared = {
        name: indices
        for name in fields
        if (indices := _integers(group.attribute(f"{name}_indices")))
    }
    if "Q" not in fields and named.count("Q") == 2 and {"Qx", "Qy"} <= fields.keys():
        # In NXcanSAS, the vector Q of an image is stored as its components.
        at = tuple(index for index, name in enumerate(named) if name == "Q")
        named[at[0]], named[at[1]] = "Qx", "Qy"
        declared = {"Qx": at, "Qy": at} | declared
    numbered = _numbered_axes(fields)
    shape = shapes[signal.name] if signal else _shape_of_scan(shapes, named, declared | numbered)
    if not shape:
        return None
    interpretation = signal.label("interpretation") if signal else ""
    detector_axes = _DETECTOR_AXES.get(interpretation or group.label("interpretation"), 0)
    # For a spectrum or an image, `axes` may name only the last axes.
    first = max(0, len(shape) - len(named)) if detector_axes else 0
    along = _place_axes(shapes, shape, dict(enumerate(named, first)), declared, numbered)

    if named:
        axes = sorted((name for name in along if name in named), key=along.__getitem__)
    else:
        best = {indices: name for name, indices in reversed(along.items())}
        axes = [best[indices] for indices in sorted(best)]
    other_axes = tuple(name for name in along if name not in axes)
    by_index = {along[name][0]: name for name in reversed(axes) if len(along[name]) == 1}
    dims = tuple(by_index.get(index, f"dim_{index}") for index in range(len(shape)))
    scanned = 1 + max((max(indices) for indices in along.values()), default=0)
    scanned = max(1, min(scanned, len(shape) - detector_axes))
    for name in fields.keys() - along.keys():
        if indices := _place_by_shape(shapes[name], shape, scanned):
            along[name] = indices
    errors = _errors(group, fields, [*axes, *signals], signal)
    return NxData(shape, dims, scanned, along, tuple(axes), other_axes, signals, errors)


def _place_axes(
    shapes: Mapping[str, Shape],
    signal: Shape,
    named: Mapping[int, str],
    declared: Mapping[str, Indices],
    numbered: Mapping[str, Indices],
) -> dict[str, Indices]:
    """Return where each axis lies: by its `_indices`, its place in `axes`, or its `axis`."""

    def fitting(places: Iterable[tuple[str, Indices]]) -> list[tuple[str, Indices]]:
        return [(name, at) for name, at in places if _lies_along(shapes.get(name), signal, at)]

    by_position: list[tuple[str, Indices]] = [(name, (at,)) for at, name in named.items()]
    # An axis may also have a value for each of the signal's, as in a scatter plot.
    by_position += [(name, tuple(range(len(signal)))) for name in named.values()]
    # The standard counts `axis` from the last, but most writers count from the first.
    from_last = [
        (name, tuple(sorted(len(signal) - 1 - index for index in indices)))
        for name, indices in numbered.items()
    ]
    by_number = max(fitting(numbered.items()), fitting(from_last), key=len)
    along: dict[str, Indices] = {}
    for name, indices in [*fitting(declared.items()), *fitting(by_position), *by_number]:
        along.setdefault(name, indices)
    return {name: along[name] for name in named.values() if name in along} | along


def _fields_of(group: Node) -> tuple[dict[str, Node], dict[str, Shape]]:
    """Return the fields that can be opened, and their shapes."""
    fields, shapes = {}, {}
    for child in group.children():
        try:
            if child.is_field:
                shapes[child.name], fields[child.name] = spec_of(child.open()).shape, child
        except BadData:
            continue
    return fields, shapes


def _names(value: Any) -> list[str]:
    """Return the names in a list, or in one text such as `a:b` or `[a, b]`."""
    parts = value if isinstance(value, list) else [value]
    texts = [part.strip() for part in parts if isinstance(part, str)]
    if len(texts) == 1:
        return [name.strip(" '\"") for name in re.split(r"[:,;]", texts[0].strip("[]"))]
    return texts


def _integers(value: Any) -> Indices:
    """Return the whole numbers in an attribute, which older files write as text."""
    parts = value if isinstance(value, list) else [value]
    text = " ".join(str(part) for part in parts if isinstance(part, int | float | str))
    return tuple(int(number) for number in re.findall(r"(-?\d{1,9})(?:\.0)?", text))


def _signals(group: Node, fields: Mapping[str, Node]) -> tuple[str, ...]:
    if signal := group.label("signal"):
        auxiliary = group.attribute("auxiliary_signals")
        names = [auxiliary] if isinstance(auxiliary, str) else _names(auxiliary)
        return signal, *(name for name in names if name in fields)
    ranks = {name: _integers(field.attribute("signal")) for name, field in fields.items()}
    return tuple(sorted((name for name in ranks if ranks[name] > (0,)), key=ranks.__getitem__))


def _numbered_axes(fields: Mapping[str, Node]) -> dict[str, Indices]:
    """Return the fields that have an attribute `axis`, the primary ones first, counted from 0."""
    numbers = {name: _integers(field.attribute("axis")) for name, field in fields.items()}
    start = 0 if (0,) in numbers.values() else 1
    ordered = sorted(numbers, key=lambda name: _integers(fields[name].attribute("primary")) != (1,))
    return {name: tuple(n - start for n in numbers[name]) for name in ordered if numbers[name]}


def _shape_of_scan(
    shapes: Mapping[str, Shape], named: list[str], placed: Mapping[str, Indices]
) -> Shape:
    """Return the shape that the axes alone tell, as when the file of images was left behind."""
    lengths: dict[int, int] = {}
    by_position = {name: (at,) for at, name in enumerate(named) if name in shapes}
    for name, indices in {**by_position, **placed}.items():
        lengths = dict(zip(indices, shapes[name], strict=False)) | lengths
    if sorted(lengths) != list(range(len(lengths))):
        return ()
    return tuple(lengths[index] for index in sorted(lengths))


def _lies_along(field: Shape | None, signal: Shape, indices: Indices) -> bool:
    """Return whether a field has a value for each point of these axes, or the edges of its bins."""
    if not indices or len({*indices}) < len(indices) or not {*indices} <= {*range(len(signal))}:
        return False
    lengths = tuple(signal[index] for index in indices)
    return field == lengths or (len(lengths) == 1 and field == (lengths[0] + 1,))


def _place_by_shape(field: Shape, signal: Shape, scanned: int) -> Indices:
    """Return the axes of a field that declares none, if its shape leaves no doubt."""
    starts = [at for at in range(len(signal)) if field and signal[at : at + len(field)] == field]
    if not starts and field[:scanned] == signal[:scanned]:
        return tuple(range(scanned))  # it has further axes of its own
    if len(starts) > 1:
        starts = [at for at in starts if at + len(field) <= scanned]
    return tuple(range(starts[0], starts[0] + len(field))) if len(starts) == 1 else ()


def _errors(
    group: Node, fields: Mapping[str, Node], names: list[str], signal: Node | None
) -> dict[str, str]:
    errors = {}
    for name in filter(fields.__contains__, names):
        candidates = [f"{name}_errors", fields[name].label("uncertainties")]
        candidates += [group.label(f"{name}_uncertainty")]
        candidates += ["errors"] if signal and name == signal.name else []
        if found := next(filter(fields.__contains__, candidates), None):
            errors[name] = found
    return errors


def find_default_plot(file: H5, path: str, policy: LinkPolicy) -> str | None:
    """Return the path of the NXdata group to plot for a file or one of its groups."""
    for group in _plot_candidates(Node(file, policy, path), set()):
        data = read_nxdata(file, group.path, policy)
        if data and data.signals:
            return group.path
    return None


def _plot_candidates(group: Node, seen: set[H5], depth: int = 0) -> Iterator[Node]:
    """Yield groups in the standard's order: by `default`, or else the first of their class."""
    try:
        found, nx_class, default = group.open(), group.label("NX_class"), group.label("default")
    except BadData:
        return
    if found in seen or depth > MAX_NESTING:
        return
    seen.add(found)
    if nx_class == "NXdata":
        yield group
    if default:
        yield from _plot_candidates(group / default, seen, depth + 1)
    for inner_class in ("NXdata", "NXentry", "NXsubentry"):
        for inner in group.groups(inner_class):
            yield from _plot_candidates(inner, seen, depth + 1)
