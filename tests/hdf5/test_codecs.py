"""Each codec undoes what HDF5's own filter wrote. Damage gives no crash or short result."""

import contextlib
import io
import os
import random
import struct
import subprocess
import sys

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.core import dataset_in, storage_with
from vfs.base.errors import BadData
from vfs.codecs.decoders import CODECS, NeedsPlugin
from vfs.codecs.pipeline import are_joinable, decode, decode_joined
from vfs.codecs.shuffle import numpy_unshuffler, simd_unshuffler, unshuffle
from vfs.hdf5.filters import known_filters, may_skip_edge_filters

BLOSC_PACKERS = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
FILTERS = {
    "gzip": {"compression": 1},
    "lzf": {"compression": "lzf"},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=700),
    "zstd": hdf5plugin.Zstd(),
    **{f"bitshuffle {n}": hdf5plugin.Bitshuffle(cname=n) for n in ("none", "lz4", "zstd")},
    **{f"bitshuffle {n} 64": hdf5plugin.Bitshuffle(64, cname=n) for n in ("none", "lz4", "zstd")},
    **{
        f"blosc {n}": hdf5plugin.Blosc(n, 1, i % 3)
        for i, n in enumerate([*BLOSC_PACKERS, "snappy"])
    },
    **{f"blosc2 {n}": hdf5plugin.Blosc2(n, 1, i % 4) for i, n in enumerate(BLOSC_PACKERS)},
}
WRAPPED = {"shuffle": True, "fletcher32": True}


def counts(shape, dtype):
    return np.random.default_rng(0).poisson(2, shape).astype(dtype)


def packed(values, options):
    """One chunk as HDF5 stores it, and the arguments that `decode` needs for it."""
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        stored = file.create_dataset("d", data=values, chunks=values.shape, **options)
        skipped, data = stored.id.read_direct_chunk((0,) * values.ndim)
        return data, known_filters(stored.id.get_create_plist()), skipped


def decoded(data, filters, skipped, nbytes, junk=0xAA):
    """Every buffer starts as junk, and the result has a margin that must stay as it is."""
    room = bytearray([junk]) * (nbytes + 128)
    out = memoryview(room)[64:-64]
    try:
        stored = memoryview(data + bytes([junk]) * 64)[:-64]
        decode(stored, filters, skipped, out, lambda n: memoryview(bytearray([junk]) * n))
    finally:
        assert room[:64] == room[-64:] == bytes([junk]) * 64
    return bytes(out)


def test_every_codec_is_tried():
    tried = [packed(counts(99, "u2"), {**each, **WRAPPED})[1] for each in FILTERS.values()]
    assert {code for filters in tried for code, _ in filters} == set(CODECS)


@pytest.mark.parametrize("name", FILTERS)
def test_sound_chunks(name):
    noise = np.frombuffer(random.Random(0).randbytes(20006), "u2")
    samples = [counts((1, 301, 263), "u2"), counts(5003, ">f8"), counts((9, 3, 5), "S3"), noise]
    samples += [counts(1, "u1"), counts((7,), "i4"), np.zeros((40, 50), "f4"), np.zeros(999, "u1")]
    samples += [np.full((64, 64), np.nan), np.full(4096, 7, "u1")]
    for values in samples:
        for around in ({}, WRAPPED):
            chunk = packed(values, {**FILTERS[name], **around})
            assert decoded(*chunk, values.nbytes) == values.tobytes(), (values.shape, around)


def test_a_bitshuffle_block_that_lz4_leaves_at_its_size():
    for zeros in range(64):
        bits = bytes(zeros) + random.Random(0).randbytes(128 - zeros)
        if len(block := imagecodecs.lz4_encode(bits)) == len(bits):
            break
    assert len(block) == len(bits)
    chunk = struct.pack(">QI", 1536, 128) + 12 * (struct.pack(">I", 128) + block)
    with h5py.File(io.BytesIO(), "w") as file:
        stored = file.create_dataset("d", (1536,), "u1", chunks=1536, **hdf5plugin.Bitshuffle())
        stored.id.write_direct_chunk((0,), chunk)
        filters = known_filters(stored.id.get_create_plist())
        assert decoded(chunk, filters, 0, 1536) == stored[:].tobytes()


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.randrange(min(len(data), rng.choice([16, 64, 250, len(data)])))
        word = rng.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff", rng.randbytes(2)])
        new = rng.choice([word, bytes([data[at] ^ 1 << rng.randrange(8)])])
        data[at : at + len(new)] = new
    return bytes(data[: rng.choice([None, None, None, rng.randrange(len(data))])])


def outcome(*arguments):
    try:
        return decoded(*arguments)
    except (BadData, NeedsPlugin):
        return None


