"""Comparisons of paths by their text, for files and for objects within an HDF5 file."""


def is_within(path: str, directory: str) -> bool:
    """Return whether an absolute path is the directory or lies below it."""
    return f"{path}/".startswith(directory.rstrip("/") + "/")
