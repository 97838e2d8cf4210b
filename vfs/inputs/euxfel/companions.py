"""What goes with a key's entries: the mask of its group, and each entry's pulse and cell."""

from collections.abc import Callable
from functools import partial
from math import prod

from vfs.arrays.array import Array, Window
from vfs.base.errors import InputError
from vfs.model.variable import ENTRY, PULSE_ID, Axes, Kind, Variable, numbered_axes
from vfs.steps.masked import check_mask

CELL_ID, MASK = "cellId", "mask"

# Gives the key of this short name in the same group, such as `image.mask` for `mask`.
Sibling = Callable[[str], Variable | None]


def with_companions(
    key: Variable, sibling: Sibling, unselected: Callable[[], Variable] | None = None
) -> Variable:
    """Return the key with its siblings as its mask and coordinates, and likewise each train."""
    trains = key.trains
    assert trains

    def attached(variable: Variable, copy: int) -> Variable:
        return variable._replace(
            bad=partial(_mask, key, variable, sibling, copy),
            find_axes=partial(_axes, sibling, copy),
        )

    whole = attached(key, 1)._replace(trains=trains._replace(unselected=unselected))

    def train(train_id: int, copy: int) -> Variable | None:
        found = trains.train(train_id, copy)
        return attached(found, copy)._replace(recorded=whole) if found else None

    return whole._replace(trains=trains._replace(train=train), recorded=whole)


def _mask(key: Variable, variable: Variable, sibling: Sibling, copy: int) -> Variable | None:
    mask = sibling(MASK)
    if mask is None:
        return None
    check_mask(key, mask)
    if variable.kind is Kind.TRAIN:
        return _same_train(variable, mask, copy, variable.spec.shape)
    return mask._replace(array=partial(_same_entries, variable, mask))


def _axes(sibling: Sibling, copy: int, variable: Variable) -> Axes:
    dims, numbers = numbered_axes(variable)
    coords = dict(numbers)
    for name in (PULSE_ID, CELL_ID):
        label = sibling(name)
        if label and prod(label.entry_spec.shape) == 1:
            spec = label.spec._replace(shape=variable.spec.shape[:1])
            array = partial(_labels, variable, label, copy)
            coords[name] = variable.companion(name, spec, array, (ENTRY,))
    return Axes(dims, coords)


def _labels(variable: Variable, label: Variable, copy: int) -> Array:
    entries = variable.spec.shape[:1]
    if variable.kind is Kind.TRAIN:
        values = _same_train(variable, label, copy, entries + label.entry_spec.shape).array()
    else:
        values = _same_entries(variable, label)
    return Window(values, 0, entries)


def _same_train(train: Variable, other: Variable, copy: int, shape: tuple[int, ...]) -> Variable:
    assert train.train_id is not None
    found = other.train(train.train_id, copy)
    if found is None or found.spec.shape != shape:
        what = other.name.rpartition(".")[2]
        cause = f"{train.label} has no {what} of its shape in train {train.train_id}"
        raise InputError(train.origin.files[0].path, cause)
    return found


def _same_entries(key: Variable, other: Variable) -> Array:
    if key.train_index.is_same_as(other.train_index):
        return other.array()
    cause = f"{key.label} and its {other.name.rpartition('.')[2]} are not in the same trains"
    files = {*key.origin.files} ^ {*other.origin.files} or key.origin.files
    raise InputError(min(file.path for file in files), f"{cause}, so read it by train")
