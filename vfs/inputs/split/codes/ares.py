"""ARES, HADES and BORG: slabs of whole planes, in rank order. No part tells how many there are."""

import re
from collections.abc import Iterable, Sequence

from vfs.base.errors import InputError, counted
from vfs.hdf5.inventory import DATASET
from vfs.inputs.split.family import NUMBER, Family
from vfs.inputs.split.parts import Part, Parts, odd_one_out, require_agreement
from vfs.inputs.split.plan import MergePlan
from vfs.inputs.split.rules import parse_splits

_STEP, _NP = "/scalars/MCMC_STEP", "/scalars/Np"
_START, _COUNT = "/scalars/startN0", "/scalars/localN0"
_N0, _N1, _NDATA0 = "/scalars/N0", "/scalars/N1", "/scalars/Ndata0"
_MODEL_FIELD = re.compile(r"(/scalars)?/(s_field|s_hat_field|x_field|k_keys)")
_DATA_FIELD = re.compile(r"/scalars/galaxy_(data|sel_window)_\d+")
_OUTPUT_FIELDS = ("/scalars/BORG_final_density", "/final_density")  # of the model's own size
_PARTICLE_LIST = re.compile(
    r"(/step_\d+)?/u_(pos|vel|lagrangian_id)|/step_\d+/(indices|positions|velocities)"
)
_WHOLE_ON_RANK_0 = "/v_field"


def _plan(found: Parts) -> MergePlan:
    totals, count = _totals(found[0]), found.stated_count()
    if count is not None:
        parts = found.first(count)
    else:
        parts = _whole_set(found, totals) if totals else found.all()
    for path in (_STEP, _N0, _N1, _NDATA0):
        require_agreement(parts, path)
    if count is None:
        _refuse_if_tail_is_lost(found, parts, totals)
    _check_claims(parts, filter(_MODEL_FIELD.fullmatch, totals))
    _refuse_if_half_renamed(found, parts)
    plan = MergePlan(found, parts)
    # Rank 0's `num_generators` doesn't count the generators that only other ranks have.
    generators = {path for path in plan.entries if path.startswith("/random_generator/")}
    plan.drop(generators - parts[0].items.keys())
    for path, item in plan.datasets():
        if _PARTICLE_LIST.fullmatch(path) or _is_slab(path, item.shape):
            rows = plan.join(path, 0)[0]
            if rows != totals.get(path, rows):
                raise parts[-1].fault(
                    f"{path} has {rows} planes up to this part, but should have {totals[path]}"
                )
            if count is None and _PARTICLE_LIST.fullmatch(path):
                _compare_with_np(found, parts, path, rows)
            elif count is None and totals and path not in totals:
                _check_uncounted_planes(found, parts, path, rows)
        elif path.startswith("/scalars/") and item.spec and item.spec.dtype.kind != "S":
            _require_same_form(parts, path)
    if not totals and count is None:
        cause = "no grid size tells how many planes there should be"
        found.warn(parts[0].file.path, cause, "a missing last part of {} would go unnoticed")
    return plan


def _lost_tail(found: Parts, parts: list[Part], evidence: str) -> InputError:
    count = len(parts)
    remedy = f"if the job had only {count} ranks, give --part-count {count}"
    return InputError(found.path_of(count), f"part {count} is missing: {evidence}; {remedy}")


def _check_uncounted_planes(found: Parts, parts: list[Part], path: str, planes: int) -> None:
    """Refuse an output field that is short of the box. Warn of any other array of unknown size."""
    if _is_accounted_for(parts, path):
        return
    first = parts[0]
    if path in _OUTPUT_FIELDS and _N1 in first.items:
        expected = first.items[path].shape[1] * first.integer(_N0) / max(first.integer(_N1), 1)
        if planes < expected:
            raise _lost_tail(found, parts, f"{path} has {planes} of the box's {expected:g} planes")
    cause = f"{path} has {planes} planes in all, which fits neither N0 nor Ndata0"
    consequence = "it is joined in {}, but a missing last part would go unnoticed"
    found.warn(parts[-1].file.path, cause, consequence)


