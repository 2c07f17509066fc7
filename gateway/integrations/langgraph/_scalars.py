"""The standard library's values that JSON lacks, each as a name and a plain value."""

import ipaddress
import re
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import SecretBytes, SecretStr

Members = dict[str, Any]

_SURROGATE = re.compile("([\ud800-\udfff])")
ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{kind}") for version in "46" for kind in ("Interface", "Address", "Network")
]
_AS_TEXT = (UUID, Decimal, complex, *ADDRESSES)

IMMUTABLE = (bytes, date, time, timedelta, timezone, ZoneInfo, PurePath, re.Pattern, Fraction, *_AS_TEXT)


def take_apart(value: Any) -> tuple[str, Members] | None:
    """A type's name and members, the chief one under `value`: redaction reads that as the value of the outer key."""
    if isinstance(value, bytes | bytearray | memoryview):
        return "bytearray" if isinstance(value, bytearray) else "bytes", _as_text(bytes(value))
    if isinstance(value, SecretBytes):
        members = _as_text(value.get_secret_value())
        return "SecretBytes", members | {"value": SecretStr(members["value"])}
    if isinstance(value, set | frozenset):
        return "set" if isinstance(value, set) else "frozenset", {"value": list(value)}
    if isinstance(value, deque):
        return "deque", {"value": list(value), "maxlen": value.maxlen}
    if isinstance(value, datetime | time):
        return "datetime" if isinstance(value, datetime) else "time", _moment_members(value)
    if isinstance(value, date):
        return "date", {"value": value.isoformat()}
    if isinstance(value, timedelta):
        return "timedelta", {"value": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, timezone):
        return "timezone", {"value": value.utcoffset(None)} | ({"name": value.tzname(None)} if _is_named(value) else {})
    if isinstance(value, Fraction):
        return "Fraction", {"value": [value.numerator, value.denominator]}
    if isinstance(value, ZoneInfo):
        return "ZoneInfo", {"value": value.key}
    if isinstance(value, PurePath):
        pure = "PureWindowsPath" if isinstance(value, PureWindowsPath) else "PurePosixPath"
        return "Path" if isinstance(value, Path) else pure, {"value": str(value)}
    if isinstance(value, re.Pattern):
        return "Pattern", {"value": value.pattern, "flags": value.flags}
    return next(((kind.__name__, {"value": str(value)}) for kind in _AS_TEXT if isinstance(value, kind)), None)


def has_surrogates(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def split_at_surrogates(text: str) -> list[str | int]:
    return [ord(piece) if number % 2 else piece for number, piece in enumerate(_SURROGATE.split(text))]


def _as_text(data: bytes) -> Members:
    """Not base64, in which a secret would pass unseen."""
    try:
        return {"value": data.decode()}
    except UnicodeDecodeError:
        return {"value": data.decode("latin-1"), "binary": True}


def _is_named(zone: Any) -> bool:
    return isinstance(zone, timezone) and zone.tzname(None) != timezone(zone.utcoffset(None)).tzname(None)


def _moment_members(moment: datetime | time) -> Members:
    """Of any other kind of zone, the text has the offset."""
    if isinstance(moment.tzinfo, ZoneInfo) or _is_named(moment.tzinfo):
        return {"value": moment.isoformat(), "zone": moment.tzinfo, "fold": moment.fold}
    return {"value": moment.isoformat()} | ({"fold": 1} if moment.fold else {})


def _bytes(value: str, binary: bool = False) -> bytes:
    return value.encode("latin-1" if binary else "utf-8")


def _moment(kind: type[datetime | time]) -> Callable[..., datetime | time]:
    def build(value: str, zone: ZoneInfo | timezone | None = None, fold: int = 0) -> datetime | time:
        moment = kind.fromisoformat(value)
        return moment.replace(tzinfo=zone or moment.tzinfo, fold=fold)

    return build


def _from_value(kind: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value: kind(value)


_TAKE_ONE_VALUE = (float, set, frozenset, ZoneInfo, Path, PurePosixPath, PureWindowsPath, SecretStr)

BUILDERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: _from_value(kind) for kind in (*_TAKE_ONE_VALUE, *_AS_TEXT)},
    "None": lambda: None,
    "sequence": lambda value: value,
    "str": lambda value: "".join(piece if isinstance(piece, str) else chr(piece) for piece in value),
    "bytes": _bytes,
    "bytearray": lambda **members: bytearray(_bytes(**members)),
    "SecretBytes": lambda value, binary=False: SecretBytes(_bytes(value.get_secret_value(), binary)),
    "deque": lambda value, maxlen: deque(value, maxlen),
    "datetime": _moment(datetime),
    "time": _moment(time),
    "date": _from_value(date.fromisoformat),
    "timedelta": lambda value: timedelta(*value),
    "Pattern": lambda value, flags: re.compile(value, flags),
    "timezone": lambda value, name=None: timezone(value) if name is None else timezone(value, name),
    "Fraction": lambda value: Fraction(*map(int, value)),
}
