"""runfs cat"""

import argparse
import sys

from vfs.cli.opening import add_input, opened_tree
from vfs.errors import RunfsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="in the tree; wildcards work")


def run(args: argparse.Namespace) -> int:
    with opened_tree(args) as tree:
        from vfs.cli.paths import find_paths, pieces_of
        from vfs.tree.nodes import File

        # Buffered even under PYTHONUNBUFFERED, where a write may be partial.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            for pattern in args.paths:
                for path, node in find_paths(tree, pattern):
                    if not isinstance(node, File):
                        raise RunfsError(f"{path}: a directory; list it with runfs ls")
                    output.writelines(pieces_of(node.content()))
    return 0
