"""Aliases that compute, --with, and a TOML file as INPUT."""

import os
import random
import shutil

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import analysis
from tests.support.analysis import DETECTOR, FLAT, TOML, TRAINS, assert_curve, write_analysis
from tests.support.runs import Key, Source, expected_whole, write_run
from tests.support.trees import Reader, reading
from tests.support.writers import age
from vfs.base.errors import RunfsError, UsageError
from vfs.cli.copying import find_paths
from vfs.tree.snapshot import LiveTree


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return write_analysis(tmp_path_factory.mktemp("analysis"))


@pytest.fixture
def toml(shared, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(shared.parent, tmp_path / "copy") / shared.name


@pytest.fixture
def tomography(tmp_path):
    (tmp_path / "scans/old").mkdir(parents=True)
    with h5py.File(tmp_path / "scans/tomo.h5", "w") as file:
        file["entry/data"] = np.arange(60, dtype="u2").reshape(5, 3, 4) ** 2
        file["entry/image_key"] = [2, 1, 0, 0, 1]
    return tmp_path / "scans"


def refusal(input, error=UsageError, **options):
    with pytest.raises(error) as caught, reading(input, **options):
        pass
    assert "\\n" not in str(caught.value)
    return str(caught.value)


def test_a_whole_analysis_equals_numpy(shared, see):
    tree = see(shared)
    assert_array_equal(tree.array("alias/pedestal"), analysis.pedestal(), strict=True)
    assert_allclose(tree.array("alias/signal"), analysis.signal(), 1e-6, strict=True)
    assert_allclose(tree.array("alias/signal/1001"), analysis.signal([1001]), 1e-6)
    assert_curve(tree.text("alias/curve.csv"))
    assert tree.text("alias/curve.csv") == tree.text(".as/npy/alias/curve.csv")
    assert tree.text("problems.txt") == ""


@pytest.mark.parametrize("theirs", [[8, 9, 12, 13, 14, 15, 19, 20], [11, 13], [30, 31]])
def test_where_pairs_a_key_of_another_run_by_train(tmp_path, see, theirs):
    ours, source = [10, 11, 12, 14, 16], Source("A/MOTOR/X", [Key("x.value")])
    write_run(tmp_path / "ours", [source], ours)
    write_run(tmp_path / "theirs", [source], theirs)
    odd = expected_whole(source, "x.value", theirs)[1::2]
    where = " or ".join(f"other == {value}" for value in odd)
    options = {"with_": f"b={tmp_path}/theirs", "alias": f"other=with/b/{source.name}/x"}
    tree = see(tmp_path / "ours", where=f"not has(other) or {where}", **options)
    assert tree.trains(f"{source.name}/x.value") == [t for t in ours if t not in theirs[::2]]


def test_all_that_is_listed_opens(shared, see):
    tree = see(shared)
    assert {"alias", "with"} < set(tree.names())
    assert tree.names("with") == ["dark", "flat.npy"]
    listed = ["curve.csv", "flux", "frames", "gain.npy", "pedestal.npy", "roi", "signal", "x"]
    assert tree.names("alias") == listed
    assert tree.link("alias/flux") == "../SA1/XGM/MAIN/flux.value"
    # The dark run has no gas monitor and no motor.
    assert set(listed) - set(tree.names("with/dark/alias")) == {"curve.csv", "flux", "x"}
    assert "alias/signal/1000.tif" in list(tree.walk())
    assert not tree.exists("alias/curve") and not tree.exists("alias/curve.csv.npy")


def test_a_result_rests_on_every_file_behind_it(shared, see):
    tree = see(shared).tree
    for path in ["curve.csv", "signal.npy", "signal/1000.npy", "signal.frames/00000001.tif"]:
        files = {file.path for file in tree.resolve(f"alias/{path}").origin.files}
        assert {os.path.basename(os.path.dirname(path)) for path in files} == {
            "r0041",
            "r0042",
            shared.parent.name,
        }


def test_the_same_key_of_two_runs_is_not_mixed_up(shared, see):
    means = ["a=frames@mean", "b=with/dark/alias/a", "ab=(a - b)", "ba=(b - a)"]
    tree = see(shared, alias=[*means, "c=(`with/dark/alias/a` - a)"])
    light, dark = (
        expected_whole(DETECTOR, "image.data", trains).mean(0)
        for trains in (TRAINS, analysis.DARK_TRAINS)
    )
    for name, wanted in {"ab": light - dark, "ba": dark - light, "c": dark - light}.items():
        assert_allclose(tree.array(f"alias/{name}@total"), wanted.sum(1), atol=0.1)


def test_a_step_in_a_path_may_name_an_alias(shared, see):
    found = see(shared).array(f"{DETECTOR.name}/image.data@where=x==1")
    assert_array_equal(found, expected_whole(DETECTOR, "image.data", TRAINS[::3]))


def test_a_selection_is_for_the_main_run_alone(shared, see):
    tree = see(shared, trains="1000-1007", where="flux > 100")
    assert_curve(tree.text("alias/curve.csv"), TRAINS[1:8])


def test_where_takes_an_alias_that_computes(shared, see):
    totals = analysis.signal()[:, 1:3, 2:5].sum((1, 2))
    limit = float(np.sort(totals)[10:12].mean())
    tree = see(shared, where=f"roi > {limit}")
    assert_allclose(tree.array("alias/signal"), analysis.signal()[totals > limit], 1e-6)


def test_each_run_of_a_proposal_has_the_analysis(shared, see):
    (shared.parent / "all.toml").write_text(TOML.replace('"raw/r0042"', '"."'))
    tree = see(shared.parent / "all.toml")
    assert_curve(tree.text("r0042/alias/curve.csv"))
    assert_curve(tree.text("raw/r0042/alias/curve.csv"))
    assert tree.problems() == []
    assert "curve.csv" not in tree.names("r0041/alias")
    assert "r0041: warning: " in tree.problems()[0] and "alias flux: " in tree.problems()[0]


def test_aliases_of_an_hdf5_file(tomography, see):
    aliases = {
        "entry": "tomo.h5.d/entry",
        "all": "entry/data",
        "dark": "all@where=image_key==2@mean",
        "flat": "alias/entry/data@where=image_key==1@mean",
        "shots": "all@where=image_key==0",
        "floor": "1.5",
        "Normalised.f32.tif": "(shots - dark) / maximum(flat - dark, floor)",
    }
    tree = see(tomography, alias=[f"{name}={target}" for name, target in aliases.items()])
    assert tree.link("alias/all.npy") == "../tomo.h5.d/entry/data.npy"
    assert tree.link("alias/entry") == "../tomo.h5.d/entry"
    assert "Normalised.f32.tif" in tree.names("alias")
    data = np.arange(60.0).reshape(5, 3, 4) ** 2
    wanted = (data[2:4] - data[0]) / (data[[1, 4]].mean(0) - data[0])
    assert_allclose(tifffile.imread(tree.file("alias/Normalised.f32.tif")), wanted, 1e-6)
    said = refusal(tomography, alias="a=tomo.h5.d/entry/dta")
    assert said == "--alias a: there is no data at tomo.h5.d/entry/dta; did you mean data?"
    assert "did you mean tomo.h5.d/entry/data?" in refusal(
        tomography, alias="a=tom.h5.d/entry/data"
    )


@pytest.mark.parametrize("array", [FLAT.T, FLAT.astype(">f8"), FLAT > 1.5, np.array(3), FLAT[:0]])
def test_a_npy_file_is_what_numpy_saved(tomography, see, array):
    np.save(tomography.parent / "a.npy", array)
    tree = see(tomography, with_=f"a={tomography.parent}/a.npy")
    assert_array_equal(tree.array("with/a"), array)
    if array.size > 1:
        assert_array_equal(tree.array("with/a@1:3,::2"), array[1:3, ::2])


def test_a_bad_npy_file_is_one_line(toml):
    path = toml.with_name("flat.npy")
    whole = path.read_bytes()
    for data, cause in {
        whole[:-1]: "too short",
        whole[:20]: "not a .npy",
        b"": "not a .npy",
    }.items():
        path.write_bytes(data)
        assert cause in refusal(toml, RunfsError)
    np.save(path, np.array([{}]))
    assert refusal(toml, RunfsError).startswith(f"{toml}: with flat: {path}: it holds object")
    np.save(path, np.ones((5, 5)))
    assert "alias signal: " in refusal(toml)


CHAIN = "".join(f'a{n + 1} = "a{n}@:"\n' for n in range(400)) + 'a0 = "frames"'
FILTERS = "".join(f'{x}{n + 1} = "roi@where=a{n}>b{n}"\n' for n in range(14) for x in "ab")
DOUBLING = "".join(f'a{n + 1} = "(a{n} + b{n})"\nb{n + 1} = "(a{n} - b{n})"\n' for n in range(14))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('a = "(signal - pedestl)"', "named pedestl; did you mean pedestal?"),
        (
            'a = "signl@mean"',
            "alias a: there is no alias or data named signl; did you mean signal?",
        ),
        ('a = "signal@meen"', "alias a: @meen: no such step; did you mean @mean?"),
        ('a = "roi@by=flx@mean"', "did you mean flux?"),
        ('a = "with/drak/alias/frames"', "did you mean dark/alias/frames?"),
        ('a = "with/dark/alias/flux"', "alias flux: in with/dark, there is no data at SA1/XGM"),
        ('g = "SA1/XGM/MAIN"\na = "g/flx"', "no data at g/flx; did you mean flux.value?"),
        ('a = "roi/flux"', "put a formula in parentheses"),
        ('a = "roi * 2"', "put a formula in parentheses"),
        ('a = "(roi * 2"', "alias a: "),
        ('a = "(__import__(roi))"', "no function __import__"),
        ('a = "SA1/XGM/MAIN@mean"', "is a source or a group"),
        ('a = "SA1/XGM/MAIN/flux.csv"', "leave out the ending"),
        ('"a.edf" = "roi"', "alias a.edf: roi is float64 (entries,), which takes no .edf"),
        ('a = "b"\nb = "(c + 1)"\nc = "roi@where=a>1"', "form a circle: a -> b -> c -> a"),
        ('a = "a@mean"', "form a circle: a -> a"),
        ('a = "alias/b"\nb = "alias/a"', "form a circle"),
        ('a = "with/dark/alias/a"', "form a circle"),
        ('a = "(frames - `frames@:,:2`)"', "alias a: "),
        (CHAIN, "past the limit of 16 aliases"),
        (DOUBLING + 'a0 = "roi"\nb0 = "roi"', "names and steps"),
        (FILTERS + 'a0 = "roi"\nb0 = "roi"', "names and steps"),
        ("a = [1]", "alias a: give text in quotes"),
        ('"a=b" = "roi"', "can't hold an ="),
        ('ROI = "x"', "given as both"),
        ("a = roi", "this is not TOML: Invalid value (at line 16"),
        ("[aliass]", "unknown option aliass; did you mean alias"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_mistake_is_one_line_that_names_the_file(shared, more, message):
    path = shared.with_name("bad.toml")
    path.write_text(TOML + more)
    said = refusal(path)
    assert said.startswith(f"{path}: ")
    assert message in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name the data before any [table]"),
        ('[alias]\ninput = "raw"', "name the data before any [table]"),
        ('input = "bad.toml"', "name the data"),
        ('input = "raw"\nmemory = "lots"', "--memory 'lots': give a size"),
        ('input = "raw"\n[memory]', "memory is no table"),
        ('input = "raw"\n[with]\n"a/b" = "raw"', "give a plain name"),
        ('input = "raw"\nwith = "a=bad.toml"', "not a TOML file"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 300_000, "past the limit of 256 KiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_toml_file_is_one_line(shared, text, message):
    path = shared.with_name("bad.toml")
    path.write_text(text)
    said = refusal(path)
    assert said.startswith(f"{path}: ") and message in said


def test_a_mutated_file_gives_a_tree_or_one_line(shared):
    path, chance = shared.with_name("mutated.toml"), random.Random(26)
    opened = 0
    for _ in range(30):
        at = chance.randrange(TOML.index("[with]"), len(TOML))
        path.write_text(TOML[:at] + chance.choice(["", *"@()/.,= `x-"]) + TOML[at + 1 :])
        try:
            with reading(path) as tree:
                opened += bool(tree.names("alias"))
        except RunfsError as error:
            assert str(error).startswith(f"{path}: ")
    assert opened > 0


def test_a_file_as_people_write_it(toml, see, monkeypatch):
    (toml.parent / "some.txt").write_text("1000\n1001\n1004\n1005\n")
    options = 'trains = "@some.txt"\nskip-suspect = true\nformat = ["npy", "txt"]\nmemory = "64M"\n'
    text = options + TOML.replace('"curve.csv"', "curve.csv") + "# µJ\nlimit = 2\n"
    path = toml.with_name("Scan.TOML")
    monkeypatch.chdir("/")
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        path.write_text(text, encoding, newline="\r\n")
        tree = see(path)
        assert_curve(tree.text("alias/curve.csv"), [1000, 1001, 1004, 1005])
        assert tree.names("alias/roi")[:2] == ["1000.npy", "1000.txt"]
        assert tree.array("alias/limit") == 2


def test_the_command_line_overrides_the_file(toml, see):
    toml.write_text('trains = "1000"\nformat = "npy"\n' + TOML)
    np.save(toml.with_name("two.npy"), 2 * FLAT)
    flat = f"flat={toml.with_name('two.npy')}"
    tree = see(toml, trains="1001", format="auto", alias="Signal=(frames / gain)", with_=flat)
    assert tree.names("alias/signal") == ["1001.tif"]
    frames = expected_whole(DETECTOR, "image.data", [1001])
    assert_allclose(tree.array("alias/signal"), frames / (2 * FLAT), 1e-6)
    assert refusal(toml, alias="roi=sgnal").startswith("--alias roi: ")


@pytest.fixture
def watched(toml, see):
    age(*toml.parent.rglob("*"))
    return LiveTree(see(toml, watch=1).tree)


def after_a_look(live):
    live.look()
    return Reader(live.current)


def test_results_follow_new_data(toml, watched):
    assert_curve(after_a_look(watched).text("alias/curve.csv"))
    analysis.write_sequence(toml.parent / "raw/r0042", range(1012, 1016), 2)
    age(*toml.parent.glob("raw/r0042/*2.h5"))
    assert_curve(after_a_look(watched).text("alias/curve.csv"), range(1000, 1016))
    np.save(toml.with_name("flat.npy"), 2 * FLAT)
    assert_allclose(2 * after_a_look(watched).array("alias/signal/1000"), analysis.signal([1000]))


def test_a_watched_analysis_waits_for_its_sources(toml, see, tmp_path):
    run = toml.parent / "raw/r0042"
    run.rename(tmp_path / "later")
    analysis.write_sequence(run, [1012], 2, [DETECTOR])
    age(*toml.parent.rglob("*"))
    live = LiveTree(see(toml, watch=1).tree)
    assert "curve.csv" not in after_a_look(live).names("alias")
    assert "alias flux: there is no data at SA1/" in after_a_look(live).text("problems.txt")
    assert "did you mean image.data?" in refusal(
        toml, watch=1, alias=f"a={DETECTOR.name}/image.dta"
    )
    age(*(path.rename(run / path.name) for path in list(tmp_path.glob("later/*"))))
    assert_curve(after_a_look(live).text("alias/curve.csv"))


def test_an_edit_is_taken_in_and_costs_only_what_it_changes(toml, watched):
    before = after_a_look(watched)
    assert_curve(before.text("alias/curve.csv"))
    pedestal = before.read("alias/pedestal.npy")
    toml.write_text(TOML.replace("(roi / flux)", "(roi / flux * 2)"))
    after = after_a_look(watched)
    doubled = np.loadtxt(after.file("alias/curve.csv"), delimiter=",", skiprows=1)[:, 2]
    assert_allclose(doubled, 2 * np.array(analysis.curve())[:, 2], 1e-5)
    old, new = (each.tree.resolve("alias/curve.csv") for each in (before, after))
    assert before.tree.stamp(old) != after.tree.stamp(new)
    for node in (new, after.tree.resolve("alias/roi.nc")):
        assert node.origin.mtime_ns == toml.stat().st_mtime_ns
    shutil.rmtree(toml.parent / "raw/r0041")
    after.tree.context.storage.close_idle_files()
    assert after.read("alias/pedestal.npy") == pedestal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TOML.replace("/ gain", "/ gian"), "did you mean gain"),
        (TOML.replace("SA1/XGM", "SA1/XMG"), "alias flux: there is no data at"),
        (TOML[:-9], "this is not TOML"),
        ("", "name the data"),
        ('memory = "1G"\n' + TOML, "memory can't change in this mount"),
        (TOML.replace("r0041", "r0040"), "with dark: "),
    ],
    ids=["typo", "no source", "cut short", "empty", "fixed option", "no dark"],
)
def test_after_a_faulty_edit_the_last_good_one_follows_the_data(toml, watched, text, cause):
    toml.write_text(text)
    assert_curve(after_a_look(watched).text("alias/curve.csv"))
    analysis.write_sequence(toml.parent / "raw/r0042", range(1012, 1016), 2)
    age(*toml.parent.glob("raw/r0042/*2.h5"))
    assert_curve(after_a_look(watched).text("alias/curve.csv"), range(1000, 1016))
    assert cause in watched.status()["failure"]
    toml.write_text('trains = "1000-1005"\n' + TOML)
    assert_curve(after_a_look(watched).text("alias/curve.csv"), TRAINS[:6])
    assert watched.status()["failure"] is None


