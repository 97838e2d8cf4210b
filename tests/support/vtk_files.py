"""VTK's XML files, as VTK's own readers see them."""

from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import vtk_to_numpy

_READERS = {
    ".vti": vtkIOXML.vtkXMLImageDataReader,
    ".vtr": vtkIOXML.vtkXMLRectilinearGridReader,
    ".vts": vtkIOXML.vtkXMLStructuredGridReader,
    ".vtp": vtkIOXML.vtkXMLPolyDataReader,
}


class VtkFile(NamedTuple):
    fields: dict  # each has a row for each of `places`
    places: np.ndarray  # x, y and z of each point, or of the centre of each cell
    has_cell_data: bool
    cell_count: int
    time: float | None


def read_vtk(path):
    reader, errors = _READERS[path.suffix](), []
    reader.AddObserver("ErrorEvent", lambda *event: errors.append(event))
    reader.SetFileName(str(path))
    reader.Update()
    assert not errors
    data = reader.GetOutput()
    has_cell_data = data.GetCellData().GetNumberOfArrays() > 0
    if has_cell_data:
        arrays = data.GetCellData()
        places = [_centre(data, cell) for cell in range(data.GetNumberOfCells())]
    else:
        arrays = data.GetPointData()
        places = [data.GetPoint(point) for point in range(data.GetNumberOfPoints())]
    fields = {
        arrays.GetArrayName(at): vtk_to_numpy(arrays.GetArray(at)).copy()
        for at in range(arrays.GetNumberOfArrays())
    }
    time = data.GetFieldData().GetArray("TimeValue")
    places = np.reshape(places, (-1, 3))
    return VtkFile(
        fields, places, has_cell_data, data.GetNumberOfCells(), time and time.GetValue(0)
    )


def _centre(data, cell):
    corners = data.GetCell(cell).GetPointIds()
    return np.mean([data.GetPoint(corners.GetId(at)) for at in range(corners.GetNumberOfIds())], 0)


def read_collection(text):
    """Return the time and the file of each step in a .pvd, for which only ParaView has a reader."""
    steps = ElementTree.fromstring(text).iter("DataSet")
    return [(float(step.get("timestep")), step.get("file")) for step in steps]
