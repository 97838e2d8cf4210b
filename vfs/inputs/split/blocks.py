"""Placing the blocks of a domain decomposition, which have ghost cells and may share faces."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vfs.hdf5.inventory import Item
from vfs.inputs.split.parts import Part, odd_one_out
from vfs.inputs.split.plan import Box, Incomplete, MergePlan, Overlapping, Piece
from vfs.inputs.split.rules import FIRST, AxisFormulas, action_for

_WIDEST_SEAM = 8  # cells


class Span(NamedTuple):
    """The place of a part's cells on one axis, once its ghost cells are cut from both ends."""

    start: int = 0
    ghosts: tuple[int, int] = (0, 0)


def piece_of(part: Part, path: str, spans: Sequence[Span]) -> Piece:
    shape = part.item(path).shape
    inner = tuple(length - sum(span.ghosts) for length, span in zip(shape, spans, strict=True))
    if min(inner) < 0:
        raise part.fault(f"{path} has the shape {shape}, which is less than its ghost cells")
    take = Box(tuple(span.ghosts[0] for span in spans), inner)
    return Piece(part, take, tuple(span.start for span in spans))


def without_repeats(plan: MergePlan, path: str, pieces: Sequence[Piece]) -> list[Piece]:
    """Return one piece for each place. All the tiles of a column have its x coordinates, say."""
    places: dict[object, list[Piece]] = {}
    for piece in pieces:
        places.setdefault((piece.put, piece.take.shape), []).append(piece)
    if action_for(path, plan.entries[path].item, plan.found.rules.splits) != FIRST:
        for alike in places.values():
            parts = [piece.part for piece in alike]
            differs = all(alike[0].take.shape) and plan.found.differ(path, parts)
            if differs is not False:
                how = "has other values" if differs else "is too large to compare"
                raise parts[-1].fault(
                    f"{path}: several parts have its block at {alike[0].put}, and it {how} in "
                    f"them; if that of {parts[0].name} will do, give --split {path[1:]}:first"
                )
    return [alike[0] for alike in places.values()]


def place_by_options(plan: MergePlan, *, allow_holes: bool) -> dict[str, list[AxisFormulas]]:
    """Carry out --place and --ghosts. Return the options that fit each dataset that they name.

    What they say of a dataset's axis holds for all that lies on the same dimension.
    """
    rules, named = plan.found.rules, {}
    spans: dict[str, dict[int, list[Span]]] = {}  # of each dataset, by the part's number
    dimensions: dict[str, dict[int, Span]] = {}
    for path, item in plan.datasets():
        place = next((each for each in rules.places if each.fits(path, item)), None)
        ghosts = next((each for each in rules.ghosts if each.fits(path, item)), None)
        if place is None:
            continue
        named[path] = [place, ghosts] if ghosts else [place]
        spans[path] = {p.number: _spans(plan, p, path, place, ghosts) for p in plan.holders(path)}
        for axis, scales in enumerate(item.scales):
            on_axis = {number: own[axis] for number, own in spans[path].items()}
            if any(span != Span() for span in on_axis.values()):
                for scale in scales:
                    if _is_local(plan, scale, path, axis):
                        dimensions[scale] = on_axis | dimensions.get(scale, {})
    for path, item in plan.datasets():
        if path not in spans and any(dimensions.keys() & scales for scales in item.scales):
            spans[path] = _spans_of_dimensions(plan, path, item, dimensions)
    _refuse_twins(plan, spans)
    for path, by_part in spans.items():
        if not plan.entries[path].item.is_bare_dimension:
            pieces = [piece_of(part, path, by_part[part.number]) for part in plan.holders(path)]
            _place(plan, path, pieces, allow_holes)
    return named


def _spans(
    plan: MergePlan, part: Part, path: str, place: AxisFormulas, ghosts: AxisFormulas | None
) -> list[Span]:
    if len(part.items[path].shape) != len(place.formulas):
        raise part.fault(
            f"{path} has the shape {part.items[path].shape}, which {place} doesn't fit"
        )
    starts = [plan.found.evaluate(formula, part, path) for formula in place.formulas]
    cuts = [0] * len(starts)
    if ghosts:
        cuts = [plan.found.evaluate(formula, part, path) for formula in ghosts.formulas]
    return [Span(start, (cut, cut)) for start, cut in zip(starts, cuts, strict=True)]


