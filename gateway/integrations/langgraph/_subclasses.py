"""Subclasses of the types that can be stored. The value is stored as its base type's, with a note of its class.

Loading makes the instance with the base type's code alone.
"""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any
from uuid import UUID

from pydantic import SecretBytes, SecretStr

from gateway.integrations.langgraph import _classes
from gateway.integrations.langgraph._classes import Members
from gateway.integrations.langgraph._libraries import URLS
from gateway.integrations.langgraph._scalars import ADDRESSES

_IN_JSON = (str, int, float, list, tuple, dict)
_MUTABLE = (list, dict, set)
_MOMENTS = (datetime, date, time, timedelta)
_SECRETS = (SecretStr, SecretBytes)
_IN_PYTHON = (UUID, PosixPath, WindowsPath, PurePosixPath, PureWindowsPath, *ADDRESSES, *URLS.values(), *_SECRETS)
_BASES = frozenset({*_IN_JSON, set, *_MOMENTS, *_IN_PYTHON, frozenset, deque, Decimal})

_FACTORIES = {kind.__name__: kind for kind in (*_IN_JSON, bool, set, frozenset, deque, Counter, OrderedDict, Decimal)}
"""All that a loaded `defaultdict` may call."""


def notes(value: Any) -> Members:
    """What `recast` needs. Empty if the value is to come back as its base type."""
    kind = type(value)
    base = _base(kind)
    if base in (None, kind) or _classes.has_finaliser(kind) or (base in _IN_JSON and not _class_matters(value)):
        return {}
    held = {} if base in _SECRETS else _classes.attributes(value, base)
    if isinstance(value, str) and held:  # they may be pieces of the text, in which a secret would not be recognised
        return {}
    found: Members = {"class": _classes.name_of(kind), "private": held}
    if isinstance(value, defaultdict) and value.default_factory is not None:
        found["factory"] = next((name for name, known in _FACTORIES.items() if known is value.default_factory), None)
        if found["factory"] is None:
            return {}
    return {name: note for name, note in found.items() if note}


def recast(value: Any, notes: Members) -> Any:
    """Raises LookupError unless the noted class is defined in this program, and extends the value's type."""
    kind = _classes.find(notes["class"])
    base = _base(kind)
    if base is not type(value) or _classes.has_finaliser(kind):
        raise LookupError
    instance = _copy(value, OrderedDict if issubclass(kind, OrderedDict) else base, kind)
    if issubclass(kind, defaultdict) and "factory" in notes:
        object.__setattr__(instance, "default_factory", _FACTORIES[notes["factory"]])
    held = notes.get("private", {})
    return _classes.fill(instance, {name: member for name, member in held.items() if name != "default_factory"})


def _base(kind: type) -> Any:
    return next((base for base in kind.__mro__ if base in _BASES), None)


def _class_matters(value: Any) -> bool:
    """Most subclasses of JSON's own types are conveniences. LangGraph keeps only those that a model's field can be."""
    in_models = hasattr(value, "__get_pydantic_core_schema__") or hasattr(value, "__get_validators__")
    return in_models or isinstance(value, Counter | OrderedDict | defaultdict) or dataclasses.is_dataclass(value)


def _copy(value: Any, base: Any, kind: Any) -> Any:
    if base in _IN_PYTHON:
        return _classes.fill(object.__new__(kind), _classes.attributes(value))
    if base in _MOMENTS:
        return base.__new__(kind, *value.__reduce_ex__(4)[1])
    if base is OrderedDict:
        ordered: Any = dict.__new__(kind)
        for key, member in value.items():
            OrderedDict.__setitem__(ordered, key, member)
        return ordered
    if base is deque or base in _MUTABLE:
        instance = base.__new__(kind)
        base.__init__(instance, value, *([value.maxlen] if base is deque else []))
        return instance
    return base.__new__(kind, value)
