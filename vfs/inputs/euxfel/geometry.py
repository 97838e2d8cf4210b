"""Reading the file that --geometry names."""

import hashlib
import importlib.util

from vfs.base.errors import InputError, UsageError
from vfs.base.extras import install_command
from vfs.detectors.geometry import (
    Geometry,
    distance_in,
    parse_settings,
    photon_energy_in,
    place_tiles,
)
from vfs.inputs.context import Context
from vfs.inputs.saved_text import decode_saved

MAX_GEOMETRY_BYTES = 2**20


def given_geometry(context: Context) -> Geometry | None:
    """Return the geometry of --geometry, or raise `UsageError`. It is read once for a snapshot."""
    return context.once(_read_geometry)


def _read_geometry(context: Context) -> Geometry | None:
    options = context.options
    if (path := options.geometry) is None:
        return None
    try:
        if importlib.util.find_spec("extra_geom") is None:
            raise ValueError(f"this needs EXtra-geom; run: {install_command('geometry')}")
        file = context.listings.status(path)
        if not file.is_regular or file.size > MAX_GEOMETRY_BYTES:
            raise ValueError("give a text file in CrystFEL's format, of up to 1 MiB")
        settings = parse_settings(decode_saved(context.storage.read_start(file, file.size)))
        geometry = context.storage.run_without_file(path, place_tiles, settings)
    except InputError as error:
        raise UsageError(f"--geometry {path}: {error.cause}") from None
    except ValueError as error:
        raise UsageError(f"--geometry {path}: {error}") from None
    given = options.distance, options.photon_energy
    return geometry._replace(
        file=file,
        digest=hashlib.sha256(ascii((settings, given)).encode()).digest(),
        distance=options.distance or distance_in(settings),
        photon_energy=options.photon_energy or photon_energy_in(settings),
    )
