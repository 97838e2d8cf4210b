from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.samples import cache_of, on_event_loop, seeded
from vfs.base.errors import InputError
from vfs.formats.content import Rendered
from vfs.storage.blocking import WouldBlock


class Blocks:
    def __init__(self, lengths):
        self.texts = [(b"%d," % n * length)[:length] for n, length in enumerate(lengths)]
        self.renders = 0

    def render(self, number):
        self.renders += 1
        return self.texts[number]

    def rendered(self, cache, **options):
        return Rendered(cache, len(self.texts), self.render, **options)


@seeded(60)
@given(
    st.lists(st.integers(0, 500), max_size=12),
    st.sampled_from([0, 2000, 10**6]),
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 1500)), max_size=5),
)
def test_any_range_under_any_budget(lengths, budget, ranges):
    blocks = Blocks(lengths)
    text, whole = blocks.rendered(cache_of(budget), quick=True), b"".join(blocks.texts)
    assert text.nbytes == len(whole)
    for offset, length in ranges:
        assert text.read_bytes(offset, length) == whole[offset : offset + length]


def test_blocks_are_rendered_once_for_all_threads_and_equal_keys():
    blocks, cache = Blocks([1000] * 50), cache_of(10**6)
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda _: blocks.rendered(cache, key="k").read_bytes(), range(8)))
    assert texts == {b"".join(blocks.texts)}
    assert blocks.renders == 50


def test_a_long_text_leaves_room_in_the_cache():
    blocks, cache = Blocks([10_000] * 100), cache_of(200_000)
    cache.put("other", b"kept", 50_000)
    assert blocks.rendered(cache).nbytes == 10**6
    assert cache.peek("other") == b"kept"


def test_only_the_first_pass_needs_a_thread():
    text = Blocks([5, 5]).rendered(cache_of(10**6))
    with on_event_loop(), pytest.raises(WouldBlock):
        text.read_bytes()
    assert text.nbytes == 10
    with on_event_loop():
        assert text.read_bytes() == b"0,0,01,1,1"


def test_a_block_that_changed_length_is_an_error():
    blocks = Blocks([500, 500])
    text = blocks.rendered(cache_of(0))
    assert text.nbytes == 1000
    blocks.texts[0] += b"more"
    with pytest.raises(InputError, match="changed"):
        text.read_bytes()
