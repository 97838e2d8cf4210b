"""Aliases, as people write and save them."""

import errno
import json
import os

import pytest
from numpy.testing import assert_array_equal

from tests.support.mocks import open_with_extra_data
from tests.support.runs import Key, Source, expected, write_run
from tests.support.trees import reading
from vfs.base.errors import InputError, InputUnavailable, UsageError
from vfs.storage.storage import Storage

MOTOR = Source("SPB/MOTOR/X", [Key("position.value"), Key("position.timestamp", "u8")], {3: 0})
XGM = Source("SA1/XGM:output", [Key("data.sum", "i4"), Key("data.pulses", "f4", (3,))], {1: 0})
YAML = """\
# Énergie in µJ
Sample_X: [SPB/MOTOR/X, position]
xgm: SA1/XGM:output

SA1/XGM:output:
  sum: data.sum
  pulses: data.pulses
"""
TOML = """\
Sample_X = ["SPB/MOTOR/X", "position"]
xgm = "SA1/XGM:output"
["SA1/XGM:output"]
sum = "data.sum"
pulses = "data.pulses"
"""
JSON = json.dumps(
    {
        "Sample_X": ["SPB/MOTOR/X", "position"],
        "xgm": "SA1/XGM:output",
        "SA1/XGM:output": {"sum": "data.sum", "pulses": "data.pulses"},
    },
    indent="\t",
)
FILES = {"a.yml": YAML, "a.toml": TOML, "a.json": JSON}
NAMES = ["pulses", "sample-x", "sum", "xgm"]
BOMB = "a: &a {" + ",".join(f"k{n}: v" for n in range(200)) + "}\n"
BOMB += "".join(f"s{n}: *a\n" for n in range(200))


@pytest.fixture
def run(tmp_path):
    directory = tmp_path / "SPB/202501/p001234/raw/r0001"
    write_run(directory, [MOTOR, XGM], [1, 2, 3])
    (directory.parents[1] / "usr").mkdir()
    return directory


@pytest.fixture
def proposal_file(run):
    return run.parents[1] / "usr/extra-data-aliases.yml"


@pytest.mark.parametrize("name", FILES)
def test_files_mean_what_they_mean_to_extra_data(run, tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    theirs = open_with_extra_data(run).with_aliases(tmp_path / name).alias
    with reading(run, aliases=tmp_path / name) as tree:
        assert tree.names("alias") == NAMES
        for alias in ("sample-x", "SAMPLE_X", "sum", "pulses"):
            assert_array_equal(tree.npy(f"alias/{alias}.npy"), theirs[alias].ndarray())
        assert tree.link("alias/xgm") == f"../{theirs['xgm'].source}"


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(run, tmp_path, name):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"):
        for ending in ("\r\n", "\r"):
            path = tmp_path / f"{encoding}{len(ending)}{name.upper()}"
            path.write_text(FILES[name].replace(": ", ":\xa0"), encoding, newline=ending)
            with reading(run, aliases=path) as tree:
                assert tree.names("alias") == NAMES


@pytest.mark.parametrize("text", ["", "\ufeff", "# none yet\n", "---\n", "SPB/MOTOR/X:\n# a: b\n"])
def test_a_file_with_no_aliases(run, proposal_file, text):
    proposal_file.write_text(text)
    with reading(run, aliases=proposal_file) as tree:
        assert "alias" not in tree.names()
        assert not tree.exists("alias.csv")
        assert tree.text("problems.txt") == ""


def test_the_table_joins_sources(run, proposal_file):
    proposal_file.write_text(YAML)
    x = [expected(MOTOR, "position.value", train).item() for train in (1, 2)]
    total = [expected(XGM, "data.sum", train).item() for train in (2, 3)]
    with reading(run) as tree:
        header, *rows = (line.split(",") for line in tree.text("alias.csv").splitlines())
    assert header == ["trainId", "sample-x", "sum"]
    nan = float("nan")
    cells = [list(map(float, row)) for row in rows]
    assert_array_equal(cells, [[1, x[0], nan], [2, x[1], total[0]], [3, nan, total[1]]])


def test_the_proposals_file_is_found_by_either_path(run, proposal_file, tmp_path, monkeypatch):
    proposal_file.write_text(YAML)
    (tmp_path / "shortcut").symlink_to(run)
    with reading(tmp_path / "shortcut") as tree:
        assert tree.names("alias") == NAMES

    archived = tmp_path / "tape/raw/SPB/202501/p001234/r0001"
    archived.parent.mkdir(parents=True)
    run.rename(archived)
    run.symlink_to(archived)
    with reading(run) as tree:
        assert tree.names("alias") == NAMES
    monkeypatch.setenv("EXTRA_DATA_DATA_ROOT", str(tmp_path))
    with reading(archived) as tree:
        assert tree.names("alias") == NAMES


def test_each_run_of_a_proposal_has_them(run, proposal_file):
    proposal_file.write_text(YAML)
    with reading(run.parents[1], alias=["m=SPB/MOTOR/X", "elsewhere=NO/SUCH"]) as tree:
        assert tree.names("r0001/alias") == tree.names("raw/r0001/alias") == ["m", *NAMES]


def test_the_command_line_counts_last(run, proposal_file, tmp_path):
    proposal_file.write_text("a: SPB/MOTOR/X\nb: SPB/MOTOR/X\nc: SPB/MOTOR/X\n")
    (tmp_path / "mine").write_text("b: SA1/XGM:output\nc: SA1/XGM:output\n")
    with reading(run, aliases=tmp_path / "mine", alias="C = SA1/XGM:output/data.sum/") as tree:
        links = [tree.link(f"alias/{name}") for name in "abc"]
    assert links == ["../SPB/MOTOR/X", "../SA1/XGM:output", "../SA1/XGM:output/data.sum"]


def test_names_stay_names(run, proposal_file):
    names = ["on", "1", "a/b", "..", "=x", "n" * 300]
    proposal_file.write_text("".join(f"{name}: [SPB/MOTOR/X, position]\n" for name in names))
    with reading(run) as tree:
        listed = tree.names("alias")
        assert len(listed) == len(names)
        assert {"on", "1", "a%2Fb", "%2E%2E"} < set(listed)
        assert all(tree.exists(f"alias/{name}.csv") for name in listed)
        assert ",'=x," in tree.text("alias.csv")


def test_flaws_in_the_proposals_file_are_passed_over(run, proposal_file):
    proposal_file.write_text(YAML + "gone: NO/SUCH\nlost: [SPB/MOTOR/X, nothing]\nodd: [a, b, c]\n")
    with reading(run) as tree:
        assert tree.names("alias") == NAMES
        assert not tree.exists("alias/lost")
        assert tree.text("alias.csv").startswith("trainId,sample-x,sum\n")
        (warning,) = tree.text("problems.txt").splitlines()
        assert f"{proposal_file}: warning: 'odd' is no alias" in warning
    proposal_file.write_text("a: [")
    with reading(run) as tree:
        assert "alias" not in tree.names()
        assert "this is not YAML" in tree.text("problems.txt")


def test_a_file_that_does_not_answer_is_an_error_until_it_does(run, proposal_file, monkeypatch):
    proposal_file.write_text(YAML)
    stat = Storage.stat

    def failing(storage, path):
        if path == str(proposal_file):
            raise InputUnavailable(path, "no answer", errno.ETIMEDOUT)
        return stat(storage, path)

    with reading(run) as tree:
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "stat", failing)
            assert {"alias", "SPB"} <= set(tree.names())
            with pytest.raises(InputError, match="no answer"):
                tree.names("alias")
        assert tree.names("alias") == NAMES


