import contextlib
import gc
import logging
import os
import re
import shutil
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from tests.support.detectors import TRAINS, small
from tests.support.mounts import mounted, need_program, runfs, wait_until
from tests.support.runs import Key, Source, expected, expected_whole, write_file, write_run
from tests.support.splits import ocean, write_ares, write_fms
from tests.support.trees import Reader, reading
from tests.support.writers import LIVE, age, writer
from vfs.arrays.dataset import Dataset
from vfs.base.errors import InputChanged, InputError
from vfs.bench.processes import child
from vfs.inputs import listings, waiting
from vfs.tree.snapshot import LiveTree

SUM = f"{LIVE.name}/data.sum"
MANUAL = Path(__file__).parents[2] / "docs/mounts.md"
STILL, MOVING = 20, 0


class Watched(LiveTree):
    def now(self):
        self.look()
        return Reader(self.current)

    def waits_for(self):
        return list(map(os.path.basename, self.status()["waiting_for"]))


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "STILL_SECONDS", 10)  # so that a slow test can't outlast it
    monkeypatch.setattr(listings, "let_finished_files_rest", lambda _: None)  # none is finished
    with contextlib.ExitStack() as stack:
        yield lambda input=tmp_path, **options: Watched(
            stack.enter_context(reading(input, watch=1, **options)).tree
        )


@pytest.fixture
def mounted_long_ago(monkeypatch):
    monkeypatch.setattr(listings, "History", lambda: waiting.History(began_ns=0))


def sequence(directory, number, seconds_old=3600):
    directory.mkdir(exist_ok=True)
    trains = range(10 + 2 * number, 12 + 2 * number)
    path = write_file(directory / f"RAW-R0001-DA01-S{number:05}.h5", [LIVE], trains)
    age(path, seconds=seconds_old)
    return path


@pytest.mark.parametrize("choice", [{"where": "trainId > 12"}, {"trains": "13:"}])
def test_chosen_trains_may_be_still_to_come(watch, tmp_path, choice):
    sequence(tmp_path, 0)
    live = watch(**choice)
    assert live.now().trains(SUM) == []
    assert "no train so far" in live.now().problems()[0]
    later = sequence(tmp_path, 1)
    assert live.now().trains(SUM) == [13] and live.now().problems() == []
    later.unlink()
    assert live.now().trains(SUM) == []


def test_a_snapshot_that_was_read_after_its_end_is_freed_at_the_next_change(watch, tmp_path):
    sequence(tmp_path, 0)
    live = watch()
    late = live.now()
    sequence(tmp_path, 1)
    assert (live.now().trains(SUM), late.trains(SUM)) == ([10, 11, 12, 13], [10, 11])
    context = weakref.ref(late.tree.context)
    del late
    sequence(tmp_path, 2)
    live.look()
    gc.collect()
    assert context() is None


def test_a_detector_may_be_still_to_come(watch, tmp_path):
    age(*write_run(tmp_path, [LIVE], TRAINS))
    live = watch(min_modules=2, pulses="0")
    assert "--min-modules 2" in live.now().problems()[0]
    detector = small().write(tmp_path)
    age(*tmp_path.glob("*-DET*"))
    assert live.now().trains(f"{detector.path}/image.data") == [10000, 10003]


def test_a_run_is_followed_from_an_empty_directory(watch, tmp_path, caplog):
    live = watch(select=LIVE.name)
    for number in range(3):
        path = sequence(tmp_path, number, MOVING)
        tree = live.now()
        assert live.waits_for() == [path.name] and not tree.exists(path.name)
        if number:
            tree.assert_holds(LIVE, "data.sum", list(range(10, 10 + 2 * number)))
        age(path, seconds=STILL)
        tree = live.now()
        tree.assert_holds(LIVE, "data.sum", list(range(10, 12 + 2 * number)))
        assert tree.link(f"{SUM}/latest.txt") == f"{11 + 2 * number}.txt"
        assert not live.waits_for() and not tree.problems()
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


def test_latest_is_never_listed_and_has_the_endings_of_a_train(see, tmp_path):
    sequence(tmp_path, 0)
    tree = see(tmp_path, trains="10")
    assert tree.read(f"{SUM}/latest.npy") == tree.read(f"{SUM}/10.npy")
    assert tree.link(f"{LIVE.name}/data.image/latest.f32.tif") == "10.f32.tif"
    assert tree.trains(SUM) == [10]
    assert not any(tree.exists(f"{SUM}/{name}") for name in ("latest.tif", "latest.", "latest.x"))


