"""Random chains of steps give what numpy gives, on every kind of array."""

import random
import warnings

import h5py
import numpy as np
import pytest

from tests.support.runs import Key, Source, write_run
from tests.support.splits import write_ares, write_cholla
from tests.support.trees import reading
from tests.support.values import pattern
from vfs.arrays import picked
from vfs.steps import reductions
from vfs.steps.statistics import EVERYWHERE, Mean, State, Sum

COUNTS = dict(zip(range(100, 109), [3, 0, 1, 5, 2, 2, 0, 4, 1], strict=True))
TRAINS = [train for train, count in COUNTS.items() if count]
SHAPE = (2, 5, 4)
SOURCE = Source(
    "A/DET/B:xtdf",
    [
        Key("image.data", "f4", SHAPE, chunks=(2, 1, 3, 4), compression=1, shuffle=True),
        Key("image.raw", ">u2", SHAPE),
        Key("image.mask", "u4", SHAPE, chunks=(1, *SHAPE)),
        Key("image.cell", "i4"),
    ],
    counts=COUNTS,
)
STATISTICS = {
    "mean": np.nanmean,
    "std": np.nanstd,
    "sum": np.nansum,
    "count": None,
    "min": np.nanmin,
    "max": np.nanmax,
}


def with_nans(values):
    values[pattern("nan", values.shape, "u1") < 60] = np.nan
    values[..., 1, 2] = np.nan
    return values


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("steps")
    for path in write_run(directory, [SOURCE], COUNTS, trains_per_file=4):
        with h5py.File(path, "r+") as file:
            image = file[f"INSTRUMENT/{SOURCE.name}/image"]
            image["data"][...] = with_nans(image["data"][...])
            image["mask"][...] = image["mask"][...] & 0x30000 == 0
    write_ares(directory, 3)
    write_cholla(directory, [[0, 2, 5], [0, 3, 4], [0, 2, 6]])
    with h5py.File(directory / "lone.h5", "w") as file:
        file.create_dataset(
            "g/cube", data=with_nans(pattern("c", (6, 5, 7), "f8")), chunks=(4, 2, 3)
        )
        file["g/mask"] = pattern("m", (6, 5, 7), "?")
        file.create_dataset("packed", data=pattern("p", (5, 6), "i1"), scaleoffset=0)
        file["half"] = with_nans(pattern("h", (3, 4, 5), "f2"))
        file["words"] = pattern("w", (4, 3), h5py.string_dtype()).astype(h5py.string_dtype())
        file["records"] = pattern("r", (4, 3), [("a", "u1"), ("b", "f8")])
        layout = h5py.VirtualLayout((2, 3, 4, 5), "f2")
        layout[0] = layout[1] = h5py.VirtualSource(".", "half", (3, 4, 5))
        file.create_virtual_dataset("virtual", layout)
    return directory


def random_index(rng, shape):
    terms = []
    for length in shape[: rng.randint(1, len(shape))]:
        ends = [rng.choice([None, None, rng.randint(-length - 1, length + 1)]) for _ in "ab"]
        is_one = length and rng.random() < 0.3
        terms.append(
            rng.randrange(-length, length) if is_one else slice(*ends, rng.choice([None, 2, 3]))
        )
    if rng.random() < 0.15:
        terms.insert(rng.randint(1, len(terms)), None)
    if len(shape) > 1 and rng.random() < 0.15:
        terms = [..., slice(rng.choice([None, 1]), None, 2)]
    return tuple(terms)


def spelt(term):
    if isinstance(term, slice):
        return ":".join("" if n is None else str(n) for n in (term.start, term.stop, term.step))
    return "..." if term is ... else str(term)


def wide(values):
    return values.astype({"f": "f8", "u": "u8"}.get(values.dtype.kind, "i8"))


def summed(values, axes):
    sums = np.nansum(wide(values), axes)
    return np.where(np.isnan(values).all(axes), np.nan, sums) if values.dtype.kind == "f" else sums


