"""`runfs ls`, `cat` and `cp` read the tree without mounting it.

They import the tree's modules after starting the h5py workers, so that both load at the same time.
"""

import argparse
import os
import stat
import sys

from vfs.base.errors import RunfsError, one_line
from vfs.cli.opening import add_input, opened_tree

_PATH_HELP = "a path as it would be below the mount point; quote any wildcards"


def define_ls(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("path", metavar="PATH", nargs="?", default="", help=_PATH_HELP)
    parser.add_argument("-l", dest="long", action="store_true", help="also show modes and sizes")
    parser.set_defaults(run=_ls)


def _ls(args: argparse.Namespace) -> int:
    with opened_tree(args) as tree:
        from vfs.cli.copying import find_paths
        from vfs.tree.nodes import Directory, Link, Node, mode_of, size_of

        def show(name: str, node: Node | None) -> None:
            if node is None:
                return
            if args.long:
                target = f" -> {node.target}" if isinstance(node, Link) else ""
                name = f"{stat.filemode(mode_of(node))} {size_of(node):>13} {name}{target}"
            line = one_line(name) if sys.stdout.isatty() else name
            sys.stdout.buffer.write(os.fsencode(line) + b"\n")

        for path, found in find_paths(tree, args.path):
            if isinstance(found, Directory) and path == args.path:
                for name in found.names():
                    show(name, found.lookup(name))
            else:
                show(path, found)
    return 0


def define_cat(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help=_PATH_HELP)
    parser.set_defaults(run=_cat)


def _cat(args: argparse.Namespace) -> int:
    with opened_tree(args) as tree:
        from vfs.cli.copying import find_paths
        from vfs.tree.nodes import File

        # Under PYTHONUNBUFFERED, sys.stdout may write only part of what it is given.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            for pattern in args.paths:
                for path, node in find_paths(tree, pattern):
                    if not isinstance(node, File):
                        raise RunfsError(f"{path}: a directory; list it with runfs ls")
                    output.writelines(node.content().pieces())
    return 0


def define_cp(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help=_PATH_HELP)
    parser.add_argument("destination", metavar="DEST", help="the file or directory to copy to")
    parser.add_argument(
        "-r", "-R", action="store_true", help="ignored; directories are always copied recursively"
    )
    parser.set_defaults(run=_cp)


def _cp(args: argparse.Namespace) -> int:
    with opened_tree(args) as tree:
        from vfs.cli.copying import copy_out

        return 0 if copy_out(tree, args.paths, args.destination) else 1