def test_a_selection_narrows_a_files_aliases(run, tmp_path):
    (tmp_path / "a.yml").write_text(YAML)
    with reading(run, aliases=tmp_path / "a.yml", select="*/data.sum") as tree:
        assert tree.names("alias") == ["sum", "xgm"]
    assert "not selected" in refusal(run, alias="m=SPB/MOTOR/X", select="*/data.sum")


def refusal(run, **options):
    with pytest.raises(UsageError) as caught, reading(run, **options):
        pass
    assert "\\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("alias", "message"),
    [
        ("x", "write NAME=TARGET"),
        ("=SPB/MOTOR/X", "write NAME=TARGET"),
        ("x=SPB/MOTOR/Y", "no data at SPB/MOTOR/Y; SPB/MOTOR has X"),
        ("x=SPB/MOTR/X/position.value", "did you mean MOTOR/X/position.value?"),
        ("x=SPB/MOTOR/X/positon", "X/positon; did you mean position.value"),
        (["a_b=SPB/MOTOR/X", "A-B=SA1/XGM:output"], "given as both"),
    ],
)
def test_a_bad_alias_is_one_line(run, alias, message):
    assert message in refusal(run, alias=alias)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yml", "x: SPB/MOTOR/Y", "x: there is no data at SPB/MOTOR/Y"),
        ("a.yml", "SPB/MOTOR/X:\n\tx: position", "indent with spaces"),
        ("a.yml", "x:SPB/MOTOR/X", "it holds no aliases"),
        ("a.yml", "a_b: SPB/MOTOR/X\na-b: SA1/XGM:output", "a-b stands for both"),
        ("a.yml", "x: A/B/C\n" * 30 + "y: \x07", "control characters"),
        ("a.yml", "\x89HDF\0\0", "save it as plain text"),
        ("a.yml", "- " * 2000, "nested too deeply"),
        ("a.yml", "#" * 300_000, "past the limit of 256 KiB"),
        ("a.yml", BOMB, "more aliases than the limit"),
        ("a.json", '{"x": 1}', "'x' is no alias"),
        ("a.json", '{"x": }', "line 1"),
        ("a.toml", "x = SPB", "line 1"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_one_line(run, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    line = refusal(run, aliases=tmp_path / name)
    assert line.startswith(f"--aliases {tmp_path / name}: ")
    assert message in line


def test_a_missing_file_and_a_pipe(run, tmp_path):
    assert "No such file" in refusal(run, aliases=tmp_path / "a.yml")
    os.mkfifo(tmp_path / "a.yml")
    assert "not a regular file" in refusal(run, aliases=tmp_path / "a.yml")


@pytest.mark.parametrize("storage_class", ["red", "open"])
def test_reduced_and_open_runs_have_the_proposals_aliases(run, proposal_file, storage_class):
    proposal_file.write_text("motor: SPB/MOTOR/X\n")
    moved = run.parent.rename(run.parent.with_name(storage_class)) / run.name
    with reading(moved) as tree:
        assert tree.names("alias") == ["motor"]
        facts = tree.json("run.json")
        assert (facts["storage_class"], facts["proposal"]) == (storage_class, 1234)
