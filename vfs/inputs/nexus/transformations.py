"""The goniometer's axes and the detector's place, from the `depends_on` chains of a NeXus file."""

import numpy as np

from vfs.base.limits import MAX_NESTING
from vfs.detectors.exposure import Axis, Floats, Vector
from vfs.inputs.nexus.fields import Node, first_field

MAX_DISTANCE = 10  # in metres; a larger number with no units is taken for millimetres

_UNCHAINED_AXES = ("omega", "kappa", "chi", "phi")  # from the floor to the crystal
_AT_REST = 1e-3  # in degrees; a motor's readback wavers by less
_JUMP = 10  # so many usual steps between two frames mean that another sweep begins


def lengths(field: Node, most: float) -> Floats:
    """Return a field in metres. With no units, it is in the first of m, mm and µm that keeps it
    below `most`.
    """
    values = field.numbers()
    scale = field.scale("length")
    if scale is None:
        scale = next((each for each in (1, 1e-3) if np.abs(values).max() * each < most), 1e-6)
    return values * scale


def angles(field: Node, like: Node | None = None) -> Floats:
    """Return a field in degrees. With no units, it has those of `like`, or else degrees."""
    scale = field.scale("angle") or (like.scale("angle") if like else None) or 1
    values = field.numbers().reshape(-1) * scale
    if not np.isfinite(values).all():
        raise field.fault("not all of its angles are numbers")
    return values


def chain_from(holder: Node, target: str) -> list[Node]:
    """Return the transformations that a `depends_on` leads through, the innermost first."""
    chain: list[Node] = []
    while target not in ("", "."):
        step = first_field(holder / ".." / target, holder / "/" / target)
        if step is None:
            raise holder.fault(f"it depends on {target}, which isn't there")
        if len(chain) == MAX_NESTING:
            raise step.fault("its depends_on chain has no end")
        chain.append(step)
        holder, target = step, step.label("depends_on")
    return chain


def chain_of_group(group: Node) -> list[Node]:
    return chain_from(group / "depends_on", (group / "depends_on").text())


def is_rotation(step: Node) -> bool:
    kind = step.label("transformation_type").lower()
    if kind:
        return kind == "rotation"
    return step.label("units").lower().startswith(("deg", "rad"))


def vector_of(step: Node, attribute: str = "vector") -> Floats | None:
    """Return an attribute of three numbers, or None if it is absent or all zeros."""
    value = step.attribute(attribute)
    try:
        vector = np.array(0 if value is None else value, np.float64).reshape(-1)
    except ValueError:
        vector = np.array([np.nan])
    if not vector.any():
        return None
    if len(vector) != 3 or not np.isfinite(vector).all():
        raise step.fault(f"its {attribute} isn't three numbers")
    return vector


def _needed_vector(step: Node) -> Floats:
    vector = vector_of(step)
    if vector is None:
        raise step.fault("it has no vector")
    return vector


def direction_of(step: Node) -> Floats:
    vector = _needed_vector(step)
    return vector / np.linalg.norm(vector)


def offset_of(step: Node) -> Floats:
    """Return the offset in metres. Diamond's files leave out its units, and mean the field's."""
    offset = vector_of(step, "offset")
    if offset is None:
        return np.zeros(3)
    scale = step.scale("length", "offset_units")
    if scale is None and not is_rotation(step):
        scale = step.scale("length")
    if scale is None:
        raise step.fault("its offset has no units")
    return offset * scale


def combined(chain: list[Node]) -> Floats:
    """Return a chain as affine 4 by 4 matrices: one for each frame, or one for all."""
    total = np.eye(4)[None]
    for step in chain:
        matrices = _matrices(step)
        if len({len(total), len(matrices)} - {1}) > 1:
            raise step.fault("it has another number of values than the axes that depend on it")
        total = matrices @ total
    return total


def _matrices(step: Node) -> Floats:
    values = angles(step) if is_rotation(step) else lengths(step, MAX_DISTANCE).reshape(-1)
    if (values == values[0]).all():
        values = values[:1]
    matrices = np.tile(np.eye(4), (len(values), 1, 1))
    matrices[:, :3, 3] = offset_of(step)
    if not values.any():
        return matrices
    direction = direction_of(step)
    if is_rotation(step):  # by Rodrigues' formula
        cross, turns = np.cross(np.eye(3), direction), np.radians(values)[:, None, None]
        matrices[:, :3, :3] += np.sin(turns) * cross + (1 - np.cos(turns)) * (cross @ cross)
    elif step.label("units") or not direction[:2].any():
        # The vector's length counts too: nexgen writes a whole offset there, with a value of 1 m.
        matrices[:, :3, 3] += values[:, None] * _needed_vector(step)
    else:  # only the distance along the beam tells its units by its size
        raise step.fault("it has no units")
    return matrices


def goniometer_axes(sample: Node) -> tuple[Axis, ...]:
    """Return the sample's rotations, from the floor to the crystal.

    Older Eiger masters have axes in no chain, which are known by their names alone.
    """
    fields = {step.name: step for step in reversed(chain_of_group(sample)) if is_rotation(step)}
    is_chained = bool(fields)
    unchained = set()
    for name in _UNCHAINED_AXES:
        places = [sample / "transformations" / name, sample / "goniometer" / name]
        field = first_field(*places, *(place / f"../{name}_start" for place in places))
        if field and name not in fields:
            fields[name] = field
            unchained.add(name)
    starts = {name: angles(field) for name, field in fields.items()}
    moving = [name for name in fields if np.ptp(starts[name]) > _AT_REST]
    axes = []
    for name, field in fields.items():
        if moving and name not in moving:
            widths = np.zeros_like(starts[name])
        else:
            widths = _widths(sample, name, field, starts[name])
        vector: Vector | None = None
        # An axis beside a chain has no known place in it, so its vector would mislead.
        if vector_of(field) is not None and not (is_chained and name in unchained):
            vector = tuple(direction_of(field).tolist())
        axes.append(Axis(name, vector, starts[name], widths))
    return tuple(axes)


def _widths(sample: Node, name: str, field: Node, starts: Floats) -> Floats:
    """Return how far an axis turns during each frame, by the best evidence that there is."""

    def stated(suffix: str) -> Floats | None:
        found = first_field(field / f"../{name}_{suffix}", sample / f"goniometer/{name}_{suffix}")
        return angles(found, like=field) if found else None

    ends = stated("end")
    if ends is not None and len(ends) == len(starts):
        return _unwrapped(ends - starts)
    for suffix in ("increment_set", "range_average", "increment"):
        widths = stated(suffix)
        if widths is not None and widths.any():
            return widths if len(widths) == len(starts) else np.full_like(starts, widths[0])
    if np.ptp(starts) <= _AT_REST:
        return np.zeros_like(starts)
    steps = _unwrapped(np.diff(starts))
    usual = _middle(steps)
    steps[(np.abs(steps) > _JUMP * abs(usual)) | (steps * usual < 0)] = usual
    return np.append(steps, steps[-1])


def _unwrapped(steps: Floats) -> Floats:
    """Mend the steps in which an angle passes from 360 to 0."""
    turns: Floats = np.round((steps - _middle(steps)) / 360)
    return steps - 360 * turns


def _middle(steps: Floats) -> float:
    """Return the step of median size."""
    return float(steps[np.argsort(np.abs(steps))[(len(steps) - 1) // 2]])
