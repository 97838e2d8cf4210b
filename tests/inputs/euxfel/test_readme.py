"""The examples in a run's README.txt give what their titles say."""

import io
import shlex

import numpy as np
import tifffile

import vfs
from tests.support.mocks import open_with_extra_data
from vfs.demo.run import AGIPD, XGM


def test_each_example_has_the_values_of_extra_data(demo_run):
    run = open_with_extra_data(demo_run, inc_suspect_trains=True)
    images = run[AGIPD, "image.data"]
    signal = images.ndarray()[:, 0]
    position = run[XGM, "beamPosition.ixPos"].ndarray()

    with vfs.open(demo_run) as tree:
        with tree.open("README.txt") as file:
            lines = file.read().decode().splitlines()
        indented = [line for line in lines if line.startswith("  ") and not line.endswith("/")]
        examples = []
        for line in indented:
            with tree.open(*shlex.split(line)) as file:
                examples.append(io.BytesIO(file.read()))

    def table(file):
        return np.genfromtxt(file, delimiter=",", names=True, deletechars="")

    number, train, column, stack, source, frame, mean, region = examples
    assert np.loadtxt(number, position.dtype) == position[0]
    first_train = images.train_from_index(0)[1]
    np.testing.assert_array_equal(tifffile.imread(train).ravel(), first_train.ravel())
    np.testing.assert_allclose(table(column)["value"], position, 1e-6)
    np.testing.assert_array_equal(np.load(stack), images.ndarray())
    np.testing.assert_allclose(table(source)["beamPosition.ixPos.value"], position, 1e-6)
    np.testing.assert_array_equal(tifffile.imread(frame), signal[0])
    np.testing.assert_allclose(tifffile.imread(mean), signal.mean(0), 1e-6)
    np.testing.assert_array_equal(table(region)["value"], signal[:, :20, :20].sum((1, 2)))
