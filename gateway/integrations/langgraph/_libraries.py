"""NumPy's, pandas's and pydantic's values, each as a name and plain members. Only their own values import them."""

import importlib
import sys
from collections.abc import Callable
from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

import pydantic_core
from pydantic import SecretBytes, SecretStr, networks

Members = dict[str, Any]

URLS: dict[str, type] = {
    name: kind
    for module in (pydantic_core, networks)
    for name in module.__all__
    if name.endswith(("Url", "Dsn")) and isinstance(kind := getattr(module, name), type)
}


def take_apart(value: Any) -> tuple[str, Members] | None:
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if hasattr(type(value), "mask"):
            return "masked_array", {"value": value.data, "mask": value.mask, "fill": value.fill_value}
        return "ndarray" if isinstance(value, numpy.ndarray) else "numpy", _array_members(numpy.asarray(value))
    if (pandas := sys.modules.get("pandas")) and (found := _pandas_scalar(pandas, value)):
        return found
    if v1 := sys.modules.get("pydantic.v1"):
        if isinstance(value, v1.SecretStr | v1.SecretBytes):
            secret = value.get_secret_value()
            return "v1_secret", {"value": SecretStr(secret) if isinstance(secret, str) else SecretBytes(secret)}
        if isinstance(value, v1.AnyUrl):  # only its text: a secret in one of its parts might not be recognised
            kind = next(kind for kind in type(value).__mro__ if kind.__module__ == v1.AnyUrl.__module__)
            return "v1_url", {"value": str.__str__(value), "kind": kind.__name__}
    url = next((kind for kind in type(value).__mro__ if URLS.get(kind.__name__) is kind), None)
    return (url.__name__, {"value": str(value)}) if url else None


def _array_members(array: Any) -> Members:
    dtype = array.dtype
    members = {"dtype": "T" if dtype.kind == "T" else dtype.str, "shape": list(array.shape)}
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        members["order"] = "F"
    value: Any
    if dtype.names:
        value = {name: array[name] for name in dtype.names}
    elif dtype.kind in "mM":
        value = array.astype("int64").tolist()
    elif dtype.char == "g":  # more digits than a float holds
        value = array.astype(str).tolist()
    elif dtype.char == "G":
        value = [array.real, array.imag]
    else:
        value = (array.ravel() if dtype.kind == "O" else array).tolist()
    return {"value": value, **members}


def _ndarray(value: Any, dtype: str, shape: list[int], order: Any = "C") -> Any:
    import numpy

    kind = numpy.dtype(dtype)
    if isinstance(value, dict):
        array = numpy.empty(shape, [(name, part.dtype, part.shape[len(shape) :]) for name, part in value.items()])
        for name, part in value.items():
            array[name] = part
    elif kind.kind in "mM":
        array = numpy.array(value, "int64").view(kind.newbyteorder("=")).astype(kind)
    elif kind.char == "G":
        array = numpy.empty(shape, kind)
        array.real, array.imag = value
    elif kind.kind == "O":
        array = numpy.fromiter(value, kind)
    elif (
        kind.kind in "SUV" and (widest := numpy.array(value, "U" if kind.kind == "U" else "S")).itemsize > kind.itemsize
    ):
        array = widest  # a placeholder may be longer than its secret, and must not be cut short
    else:
        array = numpy.array(value, kind)
    return numpy.asarray(array.reshape(shape), order=order)


def _masked_array(value: Any, mask: Any, fill: Any) -> Any:
    return importlib.import_module("numpy.ma").masked_array(
        value, mask if mask.shape or mask else False, fill_value=fill
    )


def _pandas_scalar(pandas: Any, value: Any) -> tuple[str, Members] | None:
    """These pass for the standard library's, but have nanoseconds. Frames and series are not stored."""
    if value is pandas.NaT:
        return "NaT", {}
    if isinstance(value, pandas.Timedelta):
        return "Timedelta", {"value": value.asm8}
    if not isinstance(value, pandas.Timestamp):
        return None
    known = value.tzinfo is None or isinstance(value.tzinfo, ZoneInfo | timezone)
    return "Timestamp", {"value": value.asm8, "zone": value.tzinfo if known else timezone(value.utcoffset())}


def _timestamp(value: Any, zone: Any) -> Any:
    moment = importlib.import_module("pandas").Timestamp(value)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _url(kind: Callable[[str], Any]) -> Callable[..., Any]:
    def build(value: str) -> Any:
        url = kind(value)
        return url if str(url) == value else value  # percent-encoding would disguise a placeholder

    return build


def _v1_url(value: str, kind: str) -> Any:
    from pydantic import v1

    url = vars(v1.networks)[kind]
    if not issubclass(url, v1.AnyUrl):
        raise LookupError
    return _url(lambda text: v1.parse_obj_as(url, text))(value)


def _v1_secret(value: SecretStr | SecretBytes) -> Any:
    from pydantic import v1

    secret = value.get_secret_value()
    return v1.SecretStr(secret) if isinstance(secret, str) else v1.SecretBytes(secret)


BUILDERS: dict[str, Callable[..., Any]] = {
    **{name: _url(kind) for name, kind in URLS.items()},
    "v1_url": _v1_url,
    "v1_secret": _v1_secret,
    "ndarray": _ndarray,
    "numpy": lambda **members: _ndarray(**members)[()],
    "masked_array": _masked_array,
    "NaT": lambda: importlib.import_module("pandas").NaT,
    "Timedelta": lambda value: importlib.import_module("pandas").Timedelta(value),
    "Timestamp": _timestamp,
}
