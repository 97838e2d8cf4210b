import h5py
import pytest

HDF4 = b"\x0e\x03\x13\x01" + bytes(2000)


@pytest.mark.parametrize(
    ("name", "content", "said", "is_warning"),
    [
        ("old.nxs", HDF4, "HDF4, not HDF5", True),
        ("old.h5", HDF4, "HDF4, not HDF5", True),
        ("old.nxs", b"<?xml version='1.0'?><NXroot/>", "XML, not HDF5", True),
        ("old.nxs", bytes(2000), "not an HDF5 file", False),
        ("old.he5", b"", "not an HDF5 file", False),
    ],
    ids=range(5),
)
def test_another_format_under_an_hdf5_name(see, tmp_path, name, content, said, is_warning):
    (tmp_path / name).write_bytes(content)
    with h5py.File(tmp_path / "new.nxs", "w", userblock_size=512) as file:
        file["x"] = 7
    with open(tmp_path / "new.nxs", "r+b") as file:
        file.write(b"<?xml version='1.0'?>")
    tree = see(tmp_path)
    assert [path for path in tree.walk() if path.startswith("old")] == [name]
    assert not tree.exists(f"{name}.d") and tree.read(name) == content
    assert tree.array("new.nxs.d/x") == 7
    assert [(each.cause, each.is_warning) for each in tree.checked()] == [(said, is_warning)]
