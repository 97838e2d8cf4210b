"""What a run adds to the directory that holds its files."""

from vfs.layouts.euxfel.run import Run
from vfs.tree.files import json_file
from vfs.tree.nodes import Directory, FixedDirectory, GeneratedFile
from vfs.tree.run.about import describe_run, trains_table
from vfs.tree.run.sources import Branch, BranchDirectory
from vfs.tree.view import View


def run_layers(run: Run, view: View) -> tuple[list[Directory], list[Directory]]:
    """The layers of names that come from the data, and those of names of ours."""
    own_files = {
        "run.json": lambda: json_file(run.origin, lambda: describe_run(run)),
        "trains.csv": lambda: GeneratedFile(run.origin, lambda: trains_table(run)),
    }
    return [BranchDirectory(run, view, Branch.of(run))], [FixedDirectory(run.origin, own_files)]
