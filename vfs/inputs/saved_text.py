"""Text files as people's editors save them."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decode_saved(data: bytes) -> str:
    """With Unix line ends, and no byte-order mark. Raises ValueError for a binary file."""
    import chardet

    data = data.removesuffix(b"\x1a")  # DOS's end of file
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    if not found["encoding"] or "\0" in (text := data.decode(found["encoding"], "replace")):
        raise ValueError("this is not a text file; save it as plain text")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