def _is_slab(path: str, shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and path != _WHOLE_ON_RANK_0


def _totals(first: Part) -> dict[str, int]:
    """Return the number of planes in each array for which the file tells it."""
    if _N0 not in first.items:
        return {}
    slabs = {
        path: item.shape
        for path, item in first.items.items()
        if item.kind == DATASET and _is_slab(path, item.shape)
    }
    planes = first.integer(_N0)
    data_planes = first.integer(_NDATA0) if _NDATA0 in first.items else planes
    totals = {path: planes for path in slabs if _MODEL_FIELD.fullmatch(path)}
    totals |= {path: data_planes for path in slabs if _DATA_FIELD.fullmatch(path)}
    if totals or _N1 not in first.items:
        return totals
    return {path: planes for path, shape in slabs.items() if shape[1] == first.integer(_N1)}


def _whole_set(found: Parts, totals: dict[str, int]) -> list[Part]:
    """Return the parts up to the last plane, and then those of that step that were dealt none."""
    parts: list[Part] = []
    left = dict(totals)
    while short := next((path for path in left if left[path] > 0), None):
        if len(parts) not in found.found:
            require_agreement(parts, _STEP)
            _check_claims(parts, filter(_MODEL_FIELD.fullmatch, totals))
            if len(parts) > max(found.found):
                _refuse_short_slab(parts, short, totals[short])
            raise InputError(
                found.path_of(len(parts)),
                f"part {len(parts)} is missing: those before it have "
                f"{totals[short] - left[short]} of the {totals[short]} planes of {short}",
            )
        parts.append(found[len(parts)])
        left = {path: planes - _planes_of(parts[-1], path) for path, planes in left.items()}
    while (
        isinstance(part := found.found.get(len(parts)), Part)
        and part.value(_STEP) == found[0].value(_STEP)
        and all(path in part.items and not _planes_of(part, path) for path in totals)
    ):
        parts.append(part)
    return parts or [found[0]]


def _has_run_out(parts: list[Part], path: str) -> bool:
    """Return whether the last part was dealt fewer planes than the first, so none were left."""
    is_slab = _is_slab(path, parts[0].item(path).shape)
    return is_slab and _planes_of(parts[-1], path) < _planes_of(parts[0], path)


def _is_accounted_for(parts: list[Part], path: str) -> bool:
    """Return whether an array whose total no part states is evidently whole."""
    first, planes = parts[0], sum(_planes_of(part, path) for part in parts)
    if planes in {first.integer(size) for size in (_N0, _NDATA0) if size in first.items}:
        return True
    if path not in _OUTPUT_FIELDS:
        return False
    # The model's output is usually the same box on a finer or coarser grid.
    across = first.items[path].shape[1]
    is_scaled = _N1 in first.items and planes * first.integer(_N1) == across * first.integer(_N0)
    return is_scaled or _has_run_out(parts, path)


def _refuse_if_tail_is_lost(found: Parts, parts: list[Part], totals: dict[str, int]) -> None:
    """Refuse a set that stops before a broken or missing part that may still hold data.

    A rank with no planes of the grid may still hold particles, or planes of a finer grid.
    """
    later = [number for number in found.found if number >= len(parts)]
    uncounted = [
        path
        for path, item in parts[0].items.items()
        if path not in totals and (_PARTICLE_LIST.fullmatch(path) or _is_slab(path, item.shape))
    ]
    if not later or not uncounted:
        return
    tail = found.found[min(later)]
    if isinstance(tail, InputError):
        is_whole = all(
            not _PARTICLE_LIST.fullmatch(p) and _is_accounted_for(parts, p) for p in uncounted
        )
        if min(later) == len(parts) and not is_whole:
            raise tail.copy()
        return
    held = [path for path in (*totals, *uncounted) if path in tail.items and _planes_of(tail, path)]
    if not held or any(path in totals or _has_run_out(parts, path) for path in held):
        return  # it adds nothing, or it was dealt planes that these parts have: it is stale
    if tail.number == len(parts):
        require_agreement([*parts, tail], _STEP)
        for path in totals:
            tail.item(path)
    elif tail.value(_STEP) == parts[0].value(_STEP):
        cause = f"part {len(parts)} is missing: {tail.name} holds more of {held[0]}"
        raise InputError(found.path_of(len(parts)), cause)


def _compare_with_np(found: Parts, parts: list[Part], path: str, rows: int) -> None:
    """Refuse fewer particles than Np. More get a warning: BORG works Np out from its settings."""
    value = parts[0].value(_NP)
    if value and value.numbers and abs(value.numbers[0] - rows) >= 1:
        cause = f"{path} has {rows} rows in all parts together, but Np is {value.numbers[0]:.15g}"
        if rows < value.numbers[0]:
            raise _lost_tail(found, parts, cause)
        found.warn(parts[0].file.path, cause, "{} may not hold each particle once")


def _refuse_if_half_renamed(found: Parts, parts: list[Part]) -> None:
    """Refuse a set that is caught between two saves.

    Each rank writes NAME_build, waits for all the others, and renames it. Two saves can have
    the same step, so a finished NAME_build of this step beside a newer part is a sign of a mix.
    """
    builds = {}
    for part in parts:
        try:
            builds[part.number] = found.companion(f"{part.file.name}_build")
        except InputError as error:
            if error.is_damage:
                return  # still being written, so no rank has renamed yet
            raise
    renamed = [part.file.mtime_ns for part in parts if builds[part.number] is None]
    for part in parts:
        build = builds[part.number]
        if (
            build
            and build.value(_STEP) == part.value(_STEP)
            and part.file.mtime_ns < min(build.file.mtime_ns, max(renamed, default=0))
        ):
            raise part.fault(
                f"{build.file.name} has yet to replace it, while other parts are newer: "
                "a save is under way or was cut short"
            )


def _require_same_form(parts: list[Part], path: str) -> None:
    holders = [part for part in parts if path in part.items]
    forms = [(part.items[path].shape, part.items[path].type_name) for part in holders]
    odd, usual = odd_one_out(forms)
    if odd is not None:
        raise holders[odd].fault(
            f"{path} has the shape and type {forms[odd]} here but {forms[usual]} in "
            f"{holders[usual].name}"
        )


def _planes_of(part: Part, path: str) -> int:
    return (part.item(path).shape or (0,))[0]


def _check_claims(parts: Sequence[Part], paths: Iterable[str]) -> None:
    """Check these fields' slabs against each part's startN0 and localN0."""
    claims = [(_claim(part, _START), _claim(part, _COUNT)) for part in parts]
    # After SPECIAL_RESUME, every rank writes what rank 0 of the earlier job had.
    if len(set(claims)) == 1 and not claims[0][0]:
        return
    for path in paths:
        before = 0
        for part, (start, count) in zip(parts, claims, strict=True):
            planes = _planes_of(part, path)
            if count not in (None, planes):
                raise part.fault(
                    f"localN0 is {count}, but {path} has {counted(planes, 'plane')} here"
                )
            if planes and start is not None and start != before:
                fault = "they overlap" if start < before else "that leaves a hole"
                have = counted(before, "plane")
                raise part.fault(f"startN0 is {start}, but the parts before have {have}: {fault}")
            before += planes


def _refuse_short_slab(parts: Sequence[Part], path: str, total: int) -> None:
    """Name the part that is too short, in a set with too few planes.

    Once a rank gets less than a full share, later ranks get none, so no further part would help.
    """
    counts = [_planes_of(part, path) for part in parts]
    for part, planes in zip(parts[:-1], counts, strict=False):
        if planes < max(counts):
            raise part.fault(
                f"{path} has {counted(planes, 'plane')} here, where a full slab has {max(counts)}, "
                f"and the parts have only {sum(counts)} of its {total} planes"
            )


def _claim(part: Part, path: str) -> int | None:
    return part.integer(path) if path in part.items else None


ARES = Family(
    "ARES",
    re.compile(rf"(?P<head>.+\.h5)_{NUMBER}"),
    (("/scalars", ""),),
    _plan,
    # As in its own merge script, what lies in a group and is no slab comes from rank 0.
    parse_splits(["*/*:first", f"{_WHOLE_ON_RANK_0}:first", "*@*:first"]),
)
