"""A run as a Ray dataset, with a row for each train."""

from vfs.api.extras import needs_extra

with needs_extra("ray"):
    import pyarrow  # noqa: F401
    import ray.data  # noqa: F401

from vfs.ray.datasource import RunDatasource, read_run

__all__ = ["RunDatasource", "read_run"]
