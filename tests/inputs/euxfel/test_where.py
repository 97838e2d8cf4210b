"""--where, against the same conditions worked out in plain Python."""

import os
import random

import h5py
import numpy as np
import pandas as pd
import pytest

from tests.support import pump_probe
from tests.support.mounts import runfs
from tests.support.runs import Key, Source, expected, write_run
from tests.support.sample_run import DETECTOR, T
from tests.support.trees import reading
from vfs.base.errors import InputError, UsageError
from vfs.cli.flags import options_from, split_option_list
from vfs.cli.fstab import fstab_line

TRAINS = list(range(T, T + 8))
XGM = Source(
    "SA1/XGM/MAIN",
    [
        Key("flux.value", "f4", chunks=(8,), compression="gzip"),
        Key("state.value", h5py.string_dtype()),
        Key("count.value", "u1"),
        Key("big.value", ">u8"),
    ],
)
GAUGE = Source("LAB/GAUGE/A:out", [Key("data.level", "i2", (1,))], counts={T + 1: 0, T + 6: 0})
FLUX = [0.1, 2, 3, np.nan, 5, 6, 7, 8]
STATE = ["ON", "OFF", "ON", "ON", "été", "OFF", "ON", "a#`b"]
COUNT = [0, 200, 3, 100, 255, 1, 0, 7]
LEVEL = {0: -3, 2: 4, 3: 0, 4: -1, 5: 9, 7: 2}
ALIASES = [
    *(f"{name}={XGM.name}/{name}" for name in ("flux", "state", "count", "big")),
    f"gas-level={GAUGE.name}/data.level",
    f"gauge={GAUGE.name}",
    "limit=5",
]
IMAGE = f"{DETECTOR.name}/image.data"


def write(directory, flux=FLUX):
    (path,) = write_run(directory, [XGM, GAUGE], TRAINS)
    with h5py.File(path, "r+") as file:
        big = np.arange(8, dtype="u8") + 2**63
        for name, values in {"flux": flux, "state": STATE, "count": COUNT, "big": big}.items():
            file[f"CONTROL/{XGM.name}/{name}/value"][:] = values
        file[f"INSTRUMENT/{GAUGE.name}/data/level"][:, 0] = list(LEVEL.values())
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    write(directory := tmp_path_factory.mktemp("where"))
    write_run(directory, [DETECTOR], TRAINS, aggregator="AGIPD00", trains_per_file=3)
    return directory


def kept(run, where, **options):
    with reading(run, alias=ALIASES, where=where, **options) as tree:
        return [train - T for train in tree.trains(IMAGE)]


@pytest.mark.parametrize(
    ("where", "trains"),
    [
        ('flux > 2 and state == "ON"', [2, 6]),
        (["flux > 2", "state != 'ON'"], [4, 5, 7]),
        ("2 <= FLUX < 6", [1, 2, 4]),
        ("flux == 0.1", [0]),
        ("not flux > 5", [0, 1, 2, 4]),
        ("flux != 2 or count == 100", [0, 2, 4, 5, 6, 7]),
        ("count + count > 300", [1, 4]),
        ("-count < -150", [1, 4]),
        ("count", [1, 2, 3, 4, 5, 7]),
        ("count / count > 0", [1, 2, 3, 4, 5, 7]),
        (f"big == {2**63 + 1} or big - 2**63 == 3", [1, 3]),
        ("abs(gas_level) >= 3", [0, 2, 5]),
        ("`gas-level` > 3 or flux > 6", [2, 5, 7]),
        ("not has(gas_level) or gas_level > 3", [1, 2, 5, 6]),
        ("not has(gauge)", [1, 6]),
        (f"has(`{GAUGE.name}`) and\n `{XGM.name}/flux` > 5", [5, 7]),
        ('state == "été" or state == "a#`b"', [4, 7]),
        ("flux > limit", [5, 6, 7]),
        ("count > `count@mean`", [1, 3, 4]),
        ("count == `count@by=state@max`", [1, 3, 4, 7]),
        ("`count@by=trainId@max` > 150", [1, 4]),
        ("trainId % 2 == 1", [1, 3, 5, 7]),
        ("flux < 9**9**9**9", [0, 1, 2, 4, 5, 6, 7]),
    ],
)
def test_conditions(run, where, trains):
    assert kept(run, where) == trains


def test_a_statistic_of_each_train_may_lack_trains_without_a_warning(run):
    with reading(run, alias=ALIASES, where="`gas_level@by=trainId@max` > 3") as tree:
        assert tree.trains(IMAGE) == [T + 2, T + 5]
        assert tree.problems() == []


