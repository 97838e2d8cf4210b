"""Ocean and climate models: each rank writes a tile of the horizontal grid, as netCDF."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vfs.inputs.split.blocks import Span, piece_of, without_repeats
from vfs.inputs.split.dimensions import is_scale, resize_bare_dimension
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts, odd_one_out, require_agreement
from vfs.inputs.split.plan import Incomplete, MergePlan
from vfs.inputs.split.rules import PROVENANCE

_NUMBER = r"(?P<number>[0-9]{4,6})"
_NEMO_COUNT, _FMS_COUNT = "DOMAIN_number_total", "NumFilesInSet"
_DECOMPOSITION = "domain_decomposition"
_OF_XIOS_TILE = ("ibegin", "ni", "jbegin", "nj")


class _Stretch(NamedTuple):
    """A tile's stretch of one dimension. `halo` cells at each end belong to its neighbours."""

    whole: int
    first: int
    length: int
    halo: tuple[int, int] = (0, 0)


Tile = Mapping[str, _Stretch]  # by the path of the dimension's scale


def _plan_nemo(found: Parts) -> MergePlan:
    """Place NEMO's tiles. One of land has no rank and no number, so the numbers have no gaps."""
    parts = found.first(found[0].integer("/", _NEMO_COUNT))
    require_agreement(parts, "/", _NEMO_COUNT, "DOMAIN_size_global", "DOMAIN_dimensions_ids")
    require_agreement(parts, "/kt")
    dimensions = _nemo_dimensions(parts[0])
    plan = _plan_tiles(found, parts, [_nemo_tile(part, dimensions) for part in parts])
    names = [name for name, _ in parts[0].items["/"].attributes]
    own = [name for name in names if name.startswith("DOMAIN_") or name in _OF_XIOS_TILE]
    plan.edit("/", {**dict.fromkeys([*own, "associate_file"]), "file_name": found.name})
    return plan


def _nemo_dimensions(part: Part) -> dict[str, int]:
    """Return the split dimensions, each with its place in the DOMAIN attributes."""
    scales = [path for path, item in part.items.items() if is_scale(path, item)]
    by_id = {
        part.integer(path, "_Netcdf4Dimid") if part.value(path, "_Netcdf4Dimid") else order: path
        for order, path in enumerate(scales)
    }
    sizes, ids = (part.integers("/", f"DOMAIN_{name}") for name in ("size_local", "dimensions_ids"))
    dimensions: dict[str, int] = {}
    for place, (size, number, letter) in enumerate(zip(sizes, ids, "xy", strict=False)):
        # XIOS states the same numbers whatever the order, and may write several grids.
        named = [path for path in scales if re.fullmatch(rf"/{letter}(_grid_\w+)?", path)]
        if len(sizes) != 2 or not named:
            named = [by_id[number - 1]] if number - 1 in by_id else []
        paths = [path for path in named if part.items[path].shape[0] == size]
        if not paths:
            raise part.fault(
                f"DOMAIN_size_local has {size}, which dimension {number} isn't as long as"
            )
        dimensions |= dict.fromkeys(paths, place)
    return dimensions


def _nemo_tile(part: Part, dimensions: Mapping[str, int]) -> Tile:
    names = ("size_global", "position_first", "size_local", "halo_size_start", "halo_size_end")
    columns = [part.integers("/", f"DOMAIN_{name}") for name in names]
    if min(map(len, columns)) <= max(dimensions.values()):
        raise part.fault("its DOMAIN attributes don't have a number for each split dimension")
    tile = {}
    for path, place in dimensions.items():
        whole, first, length, low, high = (column[place] for column in columns)
        # At the edge of the grid, a halo is no neighbour's.
        halo = (low if first > 1 else 0, high if first - 1 + length < whole else 0)
        tile[path] = _Stretch(whole, first - 1, length, halo)
    return tile


def _plan_fms(found: Parts) -> MergePlan:
    """Place FMS's tiles. One of land has a number but no file, so only the count tells a loss."""
    # Output for a region says 0, since only some ranks write it.
    count = found[min(found.found)].integer("/", _FMS_COUNT) or found.stated_count()
    parts = found.counted(count or len(found.found))
    require_agreement(parts, "/", _FMS_COUNT)
    split = [path for path in parts[0].items if parts[0].value(path, _DECOMPOSITION)]
    tiles = [{path: _fms_stretch(part, path) for path in split} for part in parts]
    plan = _plan_tiles(found, parts, tiles, is_counted=bool(count))
    for path in split:
        plan.edit(path, {_DECOMPOSITION: None})
    plan.edit("/", {_FMS_COUNT: None, "filename": found.name})
    return plan


