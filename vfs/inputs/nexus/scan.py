"""An NXdata group in the model: its fields' axes and coordinates, its table, and its plot."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vfs.arrays.generated import Generated
from vfs.base.names import safe_name
from vfs.base.spec import ArraySpec
from vfs.inputs.datasets import dataset_axes
from vfs.inputs.nexus.nxdata import NxData
from vfs.model.directions import SPACE, direction_of
from vfs.model.group import Export, Group, Scan, Section
from vfs.model.variable import Axes, Metadata, Variable
from vfs.steps.decoding import physical
from vfs.steps.derivation import StepError, derived

PLOT = "plot"
_IMAGE_NAMES = ("plot.tif", "plot.f32.tif")


class ScanGroup(NamedTuple):
    """An NXdata group as the model has it. `field` gives a dataset by its stored name."""

    data: NxData
    field: Callable[[str], Variable | None]

    def dims_of(self, field: Variable) -> list[str | None]:
        """Return the names of a field's axes. The edges of bins lie along none of the signal's."""
        indices = self.data.along.get(field.name, ())
        if field.spec.shape[: len(indices)] != tuple(self.data.shape[index] for index in indices):
            return []
        return [self.data.dims[index] for index in indices]

    def coordinates(self) -> dict[str, Variable]:
        axes = self._placed(*self.data.axes)
        for name, direction in _directions_of_motors(axes).items():
            axes[name] = axes[name]._replace(metadata=partial(_directed, axes[name], direction))
        return axes | self._placed(*self.data.other_axes)

    def scan(self) -> Scan:
        """Return the points of the group's table, which starts with the axes and the signals."""
        data = self.data
        lengths = dict(zip(data.dims[: data.scanned], data.shape, strict=False))
        leading = self._placed(*data.axes, *data.signals, *data.other_axes)
        return Scan(lengths, {safe_name(name): each for name, each in leading.items()})

    def signal(self) -> Variable | None:
        return self.field(self.data.signals[0])

    def plot(self) -> Scan:
        """Return every point of the signal, with its axes and uncertainties."""
        data, signal = self.data, self.signal()
        if signal is None:
            raise StepError(f"the signal {data.signals[0]} can't be opened; see problems.txt")
        labelled = {index for name in data.axes for index in data.along[name]}
        long = [index for index, length in enumerate(data.shape) if length > 1]
        if len(long) > 2 and not labelled.issuperset(long):
            raise StepError(f"the signal {signal.name} is a stack of images; open plot.tif")
        by_index: list[tuple[int, str, Variable]] = [
            (data.along[name][0], name, axis) for name, axis in self._placed(*data.axes).items()
        ]
        for index in {*long} - labelled:
            by_index.append((index, data.dims[index], _positions(signal, data.dims[index], index)))
        columns = {name: axis for _, name, axis in sorted(by_index, key=lambda each: each[0])}
        for name in (*data.signals, *data.axes):
            columns |= self._placed(name, *([data.errors[name]] if name in data.errors else []))
        return Scan(dict(zip(data.dims, data.shape, strict=True)), columns)

    def _placed(self, *names: str) -> dict[str, Variable]:
        """Return these fields with the signal's axes. The edges of bins give their centres."""
        placed = {}
        for name in filter(self.data.along.__contains__, names):
            if field := self.field(name):
                dims = tuple(self.data.dims[index] for index in self.data.along[name])
                if self.dims_of(field):
                    placed[name] = field.with_axes(Axes(dataset_axes(field, dims, {}).dims, {}))
                elif field.spec.dtype.kind in "iuf":
                    placed[name] = _centres(field).with_axes(Axes(dims, {}))
        return placed


def _directions_of_motors(axes: Mapping[str, Variable]) -> dict[str, str]:
    """Choose x, y or z for the motors of a mesh that records their positions at every point.

    Without a direction, such a motor would place nothing, since no one axis is its own.
    """
    meshed = {dim for each in axes.values() if len(each.dims) > 1 for dim in each.dims}
    motors = [
        name
        for name, each in axes.items()
        if meshed.issuperset(each.dims) and each.spec.dtype.kind in "iuf"
    ]
    if not motors:
        return {}
    told = {name: direction_of(name, each) for name, each in axes.items()}
    untold = [name for name in motors if not told[name]]
    free = [direction for direction in SPACE if direction not in told.values()]
    # Names such as `samx` and `samy` tell it by the letter in which they differ.
    columns = zip(*map(str.lower, untold), strict=False)
    letters = next((each for each in columns if len({*each}) > 1), ())
    if len({*letters} & {*free}) == len(untold):
        return dict(zip(untold, letters, strict=True))
    return dict(zip(reversed(untold), free, strict=False))


def _directed(motor: Variable, direction: str) -> Metadata:
    metadata = motor.metadata()
    return metadata._replace(attrs={**metadata.attrs, "axis": direction.upper()})


def _centres(edges: Variable) -> Variable:
    values = physical(edges)
    spec = ArraySpec((edges.spec.shape[0] - 1,), np.result_type(values.spec.dtype, "f4"))

    def read(start: int, stop: int) -> ArrayLike:
        found: NDArray[np.float64] = values.array().read_elements(start, stop + 1).astype("f8")
        return (found[:-1] + found[1:]) / 2

    return derived(values, "centres", spec, lambda: Generated(spec.shape, spec.dtype, read))


def _positions(signal: Variable, dim: str, index: int) -> Variable:
    spec = ArraySpec(signal.spec.shape[index : index + 1], np.dtype("i8"))
    return signal.companion(dim, spec, lambda: Generated(spec.shape, "i8", np.arange), (dim,))


def plot_sections(
    holder: Callable[[], Group], find: Callable[[], ScanGroup | None]
) -> list[Section]:
    """Return `plot`, which is a group with nothing but a table, and `plot.tif`."""

    def scan() -> Scan:
        found = find()
        if found is None:
            raise StepError("there is no NXdata group with a signal here")
        return found.plot()

    def table(name: str) -> Group | None:
        if name != PLOT:
            return None
        group = holder()
        return Group(group.origin, (group.recipe, name), group.context, name=name, scan=scan)

    def image(name: str) -> Export | None:
        found = find() if name in _IMAGE_NAMES and not holder().variable(PLOT) else None
        signal = found.signal() if found else None
        is_image = signal and sum(length > 1 for length in signal.spec.shape) > 1
        return Export(signal, name.removeprefix(PLOT)) if signal and is_image else None

    return [
        Section(table, lambda: [PLOT], ("tables", "large-tables"), is_repeat=True),
        Section(image, lambda: _IMAGE_NAMES[:1], ("images",), is_repeat=True),
    ]
