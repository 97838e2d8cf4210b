"""Limits on what an input file can make runfs allocate or scan. Past one, it is refused."""

MAX_CHUNK_BYTES = 512 * 2**20  # one decoded chunk, or one element
MAX_ARRAY_BYTES = 2**58  # keeps any format's size within a file offset
MAX_TEXT_VALUES = 20_000_000  # variable-length strings in a dataset: all are read for the width
MAX_TRAINS_PER_FILE = 2_000_000
MAX_SOURCES_PER_FILE = 100_000
MAX_OBJECTS_PER_WALK = 200_000  # groups and datasets below one source
MAX_NESTING = 64  # groups within groups
MAX_LINK_HOPS = 8  # virtual datasets of virtual datasets
MAX_ATTRIBUTE_VALUES = 100_000
MAX_PROBLEMS = 10_000  # kept for problems.txt; the rest are only counted
