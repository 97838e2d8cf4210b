"""The manual's examples, run as written through a real mount, and the files that they make.

tests/support/manual.py says how a page marks an example. A function decorated with `@after(TEXT)`
checks the results of any example that contains TEXT, on whichever page it stands.
"""

import contextlib
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import tifffile

from tests.support.manual import PAGES, Terminal, examples_in
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import need_fuse, unavailable
from vfs.demo import detector, restart
from vfs.demo.run import AGIPD, JUNGFRAU, MOTOR_X, XGM

EXAMPLES = {page.name: examples_in(page.read_text()) for page in PAGES}
IMAGEJ = "/usr/share/java/ij.jar"
CHECKS = {}


def after(text):
    def register(check):
        CHECKS[text] = check
        return check

    return register


@pytest.fixture
def terminal(tmp_path):
    with contextlib.closing(Terminal(tmp_path)) as terminal:
        yield terminal


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in EXAMPLES if EXAMPLES[page]])
def test_the_examples_of_a_page(page, terminal, demo_run):
    need_fuse()
    run = open_with_extra_data(demo_run, inc_suspect_trains=True)
    for example in EXAMPLES[page]:
        if IMAGEJ in example.text and not Path(IMAGEJ).exists():
            unavailable("Debian's imagej is not installed")
        terminal.follow(example)
        for text, check in CHECKS.items():
            if text in example.text:
                check(terminal.home, run)


def test_every_check_has_its_example():
    marked = "".join(example.text for page in EXAMPLES.values() for example in page)
    assert [text for text in CHECKS if text not in marked] == []


def test_examples_share_their_variables_and_directory(terminal):
    page = (
        "```sh run\nmkdir 'a b'\ncd 'a b'\nname=x.txt\n```\n"
        "```sh\nfalse\n```\n"
        "```python run\nprint(*range(9), file=open('x.txt', 'w'))\n```\n"
        "```console run\n$ cat \\\n  $name\n0 1 ... 8\n$ cat y\ncat: y: No such ...\n```\n"
    )
    for example in examples_in(page):
        terminal.follow(example)
    assert (terminal.home / "a b/x.txt").is_file()


@pytest.mark.parametrize(
    "block",
    [
        "sh run\nfalse | cat\ntrue",
        "python run\nraise ValueError",
        "console run\n$ echo 1\n2",
        "console run\n$ echo 1",
    ],
)
def test_a_wrong_example_fails(terminal, block):
    (example,) = examples_in(f"```{block}\n```\n")
    with pytest.raises(AssertionError, match="printed"):
        terminal.follow(example)


@after("cp mnt/restart.h5 merged.h5")
def check_the_first_steps(home, run):
    signal = run[AGIPD, "image.data"].ndarray()[:, 0]
    np.testing.assert_allclose(tifffile.imread(home / "dark.tif"), signal.mean(0), 1e-6)
    with h5py.File(home / "merged.h5") as file:
        np.testing.assert_array_equal(file["scalars/s_field"], restart.density_field())
    plane = restart.density_field()[:, :, 15]
    np.testing.assert_allclose(tifffile.imread(home / "slice.tif"), plane, atol=1e-6)


@after("join --header")
def check_join_and_gnuplot(home, run):
    trains, x, energy = np.loadtxt(home / "scan.txt", unpack=True)
    assert trains.tolist() == run.train_ids
    np.testing.assert_array_equal(x, run[MOTOR_X, "actualPosition"].ndarray())
    np.testing.assert_array_equal(energy.astype("f4"), run[XGM, "pulseEnergy.photonFlux"].ndarray())
    assert (home / "scan.png").read_bytes().startswith(b"\x89PNG")
    ready_made = np.loadtxt(home / "mnt/alias.tsv", unpack=True)
    np.testing.assert_array_equal(ready_made, [trains, energy, x])


@after("datamash --header-in mean")
def check_datamash(home, run):
    energy = run[XGM, "pulseEnergy.photonFlux"].ndarray().astype("f8")
    expected = [energy.mean(), energy.std(ddof=1)]
    np.testing.assert_allclose(np.loadtxt(home / "energy.txt"), expected, rtol=1e-5)
    counts = run[AGIPD, "image.cellId"].data_counts()
    assert dict(np.loadtxt(home / "counts.txt", int).tolist()) == counts[counts > 0].to_dict()


