"""runfs cp"""

import argparse

from vfs.cli.opening import add_input, opened_tree


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="in the tree; wildcards work")
    parser.add_argument("destination", metavar="DEST", help="a file name, or a directory")
    parser.add_argument(
        "-r", "-R", action="store_true", help="accepted for habit: directories are always copied"
    )


def run(args: argparse.Namespace) -> int:
    with opened_tree(args) as tree:
        from vfs.cli.copying import copy_out

        return 0 if copy_out(tree, args.paths, args.destination) else 1