def _is_local(plan: MergePlan, scale: str, path: str, axis: int) -> bool:
    """Return whether each part has only its own stretch of a scale, rather than all of it."""
    parts = [part for part in plan.holders(path) if scale in part.items]
    return all(part.items[scale].shape[:1] == (part.items[path].shape[axis],) for part in parts)


def _spans_of_dimensions(
    plan: MergePlan, path: str, item: Item, dimensions: Mapping[str, Mapping[int, Span]]
) -> dict[int, list[Span]]:
    spans = {}
    for part in plan.holders(path):
        if part.items[path].scales != item.scales:
            raise part.fault(f"{path} lies on other dimensions than in {plan.owner(path).name}")
        own = []
        for scales in item.scales:
            split = next((dimensions[scale] for scale in scales if scale in dimensions), None)
            if split is not None and part.number not in split:
                raise part.fault(f"no --place tells where its {path} lies")
            own.append(Span() if split is None else split[part.number])
        spans[part.number] = own
    return spans


def _refuse_twins(plan: MergePlan, spans: Mapping[str, Mapping[int, list[Span]]]) -> None:
    """Refuse two parts that have all their blocks in the same places, as a part and its copy do."""
    seen: dict[object, Part] = {}
    for part in plan.parts:
        held = [p for p in spans if part.number in spans[p] and all(part.items[p].shape)]
        places = tuple((path, *spans[path][part.number]) for path in held)
        other = seen.setdefault(places, part)
        if places and other is not part:
            raise part.fault(f"--place puts its blocks where those of {other.name} are")


def _place(plan: MergePlan, path: str, pieces: list[Piece], allow_holes: bool) -> None:
    pieces = [piece for piece in pieces if all(piece.take.shape)] or pieces[:1]
    axes = range(len(pieces[0].put))
    for axis in axes:
        if not any(piece.put[axis] for piece in pieces):
            _require_one_length(path, pieces, axis)
        if allow_holes:
            _refuse_seams(path, pieces, axis)
    pieces = without_repeats(plan, path, pieces)
    shape = tuple(max(put[axis] + take.shape[axis] for _, take, put in pieces) for axis in axes)
    try:
        # Neighbours may share a face, so they must not overlap once each has lost its last plane.
        cores = [piece._replace(take=_without_last_planes(piece.take)) for piece in pieces]
        plan.check_cover(path, shape, cores, allow_holes=True)
        rule = "blocks placed by --place"
        plan.place(path, shape, pieces, rule, later_wins=True, allow_holes=allow_holes)
    except Overlapping as error:
        cause = f"{error.cause} by more than a face; --ghosts cuts ghost cells"
        raise Overlapping(error.path, cause) from None
    except Incomplete as error:
        remedy = f"if no part is lost, give --part-count {len(plan.parts)}"
        raise Incomplete(error.path, f"{error.cause}; {remedy}") from None


def _require_one_length(path: str, pieces: Sequence[Piece], axis: int) -> None:
    odd, usual = odd_one_out([piece.take.shape[axis] for piece in pieces])
    if odd is not None:
        raise pieces[odd].part.fault(
            f"{path} has another length on axis {axis} than in {pieces[usual].part.name}: "
            "the parts are of different steps or runs, or --place has its axes in another order"
        )


def _refuse_seams(path: str, pieces: Sequence[Piece], axis: int) -> None:
    """Refuse a gap right across the grid that is too thin to be a row of tiles over land."""
    widest = min(_WIDEST_SEAM, min(piece.take.shape[axis] for piece in pieces) // 2)
    end = 0
    for part, take, put in sorted(pieces, key=lambda piece: piece.put[axis]):
        if 0 < put[axis] - end <= widest:
            cause = "--ghosts cuts too much, or --place is off" if end else "--place counts from 0"
            raise part.fault(
                f"{path}: its block starts at {put[axis]} on axis {axis}, and no block has "
                f"position {end}; {cause}"
            )
        end = max(end, put[axis] + take.shape[axis])


def _without_last_planes(box: Box) -> Box:
    return box._replace(shape=tuple(length - 1 if length > 1 else length for length in box.shape))