def test_only_what_changed_is_paid_for(watch, tmp_path, monkeypatch):
    for number in range(5):
        sequence(tmp_path, number)
    live = watch()
    live.now().array(SUM)
    opened, workers = set(), live.current.context.storage.workers
    run = workers.run
    monkeypatch.setattr(workers, "run", lambda f, *rest: opened.add(f.name) or run(f, *rest))
    path = sequence(tmp_path, 5, MOVING)
    epoch = live.now().tree.epoch
    with open(path, "ab") as file:
        file.write(bytes(100))
    assert live.now().tree.epoch == epoch and not opened
    age(path)
    live.now().assert_holds(LIVE, "data.sum", list(range(10, 22)))
    assert opened == {path.name}


def test_what_was_worked_out_of_unchanged_files_outlasts_a_change(watch, tmp_path, monkeypatch):
    sequence(tmp_path / "r0001", 0)
    live, paths = watch(), [f"r0001/{LIVE.name}/data.image{end}" for end in (".csv", "@mean.npy")]
    before = list(map(live.now().read, paths))
    sequence(tmp_path / "r0002", 0)
    reads, reader = [], Dataset._reader
    monkeypatch.setattr(Dataset, "_reader", lambda self: reads.append(self) or reader(self))
    assert list(map(live.now().read, paths)) == before and live.current.epoch == 1
    assert len(reads) == 1  # a table looks at its first row
    sequence(tmp_path / "r0001", 1)
    assert not set(map(live.now().read, paths)) & set(before)


@pytest.mark.parametrize("length", [0, 500, -300])
def test_half_a_file_is_waited_for_and_in_the_end_reported(watch, tmp_path, monkeypatch, length):
    sequence(tmp_path, 0)
    path = sequence(tmp_path, 1)
    path.write_bytes(path.read_bytes()[:length])
    age(path, seconds=STILL)
    live = watch()
    tree = live.now()
    tree.assert_holds(LIVE, "data.sum", [10, 11])
    assert live.waits_for() == [path.name] and not tree.problems()
    assert not [name for name in tree.names() if path.name in name]

    assert live.now().tree is tree.tree
    later = SimpleNamespace(
        time_ns=lambda: time.time_ns() + 41 * 10**9, monotonic=lambda: time.monotonic() + 41
    )
    monkeypatch.setattr(waiting, "time", later)
    assert path.name in live.now().problems()[0] and not live.waits_for()


def test_a_known_file_that_is_rewritten_leaves_no_silent_gap(watch, tmp_path):
    paths = [sequence(tmp_path, number) for number in range(3)]
    live = watch()
    age(paths[1], seconds=MOVING)
    tree = live.now()
    assert tree.trains(SUM) == list(range(10, 16)) and tree.exists(f"{SUM}/14.txt")
    with pytest.raises(InputError, match="being written"):
        tree.array(SUM)
    assert not tree.problems()
    age(paths[1], seconds=STILL)
    live.now().assert_holds(LIVE, "data.sum", list(range(10, 16)))


def test_a_rewritten_last_file_is_missed_whatever_the_cache_has_dropped(watch, tmp_path):
    paths = [sequence(tmp_path, number) for number in range(3)]
    live = watch()
    for change in range(2):
        live.current.context.storage.cache.drop(str(tmp_path))
        age(paths[2], seconds=MOVING)
        (tmp_path / f"{change}.txt").touch()  # so that each look makes a new snapshot
        with pytest.raises(InputError, match="being written"):
            live.now().array(SUM)


def test_a_new_file_before_a_finished_one_leaves_no_silent_gap(watch, tmp_path):
    for number, seconds in enumerate([STILL, MOVING, STILL]):
        sequence(tmp_path, number, seconds)
    tree = watch().now()
    assert tree.trains(SUM) == [10, 11, 14, 15]
    with pytest.raises(InputError, match="being written"):
        tree.array(SUM)


