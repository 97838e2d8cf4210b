"""`runfs install` writes the links that mount(8) needs, the man page and shell completion."""

import argparse
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from vfs.base.errors import RunfsError, cause_of, one_line

# mount(8) looks for helpers only in /sbin, and mount.fuse3 for runfs on the shell's default PATH.
_PREFIX = "/usr/local"
_HELPERS = "/sbin"


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prefix",
        metavar="DIR",
        help=f"install under DIR, such as ~/.local, instead of {_PREFIX} and {_HELPERS}",
    )
    parser.add_argument("--remove", action="store_true", help="remove the installed files")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from vfs.cli.completion import bash_completion, zsh_completion
    from vfs.cli.manual import man_page

    prefix = Path(args.prefix or _PREFIX).expanduser().absolute()
    helpers = prefix / "sbin" if args.prefix else Path(_HELPERS)
    links = {
        prefix / "bin/runfs": _script("runfs"),
        helpers / "mount.runfs": _script("mount.runfs"),
        # Without this link mount(8) would run mount.fuse3, which drops -s and ignores -f.
        helpers / "mount.fuse.runfs": _script("mount.runfs"),
    }
    for path, target in list(links.items()):
        if path.parent.resolve() / path.name == target:
            del links[path]  # pip installed the script itself at this path
    texts = {
        prefix / "share/man/man1/runfs.1": man_page(),
        prefix / "share/man/man8/mount.runfs.8": ".so man1/runfs.1\n",
        prefix / "share/bash-completion/completions/runfs": bash_completion(),
        prefix / "share/zsh/site-functions/_runfs": zsh_completion(),
    }
    for path in links:
        if path.exists() and not path.is_symlink():
            raise RunfsError(f"{path}: this file belongs to another installation; remove it first")
    os.umask(0o022)
    verb = "removed" if args.remove else "wrote"
    for path, content in (links | texts).items():
        try:
            path.unlink(missing_ok=True)
            if not args.remove:
                _write(path, content)
        except OSError as error:
            remedy = "run this as root, or give --prefix ~/.local"
            raise RunfsError(f"{path}: {cause_of(error)}; {remedy}") from None
        print(one_line(f"{verb} {path}"))
    return 0


def _write(path: Path, content: object) -> None:
    """Create a symbolic link if the content is a path, and a text file otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_text(str(content), "utf-8")


def _script(name: str) -> Path:
    """Find the named console script of the installation that is running."""
    places = [
        os.path.dirname(os.path.realpath(sys.argv[0])),
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
    ]
    found = shutil.which(name, path=os.pathsep.join(places))
    if found is None:
        raise RunfsError(f"{name}: not found beside {sys.executable}; install runfs with pip first")
    return Path(found).resolve()
