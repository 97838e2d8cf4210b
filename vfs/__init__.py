"""runfs: HDF5 runs and split restart files as a tree of plain files."""

from vfs.version import VERSION as __version__

__all__ = ["__version__"]