def _fms_stretch(part: Part, path: str) -> _Stretch:
    if len(numbers := part.integers(path, _DECOMPOSITION)) != 4:
        raise part.fault(f"attribute {_DECOMPOSITION} of {path} is not four positions")
    start, end, first, last = numbers
    return _Stretch(end - start + 1, first - start, last - first + 1)


def _plan_tiles(
    found: Parts, parts: list[Part], tiles: Sequence[Tile], *, is_counted: bool = True
) -> MergePlan:
    """Place every variable. Only if the parts are counted is a hole known to be land."""
    _check_tiles(parts, tiles)
    plan = MergePlan(found, parts)
    for path, item in plan.datasets():
        if item.is_bare_dimension:
            if path in tiles[0]:
                resize_bare_dimension(plan, path, tiles[0][path].whole)
        elif any(scale in tiles[0] for scales in item.scales for scale in scales):
            require_agreement(parts, path, "checksum")  # FMS's, of the whole field
            try:
                _place(plan, path, tiles, allow_holes=is_counted)
            except Incomplete as hole:
                remedy = f"if no tile is lost, give --part-count {len(parts)}"
                raise Incomplete(hole.path, f"{hole.cause}; {remedy}") from None
        elif item.is_unlimited:
            require_agreement(parts, path)
    return plan


def _check_tiles(parts: list[Part], tiles: Sequence[Tile]) -> None:
    places: dict[tuple[int, ...], Part] = {}
    for part, own in zip(parts, tiles, strict=True):
        for path, span in own.items():
            if span.whole != tiles[0][path].whole:
                raise part.fault(f"its grid has another length on {path} than {parts[0].name}'s")
            if (
                span.first < 0
                or span.first + span.length > span.whole
                or sum(span.halo) > span.length
            ):
                raise part.fault(f"its tile lies outside the {span.whole} cells of {path}")
        other = places.setdefault(tuple(span.first for span in own.values()), part)
        if other is not part and own:
            raise part.fault(f"its tile lies where that of {other.name} does")


def _place(plan: MergePlan, path: str, tiles: Sequence[Tile], *, allow_holes: bool) -> None:
    scales, parts = plan.entries[path].item.scales, plan.parts
    split = [next((scale for scale in each if scale in tiles[0]), None) for each in scales]
    pieces, wholes = [], []
    for part, tile in zip(parts, tiles, strict=True):
        shape = part.item(path).shape
        axes = [tile[s] if s else _Stretch(n, 0, n) for s, n in zip(split, shape, strict=False)]
        if part.items[path].scales != scales or shape != tuple(axis.length for axis in axes):
            raise part.fault(f"{path} has the shape {shape}, which doesn't fit this tile")
        pieces.append(piece_of(part, path, [Span(a.first + a.halo[0], a.halo) for a in axes]))
        wholes.append(tuple(axis.whole for axis in axes))
    odd, usual = odd_one_out(wholes)
    if odd is not None:
        raise parts[odd].fault(
            f"{path} would have the shape {wholes[odd]}, but {wholes[usual]} by "
            f"{parts[usual].name}: the parts are of different steps or runs"
        )
    pieces = without_repeats(plan, path, pieces)
    rule = "tiles placed by their attributes, without halos"
    plan.place(path, wholes[0], pieces, rule, later_wins=True, allow_holes=allow_holes)


NEMO = Family(
    "NEMO",
    re.compile(rf"(?P<head>.+)_{_NUMBER}(?P<tail>\.nc)"),
    (("/", _NEMO_COUNT),),
    _plan_nemo,
    PROVENANCE,
    lists_parts=True,
    part_count=("/", _NEMO_COUNT),
)
FMS = Family(
    "FMS",
    re.compile(rf"(?P<head>.+\.nc)\.{_NUMBER}"),
    (("/", _FMS_COUNT),),
    _plan_fms,
    PROVENANCE,
    lists_parts=True,
)
