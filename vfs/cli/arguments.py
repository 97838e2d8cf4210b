"""The table of options as command-line flags."""

import argparse
from collections.abc import Sequence
from typing import Any

from vfs.options import OPTIONS, Options, parse_options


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


def split_option_list(text: str) -> list[tuple[str, str | None]]:
    """`a,b=c` as mount(8) passes it."""
    parts = (item.partition("=") for item in text.split(",") if item)
    return [(name, value if equals else None) for name, equals, value in parts]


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
    parser.add_argument(
        "-o",
        action=_Collect,
        dest="settings",
        metavar="NAME=VALUE,...",
        help="the same options as mount(8) spells them: -o max_open_files=64",
    )


def options_of(args: argparse.Namespace) -> Options:
    return parse_options(args.settings)
