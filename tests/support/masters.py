"""Master files of Eiger detectors, in the layouts that beamlines write."""

import h5py
import hdf5plugin
import numpy as np

DATA = "x_master.h5.d/entry/data/data"
DETECTOR = "instrument/detector"
CLASSES = {
    "": "NXentry",
    "data": "NXdata",
    "instrument": "NXinstrument",
    "instrument/beam": "NXbeam",
    DETECTOR: "NXdetector",
    f"{DETECTOR}/module": "NXdetector_module",
    "sample": "NXsample",
}
COMMON = {
    "instrument/beam/incident_wavelength": (0.9763, "angstrom"),
    f"{DETECTOR}/description": np.bytes_("Dectris Eiger 1M"),
    f"{DETECTOR}/detector_number": "E-02-0100",
    f"{DETECTOR}/sensor_material": "Si",
    f"{DETECTOR}/sensor_thickness": (450e-6, "m"),
    f"{DETECTOR}/count_time": (0.0099, "s"),
    f"{DETECTOR}/frame_time": (0.01, "s"),
    f"{DETECTOR}/detectorSpecific/data_collection_date": "2024-05-06T07:08:09.100+02:00",
}


def counts(count, shape=(6, 8), dtype="u4"):
    """Frames whose values depend on their position, and are no marks."""
    values = np.arange(count * np.prod(shape)).reshape(count, *shape) ** 2
    return (values % min(60001, np.iinfo(dtype).max - 2)).astype(dtype)


def older_fields(count):
    """As the firmware wrote them before NXmx: no chains, and axes known by their names."""
    return COMMON | {
        f"{DETECTOR}/detector_distance": (120.5, "mm"),
        f"{DETECTOR}/x_pixel_size": (np.float32(75e-6), "m"),
        f"{DETECTOR}/y_pixel_size": (np.float32(75e-6), "m"),
        f"{DETECTOR}/beam_center_x": (4.25, "pixel"),
        f"{DETECTOR}/beam_center_y": (3.5, "pixels"),
        f"{DETECTOR}/detectorSpecific/countrate_correction_count_cutoff": 65000,
        f"{DETECTOR}/detectorSpecific/nimages": count,
        "sample/goniometer/omega": (10 + 0.25 * np.arange(count), "degree"),
    }


def step(kind, values, units, vector, depends_on=".", **more):
    attributes = {"transformation_type": kind, "vector": vector, "depends_on": depends_on}
    return values, {"units": units, **attributes, **more}


def nxmx_fields(count, shape=(6, 8), two_theta=0.0, spindle=(-1, 0, 0), **angles):
    """A kappa goniometer and a detector on an arm. `angles` are by the axes' names."""
    angles = {"omega": 10 + 0.25 * np.arange(count), "kappa": [0.0], "phi": [0.0]} | angles
    stages, module = "/entry/sample/transformations", f"{DETECTOR}/module"
    arm = f"/entry/{DETECTOR}/transformations"
    kappa = (-np.cos(0.87), np.sin(0.87), 0)
    corner = {"offset": (0.3, 0.2, 0), "offset_units": "mm"}
    return COMMON | {
        "definition": "NXmx",
        f"{DETECTOR}/saturation_value": 65000,
        f"{DETECTOR}/underload_value": 0,
        f"{DETECTOR}/depends_on": f"{arm}/z",
        f"{arm}/two_theta": step("rotation", [two_theta], "deg", (-1, 0, 0)),
        f"{arm}/z": step("translation", [120.5], "mm", (0, 0, 1), "two_theta"),
        f"{module}/data_origin": [0, 0],
        f"{module}/data_size": shape,
        f"{module}/module_offset": step("translation", 0.0, "m", (1, 0, 0), f"{arm}/z", **corner),
        f"{module}/fast_pixel_direction": step(
            "translation", 75e-6, "m", (-1, 0, 0), "module_offset"
        ),
        f"{module}/slow_pixel_direction": step(
            "translation", 75e-6, "m", (0, -1, 0), "module_offset"
        ),
        "sample/depends_on": f"{stages}/phi",
        f"{stages}/phi": step("rotation", angles["phi"], "deg", spindle, f"{stages}/kappa"),
        f"{stages}/kappa": step("rotation", angles["kappa"], "deg", kappa, f"{stages}/x"),
        f"{stages}/x": step("translation", np.arange(count) * 5.0, "um", (1, 0, 0), "omega"),
        f"{stages}/omega": step("rotation", angles["omega"], "deg", spindle),
    }


def write_master(directory, frames, fields, per_file=3, virtual=None):
    """Write `x_master.h5` and its data files.

    `fields` lie below /entry. Each is a value, a value with its units or attributes, or None for
    none. `virtual` is the type of a virtual dataset over the data files.
    """
    with h5py.File(directory / "x_master.h5", "w") as master:
        entry = master.create_group("entry")
        for path, field in fields.items():
            value, more = field if isinstance(field, tuple) and is_described(field) else (field, {})
            if value is not None:
                entry[path] = value
            if more:
                entry[path].attrs.update({"units": more} if isinstance(more, str) else more)
        layout = h5py.VirtualLayout(frames.shape, virtual or frames.dtype)
        for number, start in enumerate(range(0, len(frames), per_file), 1):
            name, part = f"x_data_{number:06}.h5", frames[start : start + per_file]
            with h5py.File(directory / name, "w") as file:
                packing = {"chunks": (1, *part.shape[1:]), **hdf5plugin.Bitshuffle()}
                file.create_dataset("entry/data/data", data=part, **packing)
            link = f"/entry/data/data_{number:06}"
            master[link] = h5py.ExternalLink(name, "/entry/data/data")
            layout[start : start + len(part)] = h5py.VirtualSource(".", link, part.shape)
        if virtual:
            master.create_virtual_dataset("entry/data/data", layout)
            entry["data"].attrs["signal"] = "data"
        for path, nx_class in CLASSES.items():
            if f"entry/{path}" in master:
                master[f"entry/{path}"].attrs["NX_class"] = nx_class


def is_described(field):
    return isinstance(field[1], str | dict)
