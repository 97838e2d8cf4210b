"""Decoded values and TOML files, from Python and through fsspec."""

import pickle

import fsspec
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vfs
from tests.api.sample import write_lacking_module, write_packed
from tests.support import analysis
from tests.support.analysis import FLAT, TOML, write_analysis


def test_values_are_decoded(tmp_path):
    wanted, tree, path = write_packed(tmp_path), vfs.open(tmp_path), "packed.h5.d/level"
    assert_array_equal(tree.array(path), wanted, strict=True)
    assert tree.array(f"{path}@stored")[1, 1] == 3
    with fsspec.open(f"runfs://{path}.npy::{tmp_path}") as file:
        assert_array_equal(np.load(file), wanted, strict=True)
    assert_array_equal(pandas.read_csv(f"runfs://{path}.csv::{tmp_path}").iloc[:, -2:], wanted)


def test_an_absent_module_is_skipped(tmp_path):
    path, means = write_lacking_module(tmp_path)
    assert_array_equal(vfs.open(tmp_path).array(path), np.concatenate([*means.values()]))
    with fsspec.open(f"runfs://{path}/10001.npy::{tmp_path}") as file:
        assert_array_equal(np.load(file), means[10001])


def test_a_toml_file_is_an_input(tmp_path):
    toml = write_analysis(tmp_path)
    toml.write_text("watch = 2\n" + TOML)  # which only a mount uses
    table = pandas.read_csv(f"runfs://alias/curve.csv::{toml}")
    assert_allclose(table[["x", "count", "value"]], analysis.curve(), 1e-5)
    np.save(tmp_path / "two.npy", 2 * FLAT)
    halved = vfs.open(toml, with_={"flat": tmp_path / "two.npy"}).array("alias/signal")
    assert_allclose(2 * halved, analysis.signal(), 1e-6)


def test_a_tree_keeps_the_file_as_it_was(tmp_path):
    toml = write_analysis(tmp_path)
    tree = vfs.open(toml)
    toml.write_text(TOML.replace("/ gain", "* 0"))
    assert not vfs.open(toml).array("alias/signal").any()
    assert "signal" in pickle.loads(pickle.dumps(tree)).listdir("alias")
    toml.unlink()
    assert_allclose(pickle.loads(pickle.dumps(tree)).array("alias/signal"), analysis.signal(), 1e-6)
    np.save(tmp_path / "flat.npy", 2 * FLAT)
    with pytest.raises(vfs.InputChanged):
        pickle.loads(pickle.dumps(tree)).array("alias/signal")


def test_what_is_missing_is_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"scan\.toml"):
        vfs.open(tmp_path / "scan.toml")
    with pytest.raises(FileNotFoundError, match="with dark"):
        vfs.open(write_analysis(tmp_path), with_={"dark": tmp_path / "nothing"})