@after("> bright.txt")
def check_awk(home, run):
    is_bright = run[XGM, "pulseEnergy.photonFlux"].ndarray() > 1500
    assert 0 < is_bright.sum() < len(is_bright)
    assert np.loadtxt(home / "bright.txt").tolist() == np.array(run.train_ids)[is_bright].tolist()


@after("maximum.tif")
def check_imagej(home, run):
    expected = run[JUNGFRAU, "data.adc"].ndarray().max(axis=(0, 1))
    np.testing.assert_array_equal(tifffile.imread(home / "maximum.tif"), expected)


@after("curves.txt")
def check_pyfai(home, run):
    from pyFAI.integrator.azimuthal import AzimuthalIntegrator

    curves = np.loadtxt(home / "curves.txt")
    assert curves[:, 0].tolist() == run.train_ids
    pixel = 75e-6
    integrator = AzimuthalIntegrator(
        0.1, 128 * pixel, 160 * pixel, pixel1=pixel, pixel2=pixel, wavelength=1.33e-10
    )
    frames = run[JUNGFRAU, "data.adc"].ndarray()[:, 0]
    expected = [integrator.integrate1d(frame, 50, unit="q_nm^-1").intensity for frame in frames]
    np.testing.assert_allclose(curves[:, 1:], expected, rtol=1e-6)


@after("fabio.open(")
def check_fabio_takes_only_a_trains_first_page(home, run):
    import fabio

    train_id, images = run[AGIPD, "image.data"].train_from_index(0)
    with fabio.open(home / f"mnt/{AGIPD}/image.data/{train_id}.tif") as file:
        np.testing.assert_array_equal(file.data, images[0, 0])


@after("ncdump bright.nc")
def check_where_and_ncdump(home, run):
    is_bright = run[XGM, "pulseEnergy.photonFlux"].ndarray() > 1500
    printed = (home / "bright.cdl").read_text()
    assert 'units = "mm"' in printed
    values = printed.rpartition("actualPosition.value =")[2].partition(";")[0].split(",")
    expected = run[MOTOR_X, "actualPosition"].ndarray()[is_bright]
    np.testing.assert_allclose(list(map(float, values)), expected, rtol=1e-6)


@after("gfortran pulses.f90")
def check_fortran(home, run):
    expected = run[f"{XGM}:output", "data.intensityTD"].ndarray()[:, :2]
    np.testing.assert_array_equal(np.loadtxt(home / "pulses.txt", "f4"), expected)


@after("gfortran cube.f90")
def check_fortran_with_one_record(home, run):
    field = restart.density_field()
    np.testing.assert_allclose(np.loadtxt(home / "cube.txt"), [field[0, 1, 2], field[-1, -1, -1]])


@after("part.tar.gz")
def check_tar_and_rsync(home, run):
    expected = run[AGIPD, "image.data"][2:8].ndarray()
    np.testing.assert_array_equal(np.load(home / f"copy/{AGIPD}/image.data.npy"), expected)
    assert not (home / "copy" / XGM).exists()
    assert not list((home / "copy").glob("*.h5*"))
    with tarfile.open(home / "part.tar.gz") as archive:
        packed = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    copied = [path for path in (home / "copy").rglob("*") if path.is_file()]
    assert packed == {f"./{path.relative_to(home / 'copy')}": path.read_bytes() for path in copied}


@after("noise.tif")
def check_a_dark(home, run):
    signal = run[AGIPD, "image.data"].ndarray()[:, 0]
    cells = run[AGIPD, "image.cellId"].ndarray()[:, 0]
    darks = np.stack([signal[cells == cell].mean(0) for cell in range(3)])
    for name, wanted in {"noise": signal.std(0), "darks": darks}.items():
        found = tifffile.imread(home / f"{name}.tif")
        np.testing.assert_allclose(found, wanted.astype("f4"), 1e-6, strict=True)