def statistic(name, values, axis):
    if name == "count":
        return np.sum(values == values, axis, "i8")
    if name in ("min", "max"):
        return STATISTICS[name](values, axis).astype(values.dtype.newbyteorder("="))
    if name == "sum":
        return summed(values, axis)
    is_short = values.dtype.itemsize <= 2 or values.dtype.str[1:] == "f4"
    return STATISTICS[name](values.astype("f8"), axis).astype("f4" if is_short else "f8")


class Expected:
    """What a path holds: a part for each train of a key, or else one, with its mask."""

    def __init__(self, tree, path, mask, is_key):
        self.path, self.is_key, self.is_frame = path, is_key, ".frames/" in path
        ends = {train: f"/{train}" for train in TRAINS} if is_key else {None: ""}
        self.parts = {at: tree.array(path + end) for at, end in ends.items()}
        self.masks = mask and {at: tree.array(mask + end) for at, end in ends.items()}
        if is_key:
            self.entries = {at: np.arange(len(part)) for at, part in self.parts.items()}
            self.number_values()

    @property
    def whole(self):
        parts = list(self.parts.values())
        return np.concatenate(parts, dtype=parts[0].dtype) if self.is_key else parts[0]

    def number_values(self):
        """Give each value the position that it would have in a train with its entry."""
        self.positions = {
            at: np.add.outer(self.entries[at] * part[:1].size, np.arange(part[:1].size)).reshape(
                part.shape
            )
            for at, part in self.parts.items()
        }

    def apply(self, text, change, *, selects=False):
        self.path += f"@{text}"
        self.parts = {at: np.asarray(change(part)) for at, part in self.parts.items()}
        self.masks = selects and self.masks and {at: change(m) for at, m in self.masks.items()}
        if self.is_key and selects:
            self.positions = {at: change(each) for at, each in self.positions.items()}
        elif self.is_key and text != "masked":
            self.number_values()

    def random_step(self, rng):
        whole, kind = (
            self.whole,
            rng.choice(["index"] * 3 + ["statistic", "total", "flat", "masked"]),
        )
        if kind == "index" and whole.ndim:
            index = terms = random_index(rng, (4, *whole.shape[1:]) if self.is_key else whole.shape)
            if self.is_key and isinstance(terms[0], int):
                index = (slice(terms[0], terms[0] + 1 or None), *terms[1:])
            index += () if ... in index else (...,)
            if self.is_key and index[0] is not ...:
                is_choice = index[0] not in (slice(None), slice(0, 1))
                most = max(map(len, self.parts.values()))
                is_past_all = 0 < most <= (index[0].start or 0) and len(terms) > 1
                if is_choice and (most == 1 or is_past_all):
                    return  # which is refused
                self.entries = {at: each[index[0]] for at, each in self.entries.items()}
            self.apply(",".join(map(spelt, terms)), lambda part: part[index], selects=True)
            self.is_frame &= self.whole.ndim == 2
        elif kind == "flat":
            self.apply("flat", np.ravel, selects=True)
            self.entries = self.positions if self.is_key else None
            self.is_frame = False
        elif whole.dtype.kind not in "biuf":
            return
        elif kind == "masked" and self.masks:
            masks = iter(self.masks.values())
            self.apply("masked", lambda v: np.where(next(masks), np.float32("nan"), v.astype("f4")))
        elif kind == "total":
            first = 0 if self.is_frame else 1
            if 0 in whole.shape[first:]:
                return  # which is refused
            self.apply("total", lambda v: summed(v, tuple(range(first, v.ndim))))
            self.is_frame = False
        elif kind == "statistic" and whole.size and whole.ndim:
            name, axis = rng.choice(list(STATISTICS)), rng.choice([0, rng.randrange(whole.ndim)])
            if not axis:
                self.parts, self.is_key = {None: whole}, False
            self.apply(f"{name}{axis or ''}", lambda part: statistic(name, part, axis))
            self.is_frame = False


