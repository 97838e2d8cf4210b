import pytest

from tests.support.sample_run import write_sample


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A sound run that all tests share: change only a copy."""
    directory = tmp_path_factory.mktemp("sample") / "r0001"
    write_sample(directory)
    return directory
