"""tif, btf and edf."""

import io

import fabio
import numpy as np
import pytest
import tifffile

from tests.formats.samples import INTEGERS, ContentFile, Counting, content, run, sample, written
from vfs.model.variable import Kind

IMAGE_TYPES = [*INTEGERS, "?", "f4", "f8", ">f4"]


def stored(values):
    return values.astype("u1" if values.dtype == bool else values.dtype.newbyteorder("="))


@pytest.mark.parametrize("extension", ["tif", "btf"])
@pytest.mark.parametrize("dtype", IMAGE_TYPES)
@pytest.mark.parametrize("shape", [(1, 3, 5), (3, 3, 1, 3, 5)])
def test_tiff_opens_in_other_readers(tmp_path, caplog, extension, dtype, shape):
    values = sample(dtype, shape)
    pages = stored(values).reshape(-1, 3, 5).astype("i2" if dtype == "i1" else stored(values).dtype)
    path = written(tmp_path, extension, values, Kind.TRAIN)
    assert run("tiffinfo", "-D", path).count("Image Width: 5 Image Length: 3") == len(pages)
    run("tiffcp", "-c", "zip", path, tmp_path / "copy.tif")
    for each in (path, tmp_path / "copy.tif"):
        np.testing.assert_array_equal(tifffile.imread(each), pages.squeeze(), strict=True)
    np.testing.assert_array_equal(tifffile.memmap(path), pages.squeeze())
    if extension == "tif":
        with fabio.open(path) as image:
            frames = np.array([frame.data for frame in image.frames()])
        np.testing.assert_array_equal(frames, pages, strict=True)
    assert not caplog.records


def test_imagejs_own_layout_is_one_contiguous_stack():
    array = Counting("u2", (40_000, 256, 256))
    stack = content("ij.tif", array, Kind.KEY)
    with tifffile.TiffFile(io.BufferedReader(ContentFile(stack)), name="stack.tif") as tiff:
        assert not tiff.is_bigtiff
        assert tiff.imagej_metadata["images"] == 40_000
        assert tiff.series[0].shape == array.shape
        start = tiff.series[0].dataoffset
    assert stack.nbytes == start + array.nbytes
    assert (
        stack.read_bytes(stack.nbytes - 20) == array.expected(array.size - 10, array.size).tobytes()
    )


@pytest.mark.parametrize(("extension", "pages"), [("tif", 4095), ("tif", 4096), ("btf", 5000)])
def test_every_page_has_a_directory(extension, pages):
    array = Counting("u1", (pages, 1024, 1024))
    with tifffile.TiffFile(ContentFile(content(extension, array)), name="stack.tif") as tiff:
        assert (len(tiff.pages), tiff.is_bigtiff) == (pages, pages > 4095)
        last = tiff.pages[-1].asarray().ravel()
    np.testing.assert_array_equal(last, array.expected(array.size - len(last), array.size))


def test_directories_count_towards_the_4_gib():
    array = Counting("u1", (2**26, 4, 4))
    assert content("tif", array).read_bytes(0, 4) == b"II+\0"


@pytest.mark.parametrize("dtype", IMAGE_TYPES)
@pytest.mark.parametrize("train_id", [None, 0, 2**64 - 1])
def test_edf_opens_in_fabio(tmp_path, caplog, dtype, train_id):
    values = sample(dtype, (1, 3, 5))
    with fabio.open(written(tmp_path, "edf", values, Kind.TRAIN, train_id)) as image:
        assert image.nframes == 1
        np.testing.assert_array_equal(image.data, stored(values[0]), strict=True)
        assert image.header.get("trainId") == (None if train_id is None else str(train_id))
    assert not caplog.records


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i2", "i4", ">u4"])
def test_fabio_reads_a_cbf_with_steps_of_every_width(tmp_path, dtype):
    limits, generator = np.iinfo(dtype), np.random.default_rng(3)
    edges = [sign * 2**bits + off for sign in (1, -1) for bits in (7, 15, 31) for off in (-1, 0, 1)]
    edges = [value for edge in edges if limits.min < edge <= limits.max for value in (0, edge)]
    values = generator.integers(limits.min, limits.max, 300 * 250) >> generator.integers(
        0, 32, 75_000
    )
    values[: len(edges) + 2] = [*edges, limits.min + 2, limits.max]
    values = values.astype(dtype).reshape(300, 250)
    image = fabio.open(str(written(tmp_path, "cbf", values)))
    np.testing.assert_array_equal(image.data, values.astype(dtype.lstrip(">")), strict=True)
