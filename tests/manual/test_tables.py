"""Each row of the manual's tables of paths and steps opens, and each row of options parses.

A table is found by its first heading, on any page: "path", "step" or "option". Words in capitals
stand for the samples below; a row with a new such word needs a sample of it.
"""

import contextlib
import itertools
import re
import stat

import pytest
from extra_data.tests.mockdata import write_file
from extra_data.tests.mockdata.auxiliary import LitFrameFinderAux
from extra_data.tests.mockdata.motor import Motor

import vfs
from tests.support.manual import rows_headed
from tests.support.runs import Key, Source, write_run
from vfs.base.options import OPTIONS
from vfs.cli.flags import options_of
from vfs.cli.main import COMMANDS, parser_for, subcommands
from vfs.demo import detector, restart
from vfs.demo import run as demo

OPTION_VALUES = {
    "CONDITION": "trainId > 0",
    "DATASET": "time",
    "FORMULA": "NXPE*NYPE",
    "DIR": "directory",
    "EV": "9300",
    "EXT,…": "npy,txt",
    "FILE": "file",
    "GLOB": "*XGM*",
    "GLOB:N,...": "rho:1,1",
    "GLOB:RULE": "field:0",
    "GLOB:START,...": "rho:j0,i0",
    "HOW": "mtime",
    "METRES": "0.12",
    "N": "8",
    "NAME=PATH": "dark=r0041",
    "NAME=TARGET": "x=A/B/C",
    "NUMBERS": "3-4",
    "PATTERN": "out.h5_{}",
    "PULSES": "0:64:2",
    "SECONDS": "2",
    "SIZE": "1G",
    "SOURCE/KEY": "A/B/C/x",
    "TEXT": "text",
    "TRAINS": "10-20",
    "WHAT,…": "trains,whole",
}


@pytest.fixture(scope="module")
def samples(demo_run, tmp_path_factory):
    """Return pairs of a tree, and what the words in capitals stand for in it."""
    top = tmp_path_factory.mktemp("tables")
    for storage_class in ("raw", "proc"):
        (run := top / "proposal" / storage_class / "r0042").mkdir(parents=True)
        for file in demo_run.glob("*.h5"):
            (run / file.name).hardlink_to(file)
    restart.write_restart(run)
    detector.write_detector_run(top / "detector")
    write_run(top / "repeats", [Source("A/B/C", [Key("x.value")])], [7, 7, 7])
    (top / "reduced").mkdir()
    devices = [Motor("A/B/C"), LitFrameFinderAux("A/REDU/LITFRM")]
    write_file(top / "reduced/RAW-R0001-DA01-S00000.h5", devices, ntrains=3, format_version="1.3")

    with contextlib.ExitStack() as stack:

        def opened(input, **options):
            return stack.enter_context(vfs.open(input, **options))

        tree = opened(run, alias=f"x={demo.MOTOR_X}/actualPosition")
        modules = opened(top / "detector", geometry=top / "detector" / detector.GEOMETRY_FILE)
        of_demo = {"TRAIN": demo.TRAIN_IDS[0], "EXT": "npy", "CONDITION": "trainId>0"}
        of_detector = {"DETECTOR": detector.DEVICE.removesuffix("/CORR"), "KEY": "image.data"}
        yield [
            (tree, of_demo | {"SOURCE": demo.AGIPD, "KEY": "image.data", "GROUP": "image"}),
            (tree, of_demo | {"SOURCE": demo.XGM, "KEY": "pulseEnergy.photonFlux"}),
            (tree, of_demo | {"SOURCE": demo.XGM, "KEY": "classId", "NAME": restart.NAME}),
            (modules, of_detector | {"SOURCE": f"{detector.DEVICE}/modules"}),
            (opened(top / "repeats"), {"SOURCE": "A/B/C", "KEY": "x", "TRAIN": 7, "EXT": "txt"}),
            (opened(top / "reduced"), {"SOURCE": "DA01@A/REDU/LITFRM:daqFilter"}),
            (opened(top / "proposal"), {"MNT": ""}),
        ]


def opens(samples, pattern):
    """Return whether the path can be listed or read in one of the samples."""
    for tree, words in samples:
        path = pattern
        for word, value in words.items():
            path = re.sub(rf"\b{word}\b", str(value), path)
        if not tree.exists(path):
            continue
        if stat.S_ISDIR(tree.stat(path).st_mode):
            return bool(tree.listdir(path))
        with tree.open(path) as file:
            return bool(file.read(100))
    return False


def readings(span, previous):
    """Return what a span can mean: a path, or after another, its other extension or last name."""
    span = span.removesuffix("/…")
    if span.startswith("."):
        return [previous.rpartition(".")[0] + span, span]
    return [span, f"{previous.rpartition('/')[0]}/{span}"]


@pytest.mark.slow
def test_every_path_opens(samples):
    rows, closed = rows_headed("path"), []
    assert len(rows) > 10
    for row in rows:
        previous = ""
        for span in row:
            previous = next((path for path in readings(span, previous) if opens(samples, path)), "")
            if not previous:
                closed.append(span)
    assert closed == []


@pytest.mark.slow
def test_every_step_opens(samples):
    steps = set(itertools.chain(*rows_headed("step")))
    dataset = {"SOURCE": f"{restart.NAME}.d/scalars", "KEY": "s_field"}  # @per takes no key
    samples = [*samples, (samples[0][0], dataset)]
    assert "@mean" in steps
    assert [step for step in steps if not opens(samples, f"SOURCE/KEY{step}.npy")] == []


def documented_options():
    return [span for row in rows_headed("option") for span in row if span.startswith("--")]


def parser_with(flag):
    """Return the first subcommand's parser that has the flag."""
    parsers = [parser_for(command) for command in COMMANDS]
    parsers += [inner for parser in parsers for inner in subcommands(parser).values()]
    for parser in parsers:
        if flag in parser._option_string_actions:
            return parser
    pytest.fail(f"no command has {flag}")


@pytest.mark.parametrize("span", documented_options())
def test_an_option_parses(span):
    flag, _, value = span.partition(" ")
    parser = parser_with(flag)
    values = [OPTION_VALUES.get(value, value.strip("'"))] if value else []
    operands = ["x" for action in parser._get_positional_actions() if action.required]
    args = parser.parse_args([*operands, flag, *values])
    if hasattr(args, "settings"):
        options_of(args)


def test_every_option_is_in_a_table():
    documented = {span.partition(" ")[0] for span in documented_options()}
    assert {option.flag for option in OPTIONS.values()} - documented == set()
