"""Encodes the results of jobs as JSON. Unlike a pickle, decoding it can only build data."""

import base64
import sys
from typing import Any

import numpy as np

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "frozenset": frozenset}


def encode(value: object) -> Any:
    """Return a value's JSON form. Raise TypeError if it wouldn't come back the same."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, np.dtype):
        return ["dtype", _describe_dtype(value)]
    if isinstance(value, np.ndarray):
        return ["array", _describe_dtype(value.dtype), value.shape, encode(value.tobytes())]
    if isinstance(value, dict) and kind is dict:
        return ["dict", *([encode(key), encode(item)] for key, item in value.items())]
    if isinstance(value, list | tuple | frozenset):
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(encode, value)]
        if _record_class(kind.__module__, kind.__name__) is kind:
            return ["record", kind.__module__, kind.__name__, *map(encode, value)]
    raise TypeError(f"can't keep a {kind.__name__} in the index cache")


def decode(encoded: Any) -> Any:
    """Return the value, or raise ValueError, TypeError or LookupError for an invalid form."""
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    if tag == "bytes":
        return base64.b64decode(parts[0])
    if tag == "dtype":
        return _build_dtype(parts[0])
    if tag == "array":
        return np.frombuffer(decode(parts[2]), _build_dtype(parts[0])).reshape(parts[1])
    if tag == "dict":
        return {decode(key): decode(item) for key, item in parts}
    if tag == "record":
        return _record_class(parts[0], parts[1])._make(map(decode, parts[2:]))
    return _CONTAINERS[tag](map(decode, parts))


def _record_class(module: str, name: str) -> Any:
    """Return a named tuple class of ours, from a module that is loaded already."""
    found = vars(sys.modules[module]).get(name) if module.startswith("vfs.") else None
    if not (isinstance(found, type) and issubclass(found, tuple) and hasattr(found, "_make")):
        raise TypeError(f"{module}.{name} is not a record")
    return found


def _describe_dtype(dtype: np.dtype[Any]) -> Any:
    if dtype.hasobject or dtype.metadata:
        raise TypeError(f"can't keep {dtype} in the index cache")
    if dtype.subdtype:
        return [_describe_dtype(dtype.base), dtype.shape]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
    return {
        "names": dtype.names,
        "formats": [_describe_dtype(dtype[name]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }


def _build_dtype(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        described = (_build_dtype(described[0]), tuple(described[1]))
    elif isinstance(described, dict):
        described = described | {"formats": [_build_dtype(each) for each in described["formats"]]}
    dtype: np.dtype[Any] = np.dtype(described)
    if dtype.hasobject:
        raise TypeError("objects in the index cache")
    return dtype