@after("signal@by=x,0.2@mean.csv scan.csv")
def check_a_scan(home, run):
    key, entries = run[AGIPD, "image.data"], run[AGIPD, "image.cellId"].ndarray()[:, 0]
    signal, rows = key.ndarray()[:, 0], np.searchsorted(run.train_ids, key.train_id_coordinates())
    ring, stop = (signal[:, top : top + 10, 59:69].sum((1, 2), "f8") for top in (303, 251))
    energy = run[f"{XGM}:output", "data.intensityTD"].ndarray()[rows, entries]
    steps = np.rint(run[MOTOR_X, "actualPosition"].ndarray()[rows] * 20)  # of 0.05 mm
    wanted = pandas.Series((ring - stop) / energy).groupby((steps + 2) // 4 / 5)
    found = np.loadtxt(home / "scan.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(found, wanted.agg(["count", "mean", "sem"]).reset_index(), 1e-9)


@after("sinogram.tif")
def check_a_sinogram(home, run):
    wanted = np.full((90, 24), np.log(2), "f4")
    np.testing.assert_allclose(tifffile.imread(home / "sinogram.tif"), wanted, 1e-6, strict=True)


@after("projection.tif")
def check_a_plane_and_a_projection(home, run):
    field = restart.density_field()
    for name, wanted in {"plane": field[:, :, 15], "projection": field.mean(2)}.items():
        np.testing.assert_allclose(tifffile.imread(home / f"{name}.tif"), wanted, atol=1e-6)


@after("pyFAI-waxs")
def check_the_ring_and_the_cxi_file(home, run):
    q, intensity = np.loadtxt(home / "mean.xy", usecols=(0, 1), unpack=True)
    peak = np.flatnonzero(intensity > 0.8 * intensity[q > 1].max())
    np.testing.assert_allclose(2 * np.pi / q[peak[q[peak] > 1]].mean(), detector.RING_SPACING, 2e-3)
    modules = home / "mnt" / detector.DEVICE / "modules"
    frame = np.load(modules / "image.data@masked.frames/00000005.npy")
    with h5py.File(f"{modules}.cxi") as file:
        np.testing.assert_array_equal(file["entry/data/data"][4].reshape(frame.shape), frame)


def photons_and_curve(home, run):
    """Work out the demo's analysis with EXtra-data and pandas."""
    dark = open_with_extra_data(home / "r0042/dark")[AGIPD]
    frames, cells = dark["image.data"].ndarray()[:, 0], dark["image.cellId"].ndarray()[:, 0]
    pedestals = np.stack([frames[cells == cell].mean(0) for cell in range(3)])
    key, cells = run[AGIPD, "image.data"], run[AGIPD, "image.cellId"].ndarray()[:, 0]
    photons, trains = (key.ndarray()[:, 0] - pedestals[cells]) / 70, key.train_id_coordinates()
    rows = np.searchsorted(run.train_ids, trains)
    energy = run[f"{XGM}:output", "data.intensityTD"].ndarray()[rows, cells]
    ratios = pandas.Series(photons[:, 304:312, 60:68].sum((1, 2)) / energy)
    steps = np.rint(run[MOTOR_X, "actualPosition"].ndarray()[rows] * 20).astype(int)
    return photons[trains == 2200000012][0], ratios, steps, trains


@after("alias/photons/2200000012/0001.tif")
def check_the_corrected_frame_and_the_curve(home, run):
    frame, ratios, steps, _ = photons_and_curve(home, run)
    np.testing.assert_allclose(tifffile.imread(home / "0001.tif"), frame, atol=1e-4)
    wanted = ratios.groupby((steps + 1) // 2 / 10).agg(["count", "mean", "sem"]).reset_index()
    np.testing.assert_allclose(pandas.read_csv(home / "curve.csv"), wanted, 1e-4)


@after("first-half.csv")
def check_a_batch_job(home, run):
    *_, trains = photons_and_curve(home, run)
    assert pandas.read_csv(home / "first-half.csv")["count"].sum() == (trains < 2200000012).sum()
    assert (home / "analysis.png").read_bytes().startswith(b"\x89PNG")
