"""`.f32.EXT`: any format, of the array cast to float32."""

import numpy as np

from vfs.arrays.views import cast
from vfs.formats.base import Format, Subject

_FLOAT32 = np.dtype("<f4")


def _as_float32(subject: Subject) -> Subject:
    return Subject(cast(subject.array, _FLOAT32), subject.scope, subject.cache, subject.train_id)


def float32_variant(plain: Format) -> Format:
    def accepts(subject: Subject) -> bool:
        return subject.array.nominal_dtype.kind in "biuf" and plain.accepts(_as_float32(subject))

    return Format(
        f"f32.{plain.extension}",
        lambda subject: plain.build(_as_float32(subject)),
        accepts,
        lambda subject: plain.is_arithmetic(_as_float32(subject)),
        lambda subject: _as_float32(subject).array,
    )
