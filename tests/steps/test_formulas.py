"""Formulas, @where, @by and @hist on a run, against pandas on what EXtra-data reads."""

import io
import pickle
import random
from functools import reduce

import extra_data
import h5py
import numpy as np
import pandas as pd
import pytest

from tests.support import pump_probe
from tests.support.pump_probe import MODULE, MOTOR, OTHER_MODULE, UNUSUAL, XGM, Names
from tests.support.runs import Key, Source, write_run
from tests.support.trees import reading
from vfs.base.errors import InputError
from vfs.formats.registry import choose
from vfs.inputs.euxfel.variables import keys_of
from vfs.steps import elementwise, filters, grouping, matching, reductions, usual_pulses
from vfs.steps.derivation import StepError
from vfs.steps.reductions import reduction_of
from vfs.tree.files import formatted_file

LABELS = ["trainId", "entry"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    top = tmp_path_factory.mktemp("formulas")
    return pump_probe.write(top / "run"), pump_probe.write(top / "dark", seed=1)


@pytest.fixture(params=["whole", "cut small"])
def tree(request, runs, monkeypatch):
    if request.param == "cut small":  # as a large input is
        monkeypatch.setattr(matching, "LABELS_AT_ONCE", 13)
        monkeypatch.setattr(elementwise, "_PIECE", 17)
        monkeypatch.setattr(filters, "_ENTRIES_AT_ONCE", 7)
        monkeypatch.setattr(grouping, "_LABELS_AT_ONCE", 9)
        monkeypatch.setattr(usual_pulses, "_TRAINS_AT_ONCE", 5)
        for name, value in {"PIECE": 45, "_RANGE_INPUT_BYTES": 1}.items():
            monkeypatch.setattr(reductions, name, value)
        monkeypatch.setattr(reductions, "_LEAST_ENTRIES_IN_RANGE", 2)
    with reading(runs[0]) as tree:
        yield tree


@pytest.fixture
def names(tree, runs):
    with reading(runs[1]) as dark:
        names = Names(tree.run, pedestal=Names(dark.run)("frames@by=cellId@mean"))
        names["pixel"], names["other_pixel"] = names("frames@:,1,2"), names("other@:,0,0")
        yield names


def frames_of(directory, source=MODULE):
    with extra_data.RunDirectory(directory, parallelize=False) as run:
        labels = {n: run[source, f"image.{n}"].ndarray()[:, 0] for n in ("pulseId", "cellId")}
        data = run[source, "image.data"]
        table = pd.DataFrame({"trainId": data.train_id_coordinates(), **labels}).astype(int)
        return table.assign(entry=table.groupby("trainId").cumcount(), frame=list(data.ndarray()))


@pytest.fixture(scope="module")
def tables(runs):
    """Each name as a table of its labels and values."""
    frames, other = frames_of(runs[0]), frames_of(runs[0], OTHER_MODULE)
    with extra_data.RunDirectory(runs[0], parallelize=False) as run:
        pulses, motor = run[XGM, "data.intensityTD"], run[MOTOR, "position"]
        index = pd.MultiIndex.from_product([pulses.train_id_coordinates(), range(8)], names=LABELS)
        energy = pd.DataFrame({"energy": pulses.ndarray().ravel().astype(float)}, index)
        delay = pd.DataFrame({"trainId": motor.train_id_coordinates(), "delay": motor.ndarray()})
    dark = frames_of(runs[1]).groupby("cellId").frame.apply(lambda each: np.mean([*each], 0))
    return {
        "frames": frames,
        "pixel": frames.assign(pixel=[float(each[1, 2]) for each in frames.frame]),
        "other_pixel": other.assign(other_pixel=[float(each[0, 0]) for each in other.frame])[
            ["trainId", "pulseId", "cellId", "entry", "other_pixel"]
        ],
        "energy": energy.reset_index().astype({"trainId": int}),
        "delay": delay.astype({"trainId": int}),
        "pedestal": dark.rename("pedestal").reset_index(),
    }


def joined(tables, *names):
    table = reduce(pd.merge, [tables[name] for name in names]).sort_values(
        LABELS[:1], kind="stable"
    )
    if "energy" in names and "pulseId" in table:
        table = table[table.trainId != UNUSUAL]
    return table.reset_index(drop=True)


def table_of(variable):
    text = formatted_file(choose(variable, ".csv")).content().read_bytes()
    return pd.read_csv(io.BytesIO(text))


def assert_entries(variable, table, values, rtol=1e-5):
    """The key has these entries, as a whole and train by train."""
    values = np.array([*values], float)
    for label in {*LABELS} & {*table}:
        assert variable.coords[label].array().read_all().tolist() == table[label].tolist()
    np.testing.assert_allclose(variable.array().read_all().reshape(values.shape), values, rtol)
    for id in (pump_probe.WITHOUT_OTHER_MODULE, UNUSUAL, 5004, 5007, pump_probe.WITHOUT_XGM):
        train, wanted = variable.train(id), values[(table.trainId == id).to_numpy()]
        assert (train.shape[0] if train else 0) == len(wanted)
        if train:
            np.testing.assert_allclose(train.array().read_all().reshape(wanted.shape), wanted, rtol)


def test_a_dark_is_looked_up_by_cell(names, tables):
    names["gain"] = names("(1 + frames % 3)@max")
    gain = 1 + np.max([each % 3 for each in tables["frames"].frame], 0)
    table = joined(tables, "frames", "pedestal").sort_values(LABELS)
    wanted = np.array([*((table.frame - table.pedestal) / ([gain] * len(table)))])
    names["signal"] = names("((frames - pedestal) / gain)")
    assert names["signal"].spec.dtype == "f4"
    assert_entries(names["signal"], table, wanted, 1e-3)
    assert_entries(names("signal@:,1:3,::2@total"), table, wanted[:, 1:3, ::2].sum((1, 2)), 1e-3)
    assert_entries(names("signal@...,-1@:,2"), table, wanted[:, 2, -1], 1e-3)
    assert_entries(names("(signal > 35)@total"), table, (wanted > 35).sum((1, 2)))
    np.testing.assert_allclose(names.values("signal@mean@1,1:"), wanted.mean(0)[1, 1:], 1e-3)


def test_a_train_with_a_veto_is_left_out_only_where_entries_are_paired(names, tables, tree):
    table = joined(tables, "pixel", "other_pixel")
    assert_entries(names("(pixel - other_pixel)"), table, table.pixel - table.other_pixel)
    assert UNUSUAL in table.trainId.values and tree.problems() == []
    table = joined(tables, "pixel", "energy")
    assert_entries(names("(pixel / energy)"), table, table.pixel / table.energy)
    assert_entries(names("(1 / energy * pixel)"), table, table.pixel / table.energy)
    (problem,) = tree.problems()
    assert f"trains {UNUSUAL}: the pulse IDs are not the run's usual ones in 1 train;" in problem


@pytest.mark.parametrize("name", ["frames", "modules"])
def test_a_veto_shows_even_if_its_train_is_mounted_alone(runs, name):
    for trains, entries in {UNUSUAL: 0, UNUSUAL + 1: pump_probe.PULSES}.items():
        with reading(runs[0], trains=str(trains)) as tree:
            assert Names(tree.run)(f"({name} / energy)").shape[0] == entries


@pytest.mark.parametrize(
    ("pulses", "usual"),
    [
        ([[0, 1, 2, 3], [1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]], [0, 4]),  # mostly vetoes
        ([[0, 1], [0, 1], [0, 1, 2, 3], [0], [0, 1]], [0, 1, 2, 3, 4]),  # trains of any length
        ([[0, 2, 4], [0, 2, 4], [0, 1, 2, 4], [0, 2, 4], [0, 2, 4]], [0, 1, 3, 4]),  # one more
        ([[5], [0, 3], [1, 5], [2, 4], [5]], []),  # only hits were kept
    ],
)
def test_which_pulses_are_usual(tmp_path, pulses, usual):
    counts = {train: len(each) for train, each in enumerate(pulses, 1)}
    (path,) = write_run(tmp_path, [Source(MODULE, [Key("image.pulseId", "u8")], counts)], counts)
    with h5py.File(path, "r+") as file:
        file[f"INSTRUMENT/{MODULE}/image/pulseId"][:] = np.concatenate(pulses)
    with reading(tmp_path) as tree:
        unusual = usual_pulses.unusual_trains(keys_of(tree.run, MODULE).load("image.pulseId"))
    assert [train - 1 for train in counts if train not in unusual] == usual


def test_selections_keep_their_pulses(names, tables):
    table = joined(tables, "pixel", "energy")
    for selection, entries in {"3": [3], "1::2": [1, 3, 5], "where=pulseId==8": [2]}.items():
        names["some"], part = names(f"pixel@{selection}"), table[table.entry.isin(entries)]
        assert_entries(names("(some / energy)"), part, part.pixel / part.energy)
    part = table[table.entry == 4]
    assert_entries(names("(pixel / `pulses@:,4@flat`)"), part, part.pixel / part.energy)


def test_one_train_is_paired_like_a_key(names, tables):
    names["train"] = names["pixel"].train(5007)
    part = joined(tables, "pixel", "energy").query("trainId == 5007 and energy > 4")
    assert_entries(names("energy@where=value>4 and train>=0"), part, part.energy)
    assert names.values("train@where=energy>4").tolist() == part.pixel.tolist()


@pytest.mark.parametrize("limit", ["mean", "by=entry@mean", "0"])
def test_a_train_of_a_filtered_key_has_what_the_whole_key_has(names, tables, limit):
    table = tables["pixel"]
    is_kept = {
        "mean": table.pixel >= table.pixel.mean(),
        "by=entry@mean": table.pixel >= table.groupby("entry").pixel.transform("mean"),
        "0": table.entry == 0,
    }[limit]
    assert_entries(
        names(f"pixel@where=value>=`value@{limit}`"), table[is_kept], table.pixel[is_kept]
    )


def test_computing_before_flat_renumbers_nothing(names, tables):
    names["late"], names["fifth"] = names("pulses@:,2:5"), names("pulses@:,4")
    table = joined(tables, "pixel", "energy")
    for target, entries in {
        "(late * 1)@flat": [2, 3, 4],
        "(fifth * 1)@flat": [4],
        "pulses@:,1::2,None@max2@flat": [1, 3, 5],
        "pulses@:,3:4,None@max2@flat": [3],
    }.items():
        names["some"], part = names(target), table[table.entry.isin(entries)]
        assert_entries(names("(pixel / some)"), part, part.pixel / part.energy)
    found = names("frames@:,1:3,2:,None@max3@flat").train(5000).coords["entry"].array().read_all()
    assert found.tolist() == np.arange(120).reshape(6, 4, 5)[:, 1:3, 2:].ravel().tolist()


def test_flat_changes_nothing_of_one_number_an_entry(names, tables):
    names["sums"], names["strongest"] = names("frames@total@1:@flat"), names("pulses@max1@flat")
    table = joined(tables, "frames", "energy").query("entry >= 1")  # so with no veto
    assert_entries(names("(sums / energy)"), table, table.frame.map(np.sum) / table.energy)
    table = tables["energy"]
    wanted = table.energy / table.groupby("trainId").energy.transform("max")
    assert_entries(names("(energy / strongest)"), table, wanted)


def test_a_train_that_a_module_lacks_reports_no_veto(names, tree):
    assert names("pixel@where=not has(other)").train(pump_probe.WITHOUT_OTHER_MODULE).shape == (6,)
    assert tree.problems() == []


def test_a_filter_of_nothing_has_no_stretch_in_any_file(names):
    assert names("energy@where=value<0@where=value>0").boundaries.starts == [0]


def test_stored_is_refused_only_after_the_values_were_masked(names):
    kept = names.values("modules@where=`value@masked@total`>0@stored")
    np.testing.assert_array_equal(kept, names.values("modules"), strict=True)
    with pytest.raises(StepError, match="put @stored first"):
        names("modules@masked@:,0@stored")


def test_an_absent_module_stays_missing(names, tables):
    found = names.values("(modules - 70000 > -80000)")
    lacks = (tables["frames"].trainId == pump_probe.WITHOUT_OTHER_MODULE).to_numpy()
    assert (found[:, :4] == 1).all() and (found[~lacks, 4:8] == 1).all()
    assert np.isnan(found[lacks, 4:8]).all() and np.isnan(found[:, 8:]).all()
    train = names("(modules - 70000 > -80000)").train(pump_probe.WITHOUT_OTHER_MODULE)
    np.testing.assert_array_equal(train.array().read_all(), found[lacks])


def random_formula(rng, depth):
    """Return a formula, which Python can also work out with the functions in `NUMPY`."""
    if not depth or rng.random() < 0.2:
        return rng.choice(["pixel", "other_pixel", "energy", "delay", str(rng.randint(1, 9))])
    shape = rng.choice(
        [
            *("({} + {})", "({} - {})", "({} * {})", "({} / (1 + abs({})))", "-{}"),
            *("sqrt(abs({}))", "minimum({}, {})", "maximum({}, {})", "clip({}, 2, 3000)"),
            "log(1 + abs({}))",
        ]
    )
    return shape.format(*(random_formula(rng, depth - 1) for _ in range(shape.count("{}"))))


NUMPY = {name: getattr(np, name) for name in ("sqrt", "minimum", "maximum", "clip", "log")}


def test_random_formulas(names, tables):
    rng = random.Random(elementwise._PIECE)  # other formulas when cut small
    names["energy"] = names("(energy + 0 * delay)")  # in float64, as pandas has it
    for _ in range(6):
        text = f"{random_formula(rng, 3)} + 0 * {rng.choice(['pixel', 'energy'])}"
        used = [
            n
            for n in ("pixel", "other_pixel", "energy", "delay")
            if n in text.replace("other_pixel", "OTHER" if n == "pixel" else "other_pixel")
        ]
        table = joined(tables, *used)
        table["value"] = eval(text, NUMPY | {name: table[name] for name in used})
        names["x"] = names(f"({text})")
        assert_entries(names["x"], table, table.value, 1e-9)
        limit = float(table.value.median()) * (1 + 1e-6) + 1e-6
        part = table[(table.value < limit) & (table.entry != 1)]
        assert_entries(names(f"x@where=value<{limit!r} and entry!=1"), part, part.value, 1e-9)
        statistic = rng.choice(["mean", "sum", "min", "max", "count"])
        wanted = table.groupby("entry").value.agg(statistic)
        np.testing.assert_allclose(names.values(f"x@by=entry@{statistic}"), wanted, 1e-9, 1e-9)


def test_the_curve(names, tables):
    table = joined(tables, "pixel", "energy", "delay").query("entry % 2 == 1")
    ratios = (table.pixel / table.energy).groupby(table.delay.round(1) + 0)
    wanted = ratios.agg(count="count", value="mean", sem="sem").reset_index()
    found = table_of(names("(pixel / energy)@where=entry%2==1@by=delay,0.1@mean"))
    pd.testing.assert_frame_equal(found, wanted)
    assert found.delay.tolist() == [0, 0.1, 0.2, 0.3]
    assert [*table_of(names("pixel@by=delay,0.1@max"))] == ["delay", "count", "value"]
    assert table_of(names("delay@by=state@count")).value.tolist() == [4, 8]
    assert table_of(names("pixel@by=entry,2@count")).entry.tolist() == [0, 2, 4, 6]


def test_curves_are_paired_by_their_groups(names, tables):
    names["on"] = names("pixel@where=entry%2==0 and delay>0.05@by=delay,0.1@mean")
    names["off"] = names("pixel@where=entry%2==1 and delay<0.25@by=delay,0.1@mean")
    table = joined(tables, "pixel", "delay")
    means = table.groupby([table.entry % 2, table.delay.round(1)]).pixel.mean()
    found = table_of(names("(on - off)"))
    assert [*found] == ["delay", "value"] and found.delay.tolist() == [0.1, 0.2]
    np.testing.assert_allclose(found.value, (means[0] - means[1])[[0.1, 0.2]], 1e-3)
    assert table_of(names("on@where=delay>0.15")).delay.tolist() == [0.2, 0.3]


def test_entries_with_no_group_are_left_out_and_reported(names, tables, tree):
    names["few"] = names("pedestal@where=cellId>7")
    table = joined(tables, "frames", "pedestal").query("cellId > 7").sort_values(LABELS)
    assert_entries(names("(frames - few)"), table, table.frame - table.pedestal, 1e-3)
    assert "few has no group for the cellId of some entries" in tree.problems()[0]


def test_shift_has_and_text(names, tables):
    table = tables["pixel"]
    later = table.groupby("trainId").pixel
    assert_entries(names("(pixel - shift(pixel, 1))"), table, table.pixel - later.shift(-1))
    assert_entries(names("(shift(2 * pixel, -2))"), table, 2 * later.shift(2))
    part = table[table.trainId.isin([UNUSUAL, pump_probe.WITHOUT_XGM])]
    assert_entries(names("pixel@where=not has(energy)"), part, part.pixel)
    part = table[table.trainId % 3 == 5001 % 3]
    assert_entries(names('pixel@where=state=="MOVING"'), part, part.pixel)
    part = table[[each.sum() > 20 * 2**15 for each in table.frame]]
    assert_entries(names(f"frames@where=`value@total`>{20 * 2**15}"), part, part.frame)
    assert [*table_of(names("pixel@where=entry==3"))] == [*LABELS, "value"]


def test_integers_do_not_wrap_around(names, tables):
    frames = np.array([*tables["frames"].frame], float)
    np.testing.assert_array_equal(names.values("(frames - 65535)"), frames - 65535)
    np.testing.assert_array_equal(
        names.values("(where(frames > 9000, pixel, -1))")[frames <= 9000], -1
    )
    odd = (tables["frames"].trainId % 2).to_numpy()[:, None, None]
    found = names.values("(frames * ((trainId + 2**40) % 2))")
    np.testing.assert_array_equal(found, np.float32(frames * odd), strict=True)


def test_histograms(names, tables):
    counts, edges = np.histogram([*tables["frames"].frame], 7, (0, 7e4))
    found = table_of(names("frames@hist=0:7e4:7"))
    assert found.to_dict("list") == {"centre": [*(edges[1:] - 5000)], "count": [*counts]}
    energy = np.float32(tables["energy"].energy.dropna())
    assert [*names.values("energy@hist=2:8.5:13")] == [*np.histogram(energy, 13, (2, 8.5))[0]]


@pytest.mark.parametrize(
    "target",
    [
        "modules@std",
        "energy@min",
        "frames@by=cellId@std",
        "energy@by=delay,0.2@mean",
        "frames@hist=0:9e3:9",
    ],
)
def test_a_statistic_merged_from_its_ranges_has_the_same_bits(names, target):
    whole, work = names.values(target), reduction_of(names(target))

    def merged(ranges):
        states = [pickle.loads(pickle.dumps(work.partial(each))) for each in ranges]
        return work.finish(reduce(lambda first, later: first.merge(later), states))

    np.testing.assert_array_equal(merged(work.ranges), whole, strict=True)
    np.testing.assert_allclose(merged([range(9), range(9, work.ranges[-1].stop)]), whole, 1e-6)
    assert reduction_of(names("frames@total")) is None


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("(frames - nothing)", "at column 10 (nothing): no coordinate, key, dataset or alias"),
        ("(frames / pulses)", "pulses has the shape (8,), which doesn't fit (4, 5); @flat"),
        ("(modules - pedestal)", "pedestal has the shape (4, 5), which doesn't fit (64, 5)"),
        ("(delay - pedestal)", "pedestal is looked up by cellId"),
        ("(state * 2)", "this is text"),
        ("(1 + 2)", "names no key or dataset"),
        ("(shift(delay, 1))", "shift() stays within a train"),
        ("(shift(pixel, entry))", "with a whole number"),
        ("(`frames@totl`)", "did you mean @total"),
        ("frames@where=value>1", "value has 20 values for each entry"),
        ("frames@where=`frames@mean@0`>1", "5 values for each entry"),
        ("delay@where=pixel>1", "`pixel@by=trainId@mean`"),
        ("frames@where=entry=1", "write =="),
        ("frames@where", "give a condition"),
        ("frames@by=cellId", "must follow"),
        ("frames@by=cellId@total", "must follow"),
        ("frames@by=delay,0@mean", "above 0"),
        ("frames@by=state,1@mean", "can't be grouped"),
        ("frames@by=pulses@mean", "8 values for each entry"),
        ("frames@hist=1:0:5", "LOW below HIGH"),
        ("frames@hist=0:inf:5", "LOW below HIGH"),
        ("frames@hist=0:1:9999999", "1,000,000 bins"),
        ("frames@swap0,3", "no axis 3"),
        ("frames@:,600:610,0:2@total", "is the region outside the image?"),
        ("frames@100:110,0:2@total", "start a region of each frame with a colon"),
        ("(`pixel@by=delay,0.1@mean` / `pixel@by=delay,0.2@mean`)", "bins of different widths"),
        ("(pixel / mean(pixel))", "write `NAME@mean`"),
        ("pixel@median", "there is no median"),
        ("frames@per=cellId", "use @by"),
        ("(`pixel@flat` / energy)", "the entries of pixel@flat count pixels"),
        ("(`pixel@by=delay@mean` / `pixel@hist=0:5:5`)", "takes @per=delay"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_read(runs, target, said, monkeypatch):
    with reading(runs[0]) as tree:
        names = Names(tree.run)
        monkeypatch.setattr("vfs.arrays.dataset.Dataset._reader", None)
        names["pixel"], names["pedestal"] = names("frames@:,1,2"), names("frames@by=cellId@mean")
        names("((frames - pedestal) / energy)@:,1@total@where=value>delay@by=delay,0.1@mean")
        with pytest.raises(StepError) as raised:
            names(target)
    assert said in str(raised.value)


def test_formulas_of_formulas_have_a_limit(runs):
    with reading(runs[0]) as tree:
        names = Names(tree.run)
        names["a"] = names["b"] = names["deep"] = names["delay"]
        with pytest.raises(StepError, match="over 2,000 names"):
            for _ in range(20):
                names["a"], names["b"] = names("(a + b)"), names("(a - b)")
        with pytest.raises(StepError, match="over 32 formulas"):
            for _ in range(40):
                names["deep"] = names("(deep + 1)")
        assert names.values("deep")[0] == pytest.approx(names.values("delay")[0] + 32)


def test_a_result_has_the_files_of_all_its_inputs(names, runs):
    for target in ("(frames - pedestal)", "frames@where=`pedestal@:,0,0`>1", "pixel@by=energy@sum"):
        variable = names(target)
        other = names["energy" if "energy" in target else "pedestal"]
        assert {*variable.origin.files} >= {*names["frames"].origin.files, *other.origin.files}
        if variable.trains:
            assert {*variable.train(5000).origin.files} >= {*other.origin.files}


def test_too_many_groups_say_what_memory_they_need(tmp_path):
    with reading(pump_probe.write(tmp_path, frame=(128, 256)), memory="16M") as tree:
        names = Names(tree.run)
        with pytest.raises(InputError, match=r"with 64 groups.* give --memory 32M"):
            names.values("frames@by=`value@total`@mean")
        assert names.values("frames@by=`value@total`@mean@:,5").shape == (64, 256)


def test_a_result_without_trains_is_not_paired_with_a_key(names):
    for target in ("energy@by=entry@max@where=delay<1", "pulses@swap0,1@swap0,1@by=delay@mean"):
        with pytest.raises(StepError, match="delay has trains, and the variable has none"):
            names(target)


def test_the_coordinates_of_groups_have_one_order_in_every_process(names):
    assert [*names("energy@by=entry@mean").coords] == ["entry", "count", "sem"]


def test_a_coordinate_of_another_axis_does_not_choose_entries(names):
    names["square"] = names("pulses@where=trainId<5008@swap0,1")
    assert names["square"].shape == (8, 8)
    with pytest.raises(StepError, match=r"trainId has the dimensions \(entry\)"):
        names("square@where=trainId>5003")


def test_exchanged_axes_keep_each_values_position_in_its_train(names):
    entries = [
        names(target).coords["entry"].array().read_all()
        for target in ("frames@flat", "frames@swap1,2@flat")
    ]
    expected = entries[0].reshape(-1, *pump_probe.FRAME).swapaxes(1, 2).ravel()
    np.testing.assert_array_equal(entries[1], expected)
