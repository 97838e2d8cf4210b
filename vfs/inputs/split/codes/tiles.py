"""Ocean and climate models: each rank writes a tile of the horizontal grid, as netCDF-4."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vfs.base.errors import InputError
from vfs.inputs.split.dimensions import fill_value, fit_netcdf_dimensions, resize_bare_dimension
from vfs.inputs.split.entry import FILLER, Cut
from vfs.inputs.split.family import Family
from vfs.inputs.split.parts import Part, Parts, item_in, odd_one_out, require_agreement
from vfs.inputs.split.plan import MergePlan

_NUMBER = r"(?P<number>[0-9]{4,6})"
_NEMO_COUNT, _FMS_COUNT = "DOMAIN_number_total", "NumFilesInSet"
_DECOMPOSITION = "domain_decomposition"
_OF_XIOS_TILE = ("ibegin", "ni", "jbegin", "nj")


class _Span(NamedTuple):
    """A tile's stretch of one dimension. `halo` cells at each end belong to its neighbours."""

    whole: int
    first: int
    length: int
    halo: tuple[int, int] = (0, 0)


Spans = Mapping[str, _Span]  # by the path of the dimension's scale


def _plan_nemo(found: Parts) -> MergePlan:
    """A tile of land has no rank and no number, so the numbers have no gaps."""
    parts = found.first(found[0].integer("/", _NEMO_COUNT))
    require_agreement(parts, "/", _NEMO_COUNT, "DOMAIN_size_global", "DOMAIN_dimensions_ids")
    require_agreement(parts, "/kt")
    dimensions = _nemo_dimensions(parts[0])
    plan = _plan_tiles(found, parts, [_nemo_spans(part, dimensions) for part in parts])
    names = [name for name, _ in parts[0].items["/"].attributes]
    own = [name for name in names if name.startswith("DOMAIN_") or name in _OF_XIOS_TILE]
    plan.edit("/", {**dict.fromkeys([*own, "associate_file"]), "file_name": found.name})
    return plan


def _nemo_dimensions(part: Part) -> dict[str, int]:
    """The split dimensions, each with its place in the DOMAIN attributes."""
    scales = [path for path, item in part.items.items() if item.scales[:1] == ((path,),)]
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


def _nemo_spans(part: Part, dimensions: Mapping[str, int]) -> Spans:
    names = ("size_global", "position_first", "size_local", "halo_size_start", "halo_size_end")
    columns = [part.integers("/", f"DOMAIN_{name}") for name in names]
    if min(map(len, columns)) <= max(dimensions.values()):
        raise part.fault("its DOMAIN attributes don't have a number for each split dimension")
    spans = {}
    for path, place in dimensions.items():
        whole, first, length, low, high = (column[place] for column in columns)
        # At the edge of the grid, a halo is no neighbour's.
        halo = (low if first > 1 else 0, high if first - 1 + length < whole else 0)
        spans[path] = _Span(whole, first - 1, length, halo)
    return spans


def _plan_fms(found: Parts) -> MergePlan:
    """A tile of land has a number but no file, so only the count tells what is missing."""
    numbers = sorted(found.found)
    count = found[numbers[0]].integer("/", _FMS_COUNT)
    if len(numbers) < count:
        absent = next(n for n in range(count) if n not in found.found)
        cause = f"part {absent} or another is missing: there are {len(numbers)} of {count}"
        raise InputError(found.path_of(absent), cause)
    parts = [found[number] for number in numbers[: max(count, 1)]]
    require_agreement(parts, "/", _FMS_COUNT)
    split = [path for path in parts[0].items if parts[0].value(path, _DECOMPOSITION)]
    plan = _plan_tiles(found, parts, [{p: _fms_span(part, p) for p in split} for part in parts])
    for path in split:
        plan.edit(path, {_DECOMPOSITION: None})
    plan.edit("/", {_FMS_COUNT: None, "filename": found.name})
    return plan


