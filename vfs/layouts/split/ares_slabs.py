"""Whether the slabs of ARES parts are as FFTW dealt them, and as the parts say they are."""

from collections.abc import Iterable, Sequence

from vfs.layouts.split.parts import Part
from vfs.layouts.split.plan import item_in

_START, _COUNT = "/scalars/startN0", "/scalars/localN0"


def planes_of(part: Part, path: str) -> int:
    return (item_in(part, path).shape or (0,))[0]


def check_claims(parts: Sequence[Part], paths: Iterable[str]) -> None:
    """These fields' slabs against each part's startN0 and localN0."""
    claims = [(_claim(part, _START), _claim(part, _COUNT)) for part in parts]
    # After SPECIAL_RESUME, every rank writes what rank 0 of the earlier job had.
    if len(set(claims)) == 1 and not claims[0][0]:
        return
    for path in paths:
        before = 0
        for part, (start, count) in zip(parts, claims, strict=True):
            planes = planes_of(part, path)
            if count not in (None, planes):
                raise part.fault(f"localN0 is {count}, but {path} has {_counted(planes)} here")
            if planes and start is not None and start != before:
                fault = "they overlap" if start < before else "that leaves a hole"
                raise part.fault(
                    f"startN0 is {start}, but the parts before have {_counted(before)}: {fault}"
                )
            before += planes


def refuse_short_slab(parts: Sequence[Part], path: str, total: int) -> None:
    """For parts with too few planes. Once a rank gets less than a full share, later ranks get
    none, so a further part would not make up for it.
    """
    counts = [planes_of(part, path) for part in parts]
    for part, planes in zip(parts[:-1], counts, strict=False):
        if planes < max(counts):
            raise part.fault(
                f"{path} has {_counted(planes)} here, where a full slab has {max(counts)}, "
                f"and the parts have only {sum(counts)} of its {total} planes"
            )


def _claim(part: Part, path: str) -> int | None:
    return part.integer(path) if path in part.items else None


def _counted(planes: int) -> str:
    return f"{planes} plane{'s' * (planes != 1)}"
