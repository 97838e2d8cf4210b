import pytest

from tests.support.runs import write_run
from tests.support.sharing import SOURCES, TRAINS


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "r0001", SOURCES, TRAINS, trains_per_file=3)
    return tmp_path / "r0001"
