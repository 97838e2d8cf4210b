"""The aliases that a proposal keeps for all of its runs."""

import errno
import os
from collections.abc import Iterator
from functools import partial

from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.inputs.aliases import NO_ALIASES, AliasSet, read_alias_file
from vfs.inputs.euxfel.run import Run
from vfs.inputs.filenames import ALIASES_IN_PROPOSAL, STORAGE_CLASSES, directory_facts

_FACILITY_ROOT = "/gpfs/exfel/exp"
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_DENIED = (errno.EACCES, errno.EPERM, errno.ELOOP)


def proposal_aliases(run: Run) -> AliasSet:
    """Read the aliases of the run's proposal. Raise `InputError` while their file doesn't answer.

    Everyone in a proposal edits that file, so a flaw there is only a warning.
    """
    context = run.context

    def warn(path: str, cause: str, consequence: str) -> None:
        context.problems.add(Problem(path, cause, consequence, is_warning=True))

    for proposal in _proposals(run):
        path = os.path.join(proposal, ALIASES_IN_PROPOSAL)
        try:
            aliases, flaws = read_alias_file(context.storage, context.listings.status(path), "in")
        except InputError as error:
            if error.code in _ABSENT:
                continue
            if error.code not in _DENIED:
                raise
            warn(path, error.cause, "its aliases are left out")
        except ValueError as error:
            warn(path, str(error), "its aliases are left out")
        else:
            for flaw in flaws:
                warn(path, flaw, "it is left out")
            return aliases
    return NO_ALIASES


def _proposals(run: Run) -> Iterator[str]:
    """Yield the directories that may be the run's proposal, by its typed and its real path."""
    typed = run.directory
    resolved = run.context.storage.call(typed, partial(os.path.realpath, typed))
    for path in dict.fromkeys([typed, resolved]):
        proposal, storage_class = os.path.split(os.path.dirname(path))
        if storage_class in STORAGE_CLASSES:
            yield proposal
    # At the facility, raw/ and proc/ are links to other filesystems.
    facts = directory_facts(typed, resolved)
    if facts["proposal"] is not None:
        root = os.environ.get("EXTRA_DATA_DATA_ROOT", _FACILITY_ROOT)
        yield f"{root}/{facts['instrument']}/{facts['cycle']}/p{facts['proposal']:06}"