def test_damage_is_logged_once_however_often_the_tree_changes(watch, tmp_path, caplog):
    sequence(tmp_path, 0)
    (tmp_path / "bad.h5").write_bytes(b"x" * 3000)
    age(tmp_path / "bad.h5")
    live = watch()
    sequence(tmp_path, 1)
    assert len(live.now().problems()) == 1 and live.current.epoch == 1
    assert caplog.text.count("bad.h5") == 1


def test_new_runs_and_entered_runs_of_a_directory_are_followed(watch, tmp_path):
    path = sequence(tmp_path / "r0001", 0, MOVING)
    live = watch()
    assert not live.now().exists(f"r0001/{SUM}")
    age(path)
    assert live.now().trains(f"r0001/{SUM}") == [10, 11]
    sequence(tmp_path / "r0002", 1)
    assert live.now().trains(f"r0002/{SUM}") == [12, 13]


def test_a_swmr_file_is_taken_in_while_it_is_written(watch, tmp_path):
    sequence(tmp_path, 0)
    path, live = tmp_path / "RAW-R0001-DA01-S00001.h5", watch()
    with writer() as write:
        write(f"f = start_sequence({str(path)!r}, LIVE, [12])")
        assert live.now().trains(SUM) == [10, 11] and live.waits_for() == [path.name]
        age(path, seconds=STILL)  # the writer pauses
        live.now().assert_holds(LIVE, "data.sum", [10, 11])
        write("f.swmr_mode = True")
        for train in range(13, 16):
            write(f"add_train(f, LIVE, {train})")
            tree = live.now()
            tree.assert_holds(LIVE, "data.image", list(range(10, train + 1)))
            assert not tree.problems()
        write("f.close()")
        tree = live.now()
        tree.assert_holds(LIVE, "data.image", list(range(10, 16)))


def test_the_last_whole_step_stays_until_the_next_is_whole(watch, tmp_path):
    top, staged = tmp_path / "top", tmp_path / "staged"
    top.mkdir(), staged.mkdir()
    field = write_ares(top, 2, step=7)["scalars/s_field"]
    write_ares(staged, 2, step=8)
    age(*top.iterdir())
    first, second = sorted(os.listdir(staged))
    merged, live = first.removesuffix("_0"), watch(top)
    old = live.now().read(merged)

    shutil.copy(staged / first, top / f"{first}_build")
    assert live.now().read(merged) == old
    os.rename(top / f"{first}_build", top / first)
    for seconds in (MOVING, STILL):
        age(top / first, seconds=seconds)
        tree = live.now()
        assert merged in live.waits_for() and merged in tree.names() and not tree.problems()
        with contextlib.suppress(InputError):
            assert tree.read(merged) == old
        # Planes 3 and 4 lie in the part that is still there.
        planes = tree.tree.resolve(f"{merged}.d/scalars/s_field.raw").content().read_bytes(3 * 192)
        assert planes == field[3:].tobytes()

    os.rename(staged / second, top / second)
    age(top / second, seconds=STILL)
    assert live.now().read(merged) != old and not live.waits_for()


def test_a_new_step_shows_once_all_its_parts_are_there(watch, tmp_path):
    write_ares(tmp_path, 3)
    *_, last = parts = sorted(tmp_path.iterdir())
    merged, away = last.name.removesuffix("_2"), last.rename(tmp_path / ".away")
    age(*parts[:-1], away, seconds=STILL)
    live = watch()
    assert live.now().names() == [".away", "README.txt", "browse", "problems.txt"]
    assert "part 2 is missing" in live.status()["waiting_for"][str(tmp_path / merged)]
    away.rename(last)
    assert merged in live.now().names() and not live.now().problems()


def test_an_input_that_has_gone_is_told_of_once_and_the_tree_stays(watch, tmp_path, caplog):
    sequence(run := tmp_path / "run", 0)
    live = watch(run)
    run.rename(tmp_path / "away")
    assert live.now().tree is live.now().tree
    assert "No such file" in live.status()["failure"] and len(caplog.records) == 1
    (tmp_path / "away").rename(run)
    assert live.now().trains(SUM) == [10, 11] and live.status()["failure"] is None


