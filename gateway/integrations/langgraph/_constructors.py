"""The classes that a program lets the saver call, because setting their fields would not make a working instance."""

import dataclasses
from typing import Any, TypeVar
from weakref import WeakSet

from pydantic import BaseModel, RootModel

from gateway import ConfigurationError
from gateway.integrations.langgraph import _classes
from gateway.integrations.langgraph._classes import DUMP_METHODS, Members

C = TypeVar("C", bound=type)

_allowed: WeakSet[type] = WeakSet()


def allow_constructor(kind: C) -> C:
    """Have every saver in this process load instances of exactly this class by calling it. It works as a decorator.

    Whoever can save a checkpoint then chooses the arguments of its constructor and validators.
    """
    if not isinstance(kind, type) or not (dataclasses.is_dataclass(kind) or _classes.has_dump_method(kind)):
        raise ConfigurationError(
            "allow_constructor takes a class: a dataclass, a pydantic model, or one with model_dump, dict or _asdict"
        )
    _allowed.add(kind)
    return kind


def arguments(value: Any) -> Members | None:
    """What to call the value's class with, if that is allowed."""
    if type(value) not in _allowed:
        return None
    if isinstance(value, BaseModel):
        dumped = value.model_dump(by_alias=True, round_trip=True)
        return {"root": dumped} if isinstance(value, RootModel) else dumped
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return dict(next(method for name in DUMP_METHODS if callable(method := getattr(value, name, None)))())


def call(name: str, members: Members) -> Any:
    """Raises LookupError unless this program has allowed the class."""
    kind = _classes.find(name)
    if kind not in _allowed:
        raise LookupError
    return kind(**members)