def test_no_edit_leaves_other_bytes_under_the_same_stamp(tmp_path, see):
    (tmp_path / "parts").mkdir()
    for rank in range(2):
        with h5py.File(tmp_path / f"parts/out.h5.{rank}", "w") as file:
            file.update(n=[rank + 1], rows=[rank])
    motor = Source("SPB/MOTOR/X", [Key("a.value"), Key("b.value")])
    write_run(tmp_path / "other", [motor], range(1000, 1002))
    text = """
        input = "parts"
        parts = "out.h5.{}"
        split = ["rows:0", "n:sum"]
        with.other = "other"
        alias.x = "with/other/SPB/MOTOR/X/a"
        """
    (toml := tmp_path / "scan.toml").write_text(text)
    age(*tmp_path.rglob("*"))
    live = LiveTree(see(toml, watch=1).tree)
    for old, new, path in [
        ("X/a", "X/b", "alias/x/1000.txt"),
        ("n:sum", "n:first", "out.h5.d/n.npy"),
    ]:
        before = after_a_look(live)
        stamp, content = before.tree.stamp(before.tree.resolve(path)), before.read(path)
        toml.write_text(text := text.replace(old, new))
        after = after_a_look(live)
        assert after.read(path) != content
        assert after.tree.stamp(after.tree.resolve(path)) != stamp, path