def _fms_span(part: Part, path: str) -> _Span:
    if len(numbers := part.integers(path, _DECOMPOSITION)) != 4:
        raise part.fault(f"attribute {_DECOMPOSITION} of {path} is not four positions")
    start, end, first, last = numbers
    return _Span(end - start + 1, first - start, last - first + 1)


def _plan_tiles(found: Parts, parts: list[Part], spans: Sequence[Spans]) -> MergePlan:
    _check_spans(parts, spans)
    plan = MergePlan(found, parts)
    for path, item in plan.datasets():
        if item.is_bare_dimension:
            if path in spans[0]:
                resize_bare_dimension(plan, path, spans[0][path].whole)
        elif any(scale in spans[0] for scales in item.scales for scale in scales):
            _place(plan, path, parts, spans)
        elif item.is_unlimited:
            require_agreement(parts, path)
        else:
            plan.warn_if_split(path, "it has none of the split dimensions")
    fit_netcdf_dimensions(plan)
    return plan


def _check_spans(parts: list[Part], spans: Sequence[Spans]) -> None:
    places: dict[tuple[int, ...], Part] = {}
    for part, own in zip(parts, spans, strict=True):
        for path, span in own.items():
            if span.whole != spans[0][path].whole:
                raise part.fault(
                    f"its grid has another length on {path} than {parts[0].file.name}'s"
                )
            if (
                span.first < 0
                or span.first + span.length > span.whole
                or sum(span.halo) > span.length
            ):
                raise part.fault(f"its tile lies outside the {span.whole} cells of {path}")
        other = places.setdefault(tuple(span.first for span in own.values()), part)
        if other is not part and own:
            raise part.fault(f"its tile lies where that of {other.file.name} does")


def _place(plan: MergePlan, path: str, parts: list[Part], spans: Sequence[Spans]) -> None:
    scales = plan.entries[path].item.scales
    split = [next((scale for scale in each if scale in spans[0]), None) for each in scales]
    corners, cuts, wholes = [], {}, []
    for part, own in zip(parts, spans, strict=True):
        shape = item_in(part, path).shape
        axes = [own[s] if s else _Span(n, 0, n) for s, n in zip(split, shape, strict=False)]
        if part.items[path].scales != scales or shape != tuple(span.length for span in axes):
            raise part.fault(f"{path} has the shape {shape}, which doesn't fit this tile")
        corners.append((part, tuple(span.first + span.halo[0] for span in axes)))
        wholes.append(tuple(span.whole for span in axes))
        if (inner := tuple(span.length - sum(span.halo) for span in axes)) != shape:
            cuts[part.number] = Cut(tuple(span.halo[0] for span in axes), inner, shape)
    odd, usual = odd_one_out(wholes)
    if odd is not None:
        raise parts[odd].fault(
            f"{path} would have the shape {wholes[odd]}, but {wholes[usual]} by "
            f"{parts[usual].file.name}: the parts are of different steps or runs"
        )
    entry, rule = plan.entries[path], "tiles placed by their attributes, without halos"
    fill = fill_value(entry.item, is_default_zero=True)
    plan.place(path, wholes[0], corners, rule, cuts=cuts, later_wins=True, fill=fill)
    if entry.placement and any(
        block.source == FILLER for block in entry.placement.tiling.blocks[:1]
    ):
        entry.rule += f"; where there is no tile, {'the missing value' if fill else '0'}"


NEMO = Family(
    "NEMO",
    re.compile(rf"(?P<head>.+)_{_NUMBER}(?P<tail>\.nc)"),
    (("/", _NEMO_COUNT),),
    _plan_nemo,
    lists_parts=True,
    part_count=("/", _NEMO_COUNT),
)
FMS = Family(
    "FMS",
    re.compile(rf"(?P<head>.+\.nc)\.{_NUMBER}"),
    (("/", _FMS_COUNT),),
    _plan_fms,
    lists_parts=True,
)