def test_the_manuals_live_plot_follows_a_writer_through_a_mount(tmp_path):
    (recipe,) = re.findall(r"```gnuplot\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    xgm = Source("SA1_XTD2_XGM/DOOCS/MAIN", [Key("pulseEnergy.photonFlux.value")])
    (run := tmp_path / "r0043").mkdir()
    key = tmp_path / "mnt" / xgm.name / "pulseEnergy.photonFlux"

    def plotted():
        picture = (tmp_path / "flux.svg").read_text() if (tmp_path / "flux.svg").exists() else ""
        points = picture.count("#gpPt0' transform") - 1  # one is the legend's
        return points if "</svg>" in picture else 0

    def status():
        return runfs("status", mount.path).stdout

    gnuplot = [need_program("gnuplot"), "plot.gp"]
    (tmp_path / "plot.gp").write_text(recipe)
    with mounted(run, tmp_path / "mnt", "--watch", "0.2") as mount, writer() as write:
        write_file(run / "RAW-R0043-DA01-S00000.h5", [xgm], range(10, 15))
        wait_until((key / "latest.txt").exists, "the first file")
        with child(gnuplot, cwd=tmp_path), open(f"{key}.raw", "rb") as held:
            wait_until(lambda: plotted() == 5, "the first plot")
            write(f"xgm = Source({xgm.name!r}, [Key({xgm.keys[0].name!r})])")
            write(f"f = start_sequence('{run}/RAW-R0043-DA01-S00001.h5', xgm, [15])")
            wait_until(lambda: re.search("waiting for .*S00001.h5", status()), "the status")
            write("f.swmr_mode = True; add_train(f, xgm, 16); add_train(f, xgm, 17)")
            wait_until(lambda: plotted() == 8, "the writer's trains")
            assert held.read() == expected_whole(xgm, xgm.keys[0], range(10, 15)).tobytes()
        wait_until(lambda: os.readlink(key / "latest.raw") == "17.raw", "the link")
        assert (key / "latest.raw").read_bytes() == expected(xgm, xgm.keys[0], 17).tobytes()
        assert "last check" in status() and "waiting for" not in status()
        assert (mount.path / "problems.txt").read_text() == ""


@pytest.mark.slow
def test_mounting_and_refreshing_show_what_was_finished_just_before(tmp_path):
    def trains():
        return set(np.loadtxt(f"{mount.path / SUM}.csv", delimiter=",", skiprows=1)[:, 0])

    sequence(tmp_path / "r0001", 0, MOVING)
    with mounted(tmp_path / "r0001", tmp_path / "mnt", "--watch", "3600") as mount:
        assert trains() == {10, 11}
        sequence(tmp_path / "r0001", 1, MOVING)
        assert runfs("refresh", mount.path).returncode == 0
        assert trains() == {10, 11, 12, 13}


def test_a_file_that_comes_to_rest_does_not_wait_for_the_next_look(tmp_path):
    sequence(tmp_path, 0, MOVING)
    with reading(tmp_path, watch=3600) as first, (live := LiveTree(first.tree)).watching():
        wait_until(lambda: Reader(live.current).exists(SUM), "the file")


def test_a_new_step_opens_no_part_of_the_earlier_ones(watch, tmp_path, monkeypatch):
    def write_step(step):
        write_ares(tmp_path, 2, step=step)
        for rank in range(2):
            age((tmp_path / f"restart.h5_{rank}").rename(tmp_path / f"{step}.h5_{rank}"))

    write_step(1)
    live, opened = watch(), set()
    workers = live.current.context.storage.workers
    run = workers.run
    monkeypatch.setattr(workers, "run", lambda f, *rest: opened.add(f.name) or run(f, *rest))
    write_step(2)
    assert {"1.h5", "2.h5"} < set(live.now().names()) and opened == {"2.h5_0", "2.h5_1"}


def test_an_open_file_never_goes_on_in_another_target_of_its_links(watch, tmp_path):
    def write_target(start):
        with h5py.File(tmp_path / "new", "w") as file:
            file["x"] = np.arange(start, start + 8, dtype="u1")
        age((tmp_path / "new").rename(tmp_path / "data.h5"))

    write_target(0)
    layout = h5py.VirtualLayout((8,), "u1")
    layout[:] = h5py.VirtualSource("data.h5", "x", (8,))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    age(tmp_path / "master.h5")
    live, path = watch(), "master.h5.d/x.raw"
    first, second = (live.current.resolve(path).content() for _ in range(2))
    assert first.read_bytes(0, 4) == second.read_bytes(0, 4) == bytes(range(4))
    write_target(100)
    assert live.now().read(path) == bytes(range(100, 108))
    for content in (first, second):
        with pytest.raises(InputChanged):
            content.read_bytes(4, 4)


@pytest.mark.parametrize("sequence", range(3))
@pytest.mark.parametrize("was_known", [True, False])
def test_a_module_whose_file_is_being_written_is_never_a_gap(tmp_path, watch, sequence, was_known):
    trains = range(10000, 10006)
    detector = small(lacking=(), counts={}).write(tmp_path, trains)
    age(*tmp_path.iterdir())
    tree = watch() if was_known else None
    age(detector.file(10, sequence), seconds=MOVING)
    seen = (tree or watch()).now()
    for train in trains:
        path = f"{detector.path}/{detector.key}/{train}"
        if train in trains[2 * sequence :][:2]:
            with pytest.raises(InputError, match="being written"):
                seen.array(path)
        else:
            np.testing.assert_array_equal(seen.array(path), detector.expected(train))


@pytest.mark.parametrize("first_late", [1, 2])
@pytest.mark.usefixtures("mounted_long_ago")
def test_trains_wait_for_a_module_whose_file_is_late(tmp_path, watch, monkeypatch, first_late):
    trains, (run, later) = range(10000, 10006), (tmp_path / "run", tmp_path / "later")
    later.mkdir()
    detector = small(numbers=(0, 3, 10), lacking=(), counts={}).write(run, trains)
    age(*run.iterdir())  # so the modules that never recorded have been given up
    for sequence in range(first_late, 3):
        age(*run.glob(f"*-S{sequence:05}.h5"), seconds=STILL)
        shutil.move(detector.file(10, sequence), later)
    live, key = watch(run), f"{detector.path}/{detector.key}"
    assert live.now().trains(key) == list(trains[: 2 * first_late])
    assert live.waits_for() == ["modules"]
    assert watch(run, min_modules=2).now().trains(key) == list(trains)
    with monkeypatch.context() as patch:
        patch.setattr(waiting, "PATIENCE_SECONDS", STILL / 2)
        assert watch(run).now().trains(key) == list(trains)
    for file in later.iterdir():
        shutil.move(file, run)
    np.testing.assert_array_equal(live.now().array(f"{key}/10005"), detector.expected(10005))
    assert not live.waits_for()


@pytest.mark.usefixtures("mounted_long_ago")
def test_giving_a_module_up_renews_the_files_of_the_whole_detector(tmp_path, watch, monkeypatch):
    detector = small(lacking=(), counts={}).write(tmp_path)
    age(*tmp_path.iterdir())
    age(detector.file(0, 1), seconds=STILL)
    detector.file(10, 1).unlink()
    live, paths = watch(), [detector.path + end for end in (".cxi", ".json", "/image.csv")]
    before = live.now()
    assert before.trains(f"{detector.path}/{detector.key}") == list(TRAINS[:2])
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", STILL / 2)
    monkeypatch.setattr(before.tree.context.waiting, "_until", 0)
    after = live.now()
    assert after.trains(f"{detector.path}/{detector.key}") == list(TRAINS)
    for path in paths:
        old, new = (each.tree.stamp(each.tree.resolve(path)) for each in (before, after))
        assert old != new, path


def test_a_run_that_was_finished_just_before_mounting_waits_for_no_module(tmp_path, watch):
    detector = small().write(tmp_path)
    age(*tmp_path.iterdir(), seconds=STILL)
    live = watch()
    assert live.now().trains(f"{detector.path}/{detector.key}") == [10000, 10001, 10003]
    assert not live.waits_for()


@pytest.mark.usefixtures("mounted_long_ago")
def test_files_that_are_written_anew_take_back_no_train_of_a_detector(tmp_path, watch):
    detector = small().write(tmp_path)
    age(*tmp_path.iterdir())
    live, key = watch(), f"{detector.path}/{detector.key}"
    assert live.now().trains(key) == [10000, 10001, 10003]
    age(*tmp_path.iterdir(), seconds=STILL)
    assert live.now().trains(key) == [10000, 10001, 10003]


@pytest.mark.usefixtures("mounted_long_ago")
def test_the_first_trains_wait_for_modules_that_have_no_file_yet(tmp_path, watch):
    detector = small().write(tmp_path)
    age(*tmp_path.iterdir(), seconds=STILL)
    live, key = watch(), f"{detector.path}/{detector.key}"
    assert live.now().trains(key) == []
    assert [*live.status()["waiting_for"].values()] == ["the next file of module 1"]
    age(*tmp_path.iterdir())
    assert live.now().trains(key) == [10000, 10001, 10003]


def write_values(path, values, seconds_old=3600):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path.with_name("new"), "w") as file:
        file["x"] = values
    age(path.with_name("new").rename(path), seconds=seconds_old)


