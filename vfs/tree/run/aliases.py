from vfs.layouts.context import Context
from vfs.layouts.euxfel.run import Run


def check_aliases(context: Context, run: Run | None) -> None:
    """At open: raise UsageError for a bad --alias or --aliases. `run` is the top one."""
