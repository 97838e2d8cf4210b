"""A detector's geometry: a CrystFEL file, which extra-geom turns into the places of its tiles."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vfs.base import linux
from vfs.base.errors import BadData
from vfs.storage.input_file import InputFile, Origin

EV_METRES = 1.239841984e-6  # a photon's energy times its wavelength

Vector = Sequence[float]  # x, y and z

_CLASSES = (
    "AGIPD_1MGeometry",
    "AGIPD_500K2GGeometry",
    "LPD_1MGeometry",
    "DSSC_1MGeometry",
    "JUNGFRAUGeometry",
)
_LENGTHS = {"": 1, "m": 1, "mm": 1e-3}
_ENERGIES = {"": 1, "eV": 1, "keV": 1e3}
_WAVELENGTHS = {"m": 1, "A": 1e-10}
_SETTING = re.compile(r"\s*(?:([^\s/=]+)/)?([^\s/=]+)\s*=\s*(.*?)\s*")
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?) *([a-zA-Z]*)")
# What says where the data is, and how it was taken.
_OF_THE_DATA = re.compile(r"data|dim[0-9]|clen|photon_energy(_scale)?|wavelength")
_OF_A_PLACE = re.compile(r"dim[0-9]|m(in|ax)_[fs]s|corner_[xy]|coffset|res")
_LIMITS: dict[str, Callable[[int, int], int]] = {
    "min_fs": max,
    "max_fs": min,
    "min_ss": max,
    "max_ss": min,
}
_OF_A_MASK = re.compile(r"mask([0-7]?)(?:_(data|file|good|bad)(?:bits)?)?")


class Setting(NamedTuple):
    """A line of a geometry file. `owner` is a panel or a bad region, or empty."""

    owner: str
    key: str
    value: str

    def __str__(self) -> str:
        name = f"{self.owner}/{self.key}" if self.owner else self.key
        return f"{name} = {self.value}"


class Tile(NamedTuple):
    """A rigid piece of a module."""

    origin: tuple[int, int, int]  # in the data: the module, counted from 0, the row and the column
    shape: tuple[int, int]
    corner: Vector  # in metres, before the distance is added
    slow: Vector  # from one row to the next
    fast: Vector
    # In an assembled image: its rows and columns, and for these the index of the first pixel in a
    # flat module and the steps to the next row and column.
    place: tuple[slice, slice]
    start: int
    steps: tuple[int, int]


class Geometry(NamedTuple):
    """A detector's geometry, as --geometry, --distance and --photon-energy give it."""

    kind: str  # as extra-geom calls the detector
    shape: tuple[int, int, int]  # modules, rows and columns
    tiles: list[Tile]
    image_shape: tuple[int, int]
    centre: tuple[int, int]  # where the beam meets an assembled image, in rows and columns
    pixel: tuple[float, float]  # the height and width of that image's pixels
    settings: list[Setting]
    file: InputFile = InputFile.unknown("")
    digest: bytes = b""
    distance: float | None = None  # CrystFEL's clen, in metres
    photon_energy: float | None = None  # in eV

    @property
    def path(self) -> str:
        return self.file.path

    def origin_with(self, data: Origin) -> Origin:
        """Return the origin of something that is made of this geometry and of some data."""
        return Origin.of_all([data, Origin.of([self.file])])

    @property
    def lack(self) -> str | None:
        """A message that asks for the distance or the photon energy, or None if both are known."""
        lacks = {
            ("clen", "--distance METRES"): self.distance,
            ("photon_energy", "--photon-energy EV"): self.photon_energy,
        }
        keys = [key for (key, _), value in lacks.items() if value is None]
        flags = [flag for (_, flag), value in lacks.items() if value is None]
        return f"it has no number for {' or '.join(keys)}; give {' '.join(flags)}" if keys else None


def parse_settings(text: str) -> list[Setting]:
    matches = (_SETTING.fullmatch(line.partition(";")[0][:4096]) for line in text.split("\n"))
    return [Setting(match[1] or "", match[2], match[3]) for match in matches if match]


def distance_in(settings: Sequence[Setting]) -> float | None:
    return _quantity(settings, "clen", _LENGTHS)


def photon_energy_in(settings: Sequence[Setting]) -> float | None:
    wavelength = _quantity(settings, "wavelength", _WAVELENGTHS)
    energy = _quantity(settings, "photon_energy", _ENERGIES)
    return energy or (EV_METRES / wavelength if wavelength else None)


def _quantity(settings: Sequence[Setting], key: str, units: dict[str, float]) -> float | None:
    """Return a setting's number, or None if it is absent, names a dataset or has several."""
    values = {each.value for each in settings if each.key == key}
    match = _QUANTITY.fullmatch(values.pop()) if len(values) == 1 else None
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def panels_in(settings: Sequence[Setting]) -> dict[str, dict[str, str]]:
    """Return each panel's settings, with the defaults that stood before its first line."""
    defaults: dict[str, str] = {}
    panels: dict[str, dict[str, str]] = {}
    for owner, key, value in settings:
        if not owner:
            defaults[key] = value
        elif not owner.startswith("bad"):
            panels.setdefault(owner, dict(defaults))[key] = value
    return panels