def test_a_filtered_keys_directory_rests_on_the_files_of_its_condition(shared, see):
    tree = see(shared)
    directory = tree.tree.resolve(f"{DETECTOR.name}/image.data@where=flux>0")
    assert {*tree.tree.resolve("alias/flux.npy").origin.files} <= {*directory.origin.files}


@pytest.mark.parametrize(
    "line",
    ['pulses = "0"', "min-modules = 2", 'where = "(roi > 5)"', 'trains = "1-3"', "distance = 0.1"],
)
def test_an_option_below_the_aliases_is_refused(toml, line):
    toml.write_text(f"{TOML}{line}\n")
    assert f"{line.split()[0]} is an option, but stands in [alias]" in refusal(toml)


def test_an_alias_may_have_the_name_of_an_option(toml, see):
    toml.write_text(f'{TOML}distance = 0.5\ntime = "x"\nfar = "(2 * distance)"\n')
    assert see(toml).array("alias/far") == 1


def test_constants_for_each_cell_are_looked_up(toml, see):
    gains = np.arange(1, 49, dtype="f4").reshape(2, 4, 6)  # cell 2 has none
    np.save(toml.parent / "flat.npy", gains)
    assert "write `gain@per=cellId`" in refusal(toml)
    toml.write_text(TOML.replace('"with/flat"', '"with/flat@per=cellId"'))
    tree, cells = see(toml), analysis.cells_of(TRAINS)
    wanted = (analysis.signal() * FLAT)[cells < 2] / gains[cells[cells < 2]]
    assert_allclose(tree.array("alias/signal"), wanted, 1e-6)
    assert_allclose(tree.array("alias/roi"), wanted[:, 1:3, 2:5].sum((1, 2)), 1e-6)
    assert "gain has no group for the cellId" in tree.text("problems.txt")
    assert_array_equal(tree.array("alias/gain@1:@where=cellId==1"), gains[1:])
    tree = see(toml, alias="both=(pedestal / gain)")
    assert_allclose(tree.array("alias/both"), analysis.pedestal()[:2] / gains, 1e-6)


