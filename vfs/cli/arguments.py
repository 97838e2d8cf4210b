"""The table of options as command-line flags."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any

from vfs.cli.option_list import options_from, split_option_list
from vfs.errors import UsageError
from vfs.options import OPTIONS, Options


class _Collect(argparse.Action):
    """Keeps flags and -o lists in the order given, so that the last setting wins."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        text = values if isinstance(values, str) else None
        new = split_option_list(text or "") if self.const is None else [(self.const, text)]
        namespace.settings = [*namespace.settings, *new]


def add_options(parser: argparse.ArgumentParser, *, mounts: bool) -> None:
    parser.set_defaults(settings=[])
    for option in OPTIONS.values():
        if mounts or not option.mount_only:
            parser.add_argument(
                option.flag,
                action=_Collect,
                dest="settings",
                const=option.name,
                nargs=None if option.metavar else 0,
                metavar=option.metavar,
                help=option.help,
            )
    add_option_list(parser, sloppy=mounts)


def add_option_list(parser: argparse.ArgumentParser, *, sloppy: bool) -> None:
    parser.set_defaults(settings=[])
    parser.add_argument(
        "-o",
        action=_Collect,
        dest="settings",
        metavar="NAME=VALUE,...",
        help="the same options as mount(8) spells them: -o max_open_files=64",
    )
    if sloppy:
        parser.add_argument(
            "-s",
            action=_Collect,
            dest="settings",
            const="sloppy",
            nargs=0,
            help="ignore unknown options after -o",
        )


def options_of(args: argparse.Namespace) -> Options:
    return options_from(args.settings)


def local_input(input: str) -> str:
    """Automount maps and provisioning scripts write a local path as `:/path`."""
    if not input:
        raise UsageError("INPUT is empty; give a directory of HDF5 files, or one file")
    if input.startswith(":/"):
        return input[1:]
    remote = re.match(r"([^/]+):/", input)
    if remote and not os.path.lexists(f"{remote[1]}:"):
        raise UsageError(
            f"{input}: runfs reads only local paths; mount that filesystem first, and give its path"
        )
    return input