def assert_alike(found, wanted, path):
    assert (found.shape, found.dtype.str[1:]) == (wanted.shape, wanted.dtype.str[1:]), path
    if wanted.dtype.kind == "f" and any(
        f"@{name}" in path for name in ("mean", "std", "sum", "total")
    ):
        scale = np.nanmax(abs(wanted.astype("f8")), initial=1)
        np.testing.assert_allclose(found, wanted, 1e-6, 1e-6 * scale, err_msg=path)
    else:
        np.testing.assert_array_equal(found, wanted, path)


IMAGE = f"{SOURCE.name}/image"
STARTS = [
    *((f"{IMAGE}.{key}", f"{IMAGE}.mask", True) for key in ("data", "raw")),
    (f"{IMAGE}.cell", None, True),
    ("alias/image", f"{IMAGE}.mask", True),
    *(
        (f"{start}.data{end}", f"{start}.mask{end}", False)
        for start, end in [
            (IMAGE, "/103"),
            (IMAGE, ".frames/00000008"),
            (f"by-train/107/{IMAGE}", ""),
            (IMAGE, "@1::2/103"),
        ]
    ),
    ("lone.h5.d/g/cube", "lone.h5.d/g/mask", False),
    *(
        (f"lone.h5.d/{name}", None, False)
        for name in ("packed", "half", "words", "records", "virtual")
    ),
    ("restart.h5.d/scalars/s_field", None, False),
    ("3.h5.d/density", None, False),
]


@pytest.mark.parametrize("is_cut_small", [False, True])
@pytest.mark.parametrize(("start", "mask", "is_key"), STARTS)
def test_random_chains(input, monkeypatch, start, mask, is_key, is_cut_small):
    if is_cut_small:  # as a large input is
        for module, limits in {
            reductions: {
                "PIECE": 7,
                "_BLOCK_INPUT_BYTES": 500,
                "_BLOCK_RESULTS": 11,
                "_RANGE_INPUT_BYTES": 1,
                "_LEAST_ENTRIES_IN_RANGE": 3,
            },
            picked: {"_GAP_BYTES": 16, "_BOX_BYTES": 64, "_ENTRIES_AT_ONCE": 2},
        }.items():
            for name, value in limits.items():
                monkeypatch.setattr(module, name, value)
    rng = random.Random(f"{start}{is_cut_small}")
    with reading(input, alias=f"image={IMAGE}.data") as tree, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN|Mean of empty|Degrees of freedom")
        for _ in range(16 if is_key else 10):
            expected = Expected(tree, start, mask, is_key)
            for _ in range(rng.randint(1, 5)):
                expected.random_step(rng)
            path = expected.path
            assert_alike(whole := tree.array(path), expected.whole, path)
            at = rng.randint(0, whole.nbytes)
            raw = tree.tree.resolve(f"{path}.npy").variable.array()
            assert raw.read_bytes(at, 21) == whole.tobytes()[at : at + 21], path
            if expected.is_key:
                trains = [train for train, part in expected.parts.items() if len(part)]
                assert tree.trains(path) == trains, path
                assert not any(tree.exists(f"{path}/{t}.npy") for t in {*COUNTS} - {*trains}), path
                joined = b"".join(tree.array(f"{path}/{train}").tobytes() for train in trains)
                assert joined == whole.tobytes(), path
                ids = [str(train) for train in trains for _ in expected.parts[train]]
                assert tree.text(f"{path}.trains.txt").split() == ids, path
                entries = tree.tree.resolve(path).key.coords["entry"].array().read_all()
                assert entries.tolist() == np.concatenate([*expected.entries.values()]).tolist(), (
                    path
                )


@pytest.mark.parametrize("length", [2**15 - 1, 2**15 + 2])
def test_sums_of_short_integers_never_overflow(length):
    piece = np.full((1, 2**10, 1), 2**16 - 1, "u2")
    state = State({"sum": Sum, "mean": Mean}, (1, 1), length, piece.dtype)
    for start in range(0, length, 2**10):
        state.add(EVERYWHERE, piece[:, : length - start])
    results = {name: each.result(EVERYWHERE).item() for name, each in state.states.items()}
    assert results == {"sum": length * (2**16 - 1), "mean": 2**16 - 1}