@pytest.mark.parametrize("is_other", [False, True])
def test_an_input_of_one_file_is_back_once_it_is_at_rest(watch, tmp_path, monkeypatch, is_other):
    write_values(path := tmp_path / "one.h5", [1])
    sequence(tmp_path / "run", 0)
    live = watch(tmp_path / "run", with_=f"one={path}") if is_other else watch(path)
    write_values(path, [2], MOVING)
    live.look()
    assert live.waits_for() == ["one.h5"]
    monkeypatch.setattr(waiting, "STILL_SECONDS", 0)
    assert live.now().array("with/one/" * is_other + "one.h5.d/x").tolist() == [2]


@pytest.mark.parametrize("is_virtual", [False, True])
def test_a_linked_file_is_followed_where_nothing_lists_it(watch, tmp_path, is_virtual):
    with h5py.File(tmp_path / "master.h5", "w") as file:
        if is_virtual:
            layout = h5py.VirtualLayout((1,), "i8")
            layout[:] = h5py.VirtualSource("data/1.h5", "x", (1,))
            file.create_virtual_dataset("x", layout)
        else:
            file["x"] = h5py.ExternalLink("data/1.h5", "x")
    age(tmp_path / "master.h5")
    live = watch(tmp_path / "master.h5")
    with pytest.raises((InputError, FileNotFoundError)):
        live.now().array("master.h5.d/x")
    for value in (1, 2):
        write_values(tmp_path / "data/1.h5", [value])
        assert live.now().array("master.h5.d/x").tolist() == [value]
    assert live.now().tree is live.now().tree


