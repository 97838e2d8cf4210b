# First, so that pytest rewrites the assertions in tests.support.
from tests.conftest import private_cache_directory, see  # isort: skip
from tests.bench.conftest import bare_environment, scratch

__all__ = ["bare_environment", "private_cache_directory", "scratch", "see"]