def test_a_table_of_chosen_frames_says_which_they_are(tomography, see):
    totals = (np.arange(60).reshape(5, 12) ** 2).sum(1)
    table = see(tomography).text("tomo.h5.d/entry/data@where=image_key==1@total.csv")
    assert table == f"entry,value\n1,{totals[1]}\n4,{totals[4]}\n"
    assert see(tomography).text("tomo.h5.d/entry/data@4:@total.csv") == f"value\n{totals[4]}\n"


def test_near_misses_in_a_plain_file_get_their_remedy(tomography, see):
    assert "write DATASET@where=" in refusal(tomography / "tomo.h5", where="image_key == 0")
    with pytest.raises(RunfsError, match=r"did you mean tomo\.h5\.d/entry/data\.npy"):
        find_paths(see(tomography).tree, "tomo.h5/entry/data.npy")


def test_pulses_leave_the_dark_all_its_cells(shared, see):
    tree = see(shared, pulses="0:2")  # which, after a veto, takes cell 2
    entries = np.concatenate([np.arange(DETECTOR.count(train)) for train in TRAINS])
    assert_allclose(tree.array("alias/signal"), analysis.signal()[entries < 2], 1e-6)


def test_steps_on_another_runs_key_name_that_runs_aliases(shared, see):
    by_cell = [f"cell={DETECTOR.name}/image.cellId", "a=with/dark/alias/frames@by=cell@mean"]
    assert_array_equal(see(shared, alias=by_cell).array("alias/a"), analysis.pedestal())
    said = refusal(shared, alias="a=with/dark/alias/frames@where=x==1")
    assert "there is no data at SPB/MOTOR/X" in said