def test_a_series_that_a_writer_cuts_short_is_another_file(watch, tmp_path):
    def seen():
        tree = live.now()
        stamps = [tree.tree.stamp(tree.tree.resolve(path)) for path in ("o.h5", "o.h5.d/x.txt")]
        return tree.array("o.h5.d/x@max"), *stamps

    for job in (0, 2):
        write_values(tmp_path / f"job{job}/o.h5", [job])
    live = watch(series="job{}/o.h5", split="x:0")
    before = seen()
    write_values(tmp_path / "job1/o.h5", [1], MOVING)
    after = seen()
    assert (before[0], after[0]) == (2, 0) and not {*before[1:]} & {*after[1:]}


def test_the_first_lookup_in_a_directory_lets_its_new_files_rest(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(listings, "let_finished_files_rest", lambda _: age(*run.iterdir()))
    run = tmp_path / "r0001"
    sequence(run, 0)
    live = watch()
    sequence(run, 1, MOVING)
    assert Reader(live.current).trains(f"r0001/{SUM}") == [10, 11, 12, 13]
    last = sequence(run, 2, MOVING)  # which holds up no later lookup
    assert live.now().trains(f"r0001/{SUM}") == [10, 11, 12, 13]
    assert live.waits_for() == [last.name]


def test_tiles_of_fms_are_waited_for_like_any_parts(watch, tmp_path):
    write_fms(tmp_path / "ocean.nc", ocean())
    *finished, last = sorted(tmp_path.iterdir())
    age(*finished, seconds=STILL)
    os.truncate(last, 900)
    live = watch()
    assert last.name in live.waits_for() and live.now().problems() == []


def test_looks_at_a_faulty_edit_leave_nothing_in_the_cache(watch, tmp_path):
    def used_after_a_look():
        assert live.now().exists(SUM) and live.status()["failure"]
        return live.current.context.storage.cache.used

    sequence(tmp_path / "r", 0)
    text = f'input = "r"\nalias.s = "{SUM}"\n'
    (toml := tmp_path / "a.toml").write_text(text)
    live = watch(toml)
    toml.write_text(text + 'alias.a = "nothing"')
    assert used_after_a_look() == used_after_a_look()