@pytest.mark.parametrize("name", FILTERS)
def test_mutated_chunks(name):
    """A result that depends on the junk around it came short, or was read out of bounds."""
    rng, refused = random.Random(name), 0
    for values in (counts((70, 71), "u2"), np.zeros((20, 30), "f4")):
        data, *how = packed(values, FILTERS[name])
        for _ in range(int(os.environ.get("RUNFS_MUTATIONS", "120"))):
            broken = mutated(data, rng)
            first, second = (outcome(broken, *how, values.nbytes, junk) for junk in (1, 254))
            assert first == second, broken
            refused += first is None
    assert refused > 20


@pytest.mark.parametrize("name", FILTERS)
def test_small_chunks_decode_together_as_they_do_alone(name):
    rng, joined = random.Random(name), 0
    for length, dtype in ((64, "u1"), (350, "u2"), (512, "f8"), (8192, "u2"), (5000, "u2")):
        values = counts((5, length), dtype)
        values[1] = np.frombuffer(rng.randbytes(nbytes := values[0].nbytes), dtype)
        stored = [packed(each, FILTERS[name]) for each in values]
        chunks, (filters, *_), skipped = zip(*stored, strict=True)
        if any(skipped) or not are_joinable(filters):
            continue
        if together := decode_joined(list(map(memoryview, chunks)), filters, nbytes):
            assert together == values.tobytes()
            joined += 1
        for _ in range(40):
            broken, at = list(chunks), rng.randrange(5)
            broken[at] = mutated(broken[at], rng)
            if together := decode_joined(list(map(memoryview, broken)), filters, nbytes):
                assert together == b"".join(decoded(each, filters, 0, nbytes) for each in broken)
    assert bool(joined) == name.startswith(("lz4", "bitshuffle lz4", "bitshuffle zstd"))


@pytest.mark.parametrize("name", ["lzf", "bitshuffle lz4"])
def test_a_checksum_finds_what_the_codec_cannot(name):
    values = counts(300, "u2")
    data, *how = packed(values, {**FILTERS[name], **WRAPPED})
    for at in range(len(data)):
        with pytest.raises(BadData, match="checksum doesn't match"):
            decoded(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :], *how, values.nbytes)


@pytest.mark.parametrize("name", FILTERS)
def test_a_chunk_of_another_size(name):
    for length in (1024, 4096):
        with pytest.raises(BadData, match=r"holds \d+ bytes instead of 8192|is corrupt"):
            decoded(*packed(counts(length, "i4"), FILTERS[name]), 8192)


def test_a_blosc2_header_that_puts_a_filter_before_its_delta():
    data, *how = packed(counts((70, 71), "u2"), hdf5plugin.Blosc2(filters=hdf5plugin.Blosc2.DELTA))
    first_filter = int.from_bytes(data[11:15]) + 16
    with pytest.raises(BadData, match="Blosc2 frame is corrupt"):
        decoded(data[:first_filter] + b"\1" + data[first_filter + 1 :], *how, 70 * 71 * 2)


@pytest.mark.parametrize("shape", [(1, 40, 51), (3000,)])
def test_no_blosc2_frame_whose_lengths_disagree_is_left_to_the_plugin(shape):
    """The plugin would leave a part of its result unwritten."""
    values = counts(shape, "u2")
    data, *how = packed(values, hdf5plugin.Blosc2("lz4"))
    for at in range(int.from_bytes(data[11:15])):  # the frame's header
        for bit in range(8):
            broken = data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
            with contextlib.suppress(BadData):
                decoded(broken, *how, values.nbytes)


def test_a_chunk_that_only_its_plugin_reads(tmp_path):
    values = counts((30, 40), "u2")
    bytedelta = {"compression": 32026, "compression_opts": (0, 0, 0, 0, 5, 35, 1)}
    with pytest.raises(NeedsPlugin):
        decoded(*packed(values, bytedelta), values.nbytes)
    with pytest.raises(BadData, match="holds 1200 bytes instead of 2400"):
        decoded(*packed(values[:15], bytedelta), values.nbytes)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=(10, 40), **bytedelta)
    with storage_with() as storage:
        assert np.array_equal(dataset_in(storage, tmp_path / "a.h5").read_all(), values)


@given(st.binary(max_size=3000), st.integers(1, 20))
def test_unshuffling_with_and_without_simd(data, itemsize):
    count = len(data) // itemsize
    whole = data[: count * itemsize]
    shuffled = b"".join(whole[byte::itemsize] for byte in range(itemsize)) + data[len(whole) :]
    out = np.empty(len(data), "u1")
    assert unshuffle(memoryview(shuffled), itemsize, np.empty_like(out).data) == data
    numpy_unshuffler(memoryview(shuffled), out.data, itemsize)
    assert out.tobytes() == data


def test_the_hooks_into_other_libraries_are_still_there():
    assert simd_unshuffler() is not None
    chunked = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    chunked.set_chunk((4,))
    assert not may_skip_edge_filters(chunked)


def test_the_codecs_are_imported_at_first_use():
    script = "import sys, vfs.arrays.dataset; sys.exit('imagecodecs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