def test_random_conditions_agree_with_python(run):
    rng = random.Random(15)

    def number(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice(["count", "gas_level", "flux", str(rng.randint(-5, 9))])
        operation = rng.choice(
            ["({} + {})", "({} - {})", "{} * {}", "abs({} - {})", "-{} % 7 + {}"]
        )
        return operation.format(number(depth - 1), number(depth - 1))

    def truth(depth):
        if not depth or rng.random() < 0.3:
            return f"{number(2)} {rng.choice(['<', '<=', '==', '!=', '>', '>='])} {number(1)}"
        operation = rng.choice(["({} and {})", "({} or {})", "not ({} or {})"])
        return operation.format(truth(depth - 1), truth(depth - 1))

    for _ in range(25):
        # The first train is always kept, since a choice of none is an error.
        where = f"trainId == {T} or {truth(2)}"
        lacking = {3} if "flux" in where else set()
        lacking |= {1, 6} if "gas_level" in where else set()
        rows = {
            at: {
                "trainId": T + at,
                "count": COUNT[at],
                "flux": FLUX[at],
                "gas_level": LEVEL.get(at),
            }
            for at in range(8)
            if at not in lacking
        }
        assert kept(run, where) == [at for at, row in rows.items() if eval(where, row)], where


@pytest.mark.parametrize(
    ("where", "said"),
    [
        (
            "flux > 1 and stat == 'ON'",
            "at column 14 (stat == 'ON'): there is no alias or data named stat; did you mean state",
        ),
        ("gas-level > 1", "did you mean gas_level"),
        (
            "state == ON",
            'named ON; define it, or in a formula write a `PATH` or "',
        ),
        (f"`{XGM.name}/flx` > 1", "MAIN/flx; did you mean flux.value"),
        ("has(`SA1/XGM/MAN`)", "no data at SA1/XGM/MAN; did you mean MAIN"),
        ("'é' == state && flux", "at column 14 (&& flux): write and"),
        ("flux = 1", "write =="),
        ("flux > 1 # bright", "at column 10"),
        ("flux >", "at the end: invalid syntax"),
        ("(flux > 1", "at column 1"),
        ("`flux > 1", "the quote isn't closed"),
        ("state > 1", "text is compared with a number"),
        ("state + 1", "this is text"),
        ("gauge > 1", "this is a source"),
        (f"`{IMAGE}` > 1", "144 values in a train"),
        ("`flux@totl` > 1", "no such step; did you mean @total"),
        ("`flux@mean` > 1", "one array for the whole run"),
        ("flux@0 > 1", "steps in backquotes"),
        ("flux.value > 1", "in backquotes"),
        ("hass(flux)", "did you mean has"),
        ("has('flux')", "write has(NAME)"),
        ("__import__('os').getpid()", "use comparisons"),
        ("[x for x in flux]", "use comparisons"),
        ("flux > 1e9", "true of none of its trains"),
        ("-" * 3000 + "flux", "nested past the limit"),
        ("(" * 300 + "flux" + ")" * 300, "nested"),
        ("flux > 1 and " * 400 + "1", "limit of 4000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_pointed_at(run, where, said):
    with pytest.raises(UsageError, match=r"^--where") as raised:
        kept(run, where)
    assert said in str(raised.value)


def test_an_alias_whose_source_is_missing_is_not_called_unknown(tmp_path):
    write_run(tmp_path, [DETECTOR], TRAINS)
    with pytest.raises(UsageError, match="--alias flux: there is no data at SA1/XGM"):
        kept(tmp_path, "flux > 1")


def test_names_with_steps(run):
    sums = [expected(DETECTOR, "image.data", train)[0, 2:4].sum() for train in TRAINS]
    bright = [at for at, total in enumerate(sums) if total > np.median(sums)]
    assert kept(run, f"`{IMAGE}@0,2:4@total` > {np.median(sums)}") == bright
    assert kept(run, f"has(`{IMAGE}@2`)") == [at for at in range(8) if (T + at) % 3 == 2]


@pytest.mark.parametrize("pulses", [None, "1:"])
def test_a_value_for_each_frame_keeps_frames(tmp_path, pulses):
    module, whole = pump_probe.MODULE, f"{pump_probe.DETECTOR}/modules"
    with reading(pump_probe.write(tmp_path)) as tree:
        frames, stacked = tree.array(f"{module}/image.data"), tree.array(f"{whole}/image.data")
        labels = pd.read_csv(tree.file(f"{module}/image.csv"))
    is_hit = (frames > 30000).sum((1, 2)) > 11
    is_hit &= (
        (labels["image.cellId"] != 7) & (labels.trainId != 5003) & (labels.entry >= bool(pulses))
    )
    hits = labels[is_hit].reset_index(drop=True)
    options = {
        "alias": [f"frames={module}/image.data", "lit=(frames > 30000)@total"],
        "where": ["lit > 11", "trainId != 5003", "cellId != 7"],
        "pulses": pulses or (),
    }
    with reading(tmp_path, **options) as tree:
        np.testing.assert_array_equal(tree.array(f"{module}/image.data"), frames[is_hit])
        pd.testing.assert_frame_equal(pd.read_csv(tree.file(f"{module}/image.csv")), hits)
        first = tree.array(f"{whole}/image.data/{hits.trainId[0]}")
        np.testing.assert_array_equal(first, stacked[is_hit & (labels.trainId == hits.trainId[0])])
        assert tree.trains(f"{pump_probe.MOTOR}/position") == sorted({*hits.trainId})
        cxi = tree.hdf5(f"{whole}.cxi")["entry_1"]
        np.testing.assert_array_equal(cxi["data_1/data"][:].reshape(-1, 64, 5), stacked[is_hit])
        assert cxi["pulseId"][:].tolist() == hits["image.pulseId"].tolist()
        assert cxi["trainId"][:].tolist() == hits.trainId.tolist()
    for where, said in {"lit > 99": "true of none", "lit > limt": "--where lit > limt: "}.items():
        with pytest.raises(UsageError, match=said), reading(tmp_path, **options | {"where": where}):
            pass


def test_one_pulse_or_a_statistic_of_a_train_keeps_whole_trains(tmp_path):
    images = f"{pump_probe.MODULE}/image.data"
    with reading(pump_probe.write(tmp_path)) as tree:
        table = pd.read_csv(tree.file(f"{images}@:,0,0.csv"))
    pixels = table.groupby("trainId").value
    # Only reading tells how many entries a formula of two sources has.
    alias = [f"delay={pump_probe.MOTOR}/position", f"pixel=(`{images}@:,0,0` + 0 * delay)"]
    for steps, statistic in {"0": "first", "-1": "last", "by=trainId@min": "min"}.items():
        wanted = table[pixels.transform(statistic) > 12000]
        assert 0 < len(wanted) < len(table)
        with reading(tmp_path, alias=alias, where=f"`pixel@{steps}` > 12000") as tree:
            assert tree.array(f"{images}@:,0,0").tolist() == wanted.value.tolist()


def test_every_view_follows_and_other_selections_combine(run):
    options = {"select": "*/DET/*", "trains": f"{T + 1}:{T + 7}", "alias": ALIASES}
    with reading(run, where="flux > 2", **options) as tree:
        trains = [T + 2, T + 4, T + 5, T + 6]
        tree.assert_holds(DETECTOR, "image.data", trains)
        assert not tree.exists(XGM.name)
        assert tree.trains("by-train") == trains
        assert tree.json("run.json")["trains"]["count"] == 4
        assert f"/{T + 2}." in tree.text("README.txt")


def test_a_value_that_cant_be_read_is_an_error_and_no_shorter_choice(tmp_path):
    with h5py.File(path := write(tmp_path)) as file:
        offset = file[f"CONTROL/{XGM.name}/flux/value"].id.get_chunk_info(0).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset + 4)
        file.write(b"spoilt")
    with pytest.raises(InputError, match="flux"):
        kept(tmp_path, "flux > 2")


def test_in_a_proposal_raw_chooses_the_trains_of_proc(tmp_path):
    write(tmp_path / "raw/r0001")
    write_run(tmp_path / "proc/r0001", [DETECTOR], TRAINS, category="CORR", aggregator="AGIPD00")
    with reading(tmp_path, where=f"`{XGM.name}/flux` > 6") as tree:
        tree.assert_holds(DETECTOR, "image.data", [T + 6, T + 7], "r0001/")
        assert tree.problems() == []
        assert tree.names(f"proc/r0001/{IMAGE}") == []
        (warning,) = tree.problems()
        assert "proc/r0001: warning: --where" in warning and "no data at SA1/XGM" in warning


def test_after_o_and_in_fstab():
    where = 'state == "O,N" or `A/B/c@:,0` > 1'
    line = fstab_line("/in", "/mnt", [("where", where)])
    passed_on = line.split(" ")[3].encode().decode("unicode_escape")  # as mount(8) reads it
    assert options_from(split_option_list(passed_on)).where == (where,)
    typed = split_option_list('where=state=="ON",ro,where="`a@0,1`>2"')
    assert options_from(typed).where == ('state=="ON"', "`a@0,1`>2")


def test_python_and_dask(run):
    import vfs.dask

    options = {"alias": ALIASES, "where": "count > 99"}
    with vfs.open(run, **options) as tree:
        assert tree.array(f"{XGM.name}/count").tolist() == [200, 100, 255]
    lazy = vfs.dask.array(run, f"{XGM.name}/count", **options)
    assert lazy.compute(scheduler="synchronous").tolist() == [200, 100, 255]


def test_a_refresh_works_it_out_again(mount, tmp_path):
    write(tmp_path / "run")
    write_run(tmp_path / "run", [DETECTOR], TRAINS, aggregator="AGIPD00")
    top = mount(tmp_path / "run", "--where", f"`{XGM.name}/flux` > 6").path
    table = top / DETECTOR.name / "header.pulses.trains.txt"
    assert table.read_text().split() == [str(T + 6), str(T + 7)]
    new = write(tmp_path / "new", [9, 9, 0, 0, 0, 0, 0, 0])
    new.rename(tmp_path / "run" / new.name)
    assert runfs("refresh", top).returncode == 0
    assert table.read_text().split() == [str(T), str(T + 1)]
    assert os.listdir(top / IMAGE) == [f"{T}.tif", f"{T + 1}.tif"]
