import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from vfs.storage import blocking
from vfs.storage.blocking import Abandoned, Requester, long_work, try_without_blocking, working_for
from vfs.storage.cache import MemoryCache


class Impatient(Requester):
    is_gone = False

    def has_left(self):
        return self.is_gone


def test_long_work_never_runs_on_an_event_loop():
    def work():
        with long_work("Counting", 1):
            return "done"

    assert (try_without_blocking(work), work()) == (None, "done")


def test_a_waiter_may_leave_and_another_takes_over_from_a_maker_who_left():
    cache, began, stop = MemoryCache(2**20), threading.Event(), threading.Event()
    maker, waiter = Impatient(), Impatient()

    def endless():
        with long_work("Counting", 10**9) as advance:
            began.set()
            while not stop.wait(0.01):
                advance(1)

    def ask(requester, make):
        with working_for(requester):
            return cache.get("key", make, len)

    with ThreadPoolExecutor(3) as threads:
        try:
            making = threads.submit(ask, maker, endless)
            assert began.wait(20)
            waiting, patient = (threads.submit(ask, r, lambda: b"x") for r in (waiter, Impatient()))
            for requester, future in ((waiter, waiting), (maker, making)):
                assert not patient.done()
                requester.is_gone = True
                with pytest.raises(Abandoned):
                    future.result(20)
            assert patient.result(20) == b"x"
        finally:
            stop.set()


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, -1), (True, 60), (False, -1)])
def test_only_slow_work_shows_a_bar_and_only_on_a_terminal(monkeypatch, is_terminal, delay):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(blocking, "_SECONDS_WITHOUT_A_BAR", delay)
    with long_work("Counting", 8) as advance:
        advance(2)
    assert ("Counting:  25%" in stderr.getvalue()) == (is_terminal and delay < 0)
