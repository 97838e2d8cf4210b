"""European XFEL runs: sources and keys, joined across sequence files."""
