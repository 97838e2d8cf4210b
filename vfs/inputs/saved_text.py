"""Decoding text files as people's editors save them."""

import io

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decode_saved(data: bytes) -> str:
    """Return the text with Unix line ends. Raises ValueError for a binary file."""
    import chardet  # not at every start, since few mounts read a text file

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise ValueError("this is not a text file; save it as plain text")
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"], errors="replace").read()
