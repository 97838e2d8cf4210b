"""What jobs can open and read, and what they say where they can't."""

import h5py
import numpy as np
import pytest

from vfs.base.errors import InputError

h5t = h5py.h5t


@pytest.mark.parametrize("locking", [True, False, "best-effort", None])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_files_that_the_program_holds(tmp_path, see, locking, mode):
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource("held.h5", "x", (3,))
    with h5py.File(tmp_path / "held.h5", "w") as file, h5py.File(tmp_path / "a.h5", "w") as other:
        file["x"] = [4, 5, 6]
        other["link"] = h5py.ExternalLink("held.h5", "x")
        other.create_virtual_dataset("virtual", layout)
    with h5py.File(tmp_path / "held.h5", mode, locking=locking) as held:
        seen = see(tmp_path)
        for path in ("held.h5.d/x", "a.h5.d/link", "a.h5.d/virtual"):
            assert seen.array(path).tolist() == [4, 5, 6]
        assert held["x"][1] == 5


def tagged():
    opaque = h5t.create(h5t.OPAQUE, 4)
    opaque.set_tag(b"blob")
    return opaque


def record(*members):
    built, offset = h5t.create(h5t.COMPOUND, sum(each.get_size() for each in members)), 0
    for member in members:
        built.insert(b"at%d" % offset, offset, member)
        offset += member.get_size()
    return built


@pytest.mark.parametrize("layout", [h5py.h5d.CONTIGUOUS, h5py.h5d.COMPACT])
def test_opaque_values_and_bit_fields_are_their_stored_bytes(tmp_path, see, layout):
    text = h5t.C_S1.copy()
    text.set_size(4)  # ends in a zero, so that HDF5 converts it
    kinds = [tagged(), h5t.STD_B8BE, h5t.STD_B16BE, h5t.STD_B32LE, h5t.STD_B64BE]
    kinds += [h5t.array_create(tagged(), (2,)), record(tagged(), h5t.STD_B32BE)]
    kinds += [record(text, record(h5t.array_create(h5t.STD_B8BE, (4,))))]
    stored = np.arange(1, 25, dtype="u1") * np.resize(np.array([1, 1, 1, 0], "u1"), 24)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_layout(layout)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, kind in enumerate(kinds):
            space = h5py.h5s.create_simple((24 // kind.get_size(),))
            dataset = h5py.h5d.create(file.id, b"%d" % number, kind, space, creation)
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, stored, kind)
    seen = see(tmp_path)
    for number in range(len(kinds)):
        assert seen.array(f"a.h5.d/{number}").tobytes() == stored.tobytes(), number
    assert seen.array("a.h5.d/2")[0] == 0x0102
    assert seen.checked(deep=True) == []


def test_a_missing_filter_is_named(tmp_path, see):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (4,), "compression": 305, "allow_unknown_filter": True}
        file.create_dataset("x", (4,), "i4", **options).id.write_direct_chunk((0,), bytes(16))
    with pytest.raises(InputError, match=r"filter 305.*isn't installed"):
        see(tmp_path).array("a.h5.d/x")


def test_the_file_behind_a_broken_link_is_named(tmp_path, see):
    h5py.File(tmp_path / "empty.h5", "w").close()
    (tmp_path / "junk.dat").write_bytes(bytes(4000))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("gone.h5", "empty.h5", "junk.dat"):
            file[name[0]] = h5py.ExternalLink(name, "/entry/data")
        file["soft"] = h5py.SoftLink("g/below")
    seen = see(tmp_path)
    assert seen.names("a.h5.d") == []
    empty, gone, junk, soft = seen.problems()
    assert f"/e: its data is in {tmp_path}/empty.h5: /entry/data: " in empty
    assert f"/j: its data is in {tmp_path}/junk.dat: " in junk
    for line in (gone, soft):
        assert f"{tmp_path}/gone.h5: No such file" in line
