"""`runfs demo` writes small simulated data to try runfs on."""

import argparse
import os
import shlex
import shutil
from pathlib import Path

from vfs.base.errors import RunfsError, cause_of
from vfs.base.extras import install_command


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="a new or empty directory for the files")
    parser.add_argument(
        "--detector",
        action="store_true",
        help="write a run of a multi-module detector, with its geometry, instead",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    directory: str = args.directory
    path = os.path.abspath(directory)
    mountpoint = shlex.quote(f"{path}-mnt")
    try:
        os.makedirs(directory, exist_ok=True)
        if os.listdir(directory):
            raise RunfsError(f"{directory}: not empty; give a new or empty directory")
        write = _write_detector if args.detector else _write_scan
        advice = write(path, mountpoint)
    except OSError as error:
        cause = "not a directory" if isinstance(error, FileExistsError) else cause_of(error)
        raise RunfsError(
            f"{directory}: can't write the demo ({cause}); give a new or empty directory"
        ) from error
    print(advice)
    return 0


def _write_scan(path: str, mountpoint: str) -> str:
    """Write the runs, the TOML file and the restart file. Return commands for the user to try."""
    # Imported here so that the other commands, and --help, start without h5py.
    from vfs.demo import analysis, restart
    from vfs.demo import run as demo

    try:
        restart.write_restart(Path(path))
        Path(path, analysis.FILE).write_text(analysis.TEXT)
        demo.write_dark_run(Path(path, analysis.DARK_DIRECTORY))
        demo.write_run(path)
    except BaseException:
        shutil.rmtree(Path(path, analysis.DARK_DIRECTORY), ignore_errors=True)
        for written in (Path(path, analysis.FILE), *Path(path).glob(f"{restart.NAME}_*")):
            written.unlink(missing_ok=True)
        raise
    train = demo.TRAIN_IDS[len(demo.TRAIN_IDS) // 2]
    return f"""\
Wrote a simulated run of {len(demo.TRAIN_IDS)} trains, its dark run, and a split restart file. Try:

  mkdir -p {mountpoint}
  runfs {shlex.quote(path)} {mountpoint}
  cat {mountpoint}/README.txt
  cat {mountpoint}/{demo.XGM}/pulseEnergy.photonFlux.value/{train}.txt
  ls -l {mountpoint}/{demo.JUNGFRAU}/data.adc
  ls -l {mountpoint}/{restart.NAME} {mountpoint}/{restart.NAME}.d/scalars
  runfs unmount {mountpoint}
  runfs cat {shlex.quote(f"{path}/{analysis.FILE}")} alias/curve.csv"""


def _write_detector(path: str, mountpoint: str) -> str:
    """Write the detector run, and return the commands for the user to try."""
    from vfs.demo import detector as demo

    demo.write_detector_run(path)
    modules = f"{mountpoint}/{demo.DEVICE}/modules"
    cell = ", ".join(f"{length:g}" for length in demo.CELL)
    return f"""\
Wrote a simulated AGIPD run: crystals with a cell of {cell} Å, and a ring at {demo.RING_SPACING} Å.
Try these commands. The first installs the package that --geometry needs.

  {install_command("geometry")}
  mkdir -p {mountpoint}
  runfs {shlex.quote(path)} {mountpoint} --geometry {shlex.quote(f"{path}/{demo.GEOMETRY_FILE}")}
  cat {modules}.json
  ls -l {modules}.cxi {modules}.geom {modules}.poni
  ls -l {modules}/image.data@masked@assembled.frames
  runfs unmount {mountpoint}"""