def _axes_of(panel: dict[str, str]) -> list[str]:
    """Return what a panel's `dimN` say of the axes of one frame: `ss`, `fs` or an index."""
    axes = [panel[key] for key in sorted(panel) if re.fullmatch("dim[0-9]", key)]
    return [axis for axis in axes if axis != "%"] or ["ss", "fs"]


def _modules_of(panels: dict[str, dict[str, str]], rows: int) -> dict[str, int]:
    """Return each panel's module: the index that differs between panels, or else by its rows."""
    for indexes in zip(*map(_axes_of, panels.values()), strict=False):
        if len(set(indexes)) > 1 and all(index.isdecimal() for index in indexes):
            return dict(zip(panels, map(int, indexes), strict=True))
    return {name: int(panel.get("min_ss", 0)) // rows for name, panel in panels.items()}


def restacked(settings: Sequence[Setting], rows: int, axes: Sequence[str]) -> Iterator[Setting]:
    """Rewrite the settings for data of (frames, modules, *axes), where a module has `rows` rows."""
    yield Setting("", "dim0", "%")
    yield from (Setting("", f"dim{number}", axis) for number, axis in enumerate(axes, 2))
    for each in _without_the_data(settings):
        is_row = each.key in ("min_ss", "max_ss")
        yield each._replace(value=str(int(each.value) % rows)) if is_row else each
    for name, module in _modules_of(panels_in(settings), rows).items():
        yield Setting(name, "dim1", str(module))


def with_frames_first(settings: Sequence[Setting]) -> Iterator[Setting]:
    """Rewrite the settings for data whose frames have the shape of `frame_shape_of_maps`."""
    yield Setting("", "dim0", "%")
    yield from _without_the_data(settings)
    for name, panel in panels_in(settings).items():
        yield from (Setting(name, f"dim{n}", axis) for n, axis in enumerate(_axes_of(panel), 1))


def _without_the_data(settings: Sequence[Setting]) -> Iterator[Setting]:
    """Leave out what names the data or a mask in it, and give each bad region its panel."""
    kept_masks = masks_in_files(settings)
    regions: dict[str, dict[str, str]] = {}
    for each in settings:
        if each.owner.startswith("bad"):
            regions.setdefault(each.owner, {})[each.key] = each.value
        elif mask := _OF_A_MASK.fullmatch(each.key):
            if int(mask[1] or 0) in kept_masks:
                yield each
        elif not _OF_THE_DATA.fullmatch(each.key):
            yield each
    panels = panels_in(settings)
    for name, region in regions.items():
        if region.keys().isdisjoint(_LIMITS):  # it is given in x and y
            yield from (Setting(name, key, value) for key, value in region.items())
        else:
            yield from _on_panels(name, region, panels)


def _on_panels(
    name: str, region: dict[str, str], panels: dict[str, dict[str, str]]
) -> Iterator[Setting]:
    """Cut a bad region into one for each panel that it covers.

    Before version 0.10, CrystFEL applied a region with no panel to all that have those pixels.
    """
    named = region.get("panel")
    is_used = False
    for panel_name, panel in panels.items():
        limits = {
            key: tighter(int(float(region.get(key, 0))), int(panel[key]))
            for key, tighter in _LIMITS.items()
        }
        is_covered = all(limits[f"min_{axis}"] <= limits[f"max_{axis}"] for axis in ("fs", "ss"))
        if is_covered and named in (None, panel_name):
            is_used, owner = True, name if named else f"{name}_{panel_name}"
            yield Setting(owner, "panel", panel_name)
            yield from (Setting(owner, key, str(limit)) for key, limit in limits.items())
    if not is_used:
        raise BadData(f"its region {name} covers no pixel of {named or 'any panel'}")


def masks_in_files(settings: Sequence[Setting]) -> set[int]:
    """Return the numbers of the masks that have files of their own."""
    masks = (_OF_A_MASK.fullmatch(each.key) for each in settings)
    return {int(mask[1] or 0) for mask in masks if mask and mask[2] == "file"}


def frame_shape_of_maps(geometry: Geometry) -> tuple[int, ...] | None:
    """Return the shape of the masks and saturation maps that have files of their own, if any do.

    CrystFEL reads those by the same `dimN` and rows as the data, so the data must be given in that
    shape. Raises `BadData` unless it has the modules' pixels in their usual order.
    """
    settings, (modules, rows, columns) = geometry.settings, geometry.shape
    if not (masks_in_files(settings) or any(s.key == "saturation_map_file" for s in settings)):
        return None
    panels = panels_in(settings)
    layouts = [_axes_of(panel) for panel in panels.values()]
    if len({len(axes) for axes in layouts}) == 1 and all(a[-2:] == ["ss", "fs"] for a in layouts):
        indexes = np.array([[int(index) for index in axes[:-2]] for axes in layouts], int)
        outer = tuple((indexes.max(axis=0) + 1).tolist())
        height = 1 + max(int(panel["max_ss"]) for panel in panels.values())
        if (prod(outer), height) in ((modules, rows), (1, modules * rows)):
            return *outer, height, columns
    raise BadData(
        "its mask or saturation map is in a layout that the data can't be given in; "
        "write the geometry and that file for (modules, ss, fs)"
    )


def place_tiles(settings: list[Setting]) -> Geometry:
    """Find the detector that has these panels, and its tiles' places.

    This is a job for a worker, since extra-geom imports h5py.
    """
    import extra_geom

    if shift := next((s for s in settings if s.key.startswith("detector_shift")), None):
        raise BadData(f"only CrystFEL knows {shift.key}; move the panels' corners instead")
    by_name = panels_in(settings)
    for name, panel in by_name.items():
        if lacking := [key for key in ("fs", "ss", *_LIMITS) if not panel.get(key)]:
            raise BadData(f"its panel {name} has no {' and no '.join(lacking)}")
    panels = len(by_name)
    if not panels:
        raise BadData("it has no panels; give a geometry file in CrystFEL's format")
    for name in _CLASSES:
        kind = getattr(extra_geom, name)
        if kind.n_modules and kind.n_modules * kind.n_tiles_per_module != panels:
            continue
        with open(linux.memfd_create("geometry"), "w") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                lines = restacked(settings, kind.expected_data_shape[1], ("ss", "fs"))
                print(*_for_extra_geom(lines), sep="\n", file=file, flush=True)
                loaded = kind.from_crystfel_geom(f"/proc/self/fd/{file.fileno()}")
            except KeyError:
                continue  # a tile of this kind has no panel
            except (ValueError, RuntimeError, TypeError, IndexError, ArithmeticError) as error:
                # Its message may quote all of a panel's settings before it says what is wrong.
                cause = re.sub(r"\{.*\} ", "", str(error))[:200]
                raise BadData(f"extra-geom can't read it ({cause})") from None
        tiles = [tile for module in loaded.modules for tile in module]
        shapes = {(tile.ss_pixels, tile.fs_pixels) for tile in tiles}
        if len(tiles) == panels and shapes == {(kind.frag_ss_pixels, kind.frag_fs_pixels)}:
            if not np.isfinite([tile.corners() for tile in tiles]).all():
                raise BadData("a panel's corner, coffset, fs or ss is missing or no number")
            return _described(loaded, settings)
    raise BadData(
        f"its {panels} panels are not the tiles of an AGIPD, LPD, DSSC or JUNGFRAU; "
        "give a file with a panel for each tile, as extra-geom writes it"
    )


def _for_extra_geom(settings: Iterable[Setting]) -> Iterator[Setting]:
    """Keep only the panels' places, since extra-geom refuses much that CrystFEL now writes."""
    for each in settings:
        if each.key in ("fs", "ss"):  # where `-y` has no x, it would keep that of its default
            signed = each.value if each.value[:1] in "+-" else f"+{each.value}"
            yield each._replace(value=f"+0x+0y{signed}")
        elif _OF_A_PLACE.fullmatch(each.key) and not each.owner.startswith("bad"):
            yield each


def _described(loaded: Any, settings: list[Setting]) -> Geometry:
    _, rows, columns = loaded.expected_data_shape
    shape = len(loaded.modules), rows, columns
    try:
        snapped = loaded._snapped()  # what `position_modules` goes by
    except AssertionError:
        cause = f"its pixels are not {loaded.pixel_size * 1e6:g} µm steps along x and y"
        raise BadData(f"{cause}; check res, fs and ss") from None
    indexes = np.arange(rows * columns).reshape(rows, columns)
    tiles = []
    for module in range(shape[0]):
        pieces = loaded.modules[module], snapped.modules[module], loaded.split_tiles(indexes)
        for exact, on_grid, piece in zip(*pieces, strict=True):
            turned, (y, x) = on_grid.transform(piece), map(int, on_grid.corner_idx)
            start = turned.item(0, 0)
            tiles.append(
                Tile(
                    (module, piece.item(0, 0) // columns, piece.item(0, 0) % columns),
                    piece.shape,
                    corner=exact.corner_pos.tolist(),
                    slow=exact.ss_vec.tolist(),
                    fast=exact.fs_vec.tolist(),
                    place=(slice(y, y + turned.shape[0]), slice(x, x + turned.shape[1])),
                    start=start,
                    steps=(turned.item(1, 0) - start, turned.item(0, 1) - start),
                )
            )
    height, width, row, column = map(int, (*snapped.size_yx, *snapped.centre))
    if height * width > 16 * shape[0] * indexes.size:
        raise BadData(f"its panels lie {height} by {width} pixels apart; check their corners")
    pixel = tuple(loaded._pixel_shape[::-1].tolist())
    kind = loaded.detector_type_name
    return Geometry(kind, shape, tiles, (height, width), (row, column), pixel, settings)