def test_where_keeps_the_frames_of_the_cells_that_a_dark_chooses(shared, see):
    totals, cells = analysis.pedestal().sum((1, 2)), analysis.cells_of(TRAINS)
    tree = see(shared, where=f"`pedestal@total` > {totals.min() + 1}")
    assert_allclose(tree.array("alias/signal"), analysis.signal()[cells != totals.argmin()], 1e-6)


def test_steps_after_an_alias_into_another_run_name_that_runs_aliases(shared, see):
    given = ["dk=with/dark/alias/frames", f"module=with/dark/{DETECTOR.name}"]
    tree = see(shared, alias=[*given, f"cell={DETECTOR.name}/image.cellId"])
    dark = expected_whole(DETECTOR, "image.data", analysis.DARK_TRAINS)
    wanted = dark[analysis.cells_of(analysis.DARK_TRAINS) == 1]
    for path in [
        "dk@where=cell==1",
        "dk@where=`image.cellId`==1",
        "module/image.data@where=cell==1",
    ]:
        assert_array_equal(tree.array(f"alias/{path}"), wanted, strict=True)
    assert "there is no data at SPB/MOTOR/X" in tree.why_not("alias/dk@where=x==1.npy")


def test_steps_after_an_alias_with_steps_name_its_targets_siblings(tomography, see):
    given = ["a=tomo.h5.d/entry/data@:,1:3", "b=with/t/alias/a@where=image_key==0"]
    tree = see(tomography, with_=f"t={tomography}/tomo.h5", alias=given)
    wanted = (np.arange(60, dtype="u2").reshape(5, 3, 4) ** 2)[2:4, 1:3]
    for path in ["alias/a@where=image_key==0", "with/t/alias/a@where=image_key==0", "alias/b"]:
        assert_array_equal(tree.array(path), wanted, strict=True)


@pytest.mark.parametrize("start", ["", "r0042/"])
def test_steps_on_a_run_further_down_name_its_aliases_or_those_above(shared, see, start):
    frames = f"r0042/{DETECTOR.name}/image.data"
    given = [f"x={start}SPB/MOTOR/X/position", f"a={frames}@where=x==1", f"b={frames}@:"]
    tree = see(shared.parent / "raw", alias=given)
    for path in ["alias/a", "alias/b@where=x==1"]:
        assert_array_equal(tree.array(path), expected_whole(DETECTOR, "image.data", TRAINS[::3]))
