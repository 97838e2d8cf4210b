from tests.bench.conftest import bare_environment, scratch
from tests.conftest import private_cache_directory, see

__all__ = ["bare_environment", "private_cache_directory", "scratch", "see"]
