"""The table of input types: the kinds of data that a directory's files can be."""

from vfs.inputs.euxfel.input import find_run
from vfs.inputs.euxfel.proposal import find_proposal
from vfs.inputs.found import InputType
from vfs.inputs.readers.input import find_lone_files
from vfs.inputs.split.input import find_split_sets

# In the order in which they claim entries and names.
INPUT_TYPES: tuple[InputType, ...] = (find_split_sets, find_run, find_proposal, find_lone_files)
