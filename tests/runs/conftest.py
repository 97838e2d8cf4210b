import pytest

from tests.support.runs_seen import seeing, write_sample


@pytest.fixture
def see():
    with seeing() as see:
        yield see


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A sound run that all tests share: change only a copy."""
    directory = tmp_path_factory.mktemp("sample") / "r0001"
    write_sample(directory)
    return directory
