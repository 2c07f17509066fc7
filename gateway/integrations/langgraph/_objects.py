"""Instances of data classes as their fields, and back again.

Loading never imports the module that a checkpoint names and never calls the class: it makes a bare instance of a
pydantic model, dataclass or named tuple that the program has already defined, and sets its fields.
"""

import dataclasses
import sys
from enum import Enum, Flag
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from langchain_core import documents, messages
from langgraph.store.base import Item, SearchItem
from langgraph.types import Send
from pydantic import BaseModel
from pydantic_core import PydanticUndefined

Members = dict[str, Any]

_WITH_SLOTS: dict[type, tuple[str, ...]] = {
    Send: Send.__slots__,
    Item: Item.__slots__,
    SearchItem: Item.__slots__ + SearchItem.__slots__,
}
_MESSAGES: dict[str, type] = {
    name: getattr(messages, name) for name in messages.__all__ if name.endswith(("Message", "MessageChunk"))
}
_SHORT_NAMED = {name: kind for name, kind in _MESSAGES.items() if isinstance(kind, type)} | {
    "Document": documents.Document
}
_SHORT_NAMES = {kind: name for name, kind in _SHORT_NAMED.items()}

_saved_here: WeakValueDictionary[str, type] = WeakValueDictionary()
"""Classes defined inside a function can be found in no module."""


def take_apart(value: Any) -> tuple[str, Members, Members] | None:
    """The class's name, the fields, and what else a pydantic model remembers."""
    kind: Any = type(value)
    if kind in _SHORT_NAMES:  # a long chat would otherwise be mostly empty defaults
        defaults = _defaults(kind)
        given = {
            name: field
            for name, field in list(value.__dict__.items())
            if name in defaults and (type(field) is not type(defaults[name]) or field != defaults[name])
        }
        return _SHORT_NAMES[kind], given | (value.__pydantic_extra__ or {}), {}
    if isinstance(value, BaseModel):
        return _name(kind), *_model_members(value)
    if isinstance(value, Enum):
        members = {"value": value.value}
    elif kind in _WITH_SLOTS:
        members = {name: getattr(value, name) for name in _WITH_SLOTS[kind]}
    elif _is_named_tuple(kind):
        members = dict(zip(value._fields, value, strict=True))
    elif dataclasses.is_dataclass(kind):
        members = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
        members |= {name: field for name, field in getattr(value, "__dict__", {}).items() if name[:2] != "__"}
    else:
        return None
    return _name(kind), members, {}


def rebuild(name: str, members: Members, notes: Members) -> Any:
    """Raises LookupError unless the name is that of a data class that this program has defined."""
    kind: Any = _SHORT_NAMED.get(name) or _in_modules(name) or _saved_here.get(name)
    kind = kind or _in_modules(name.partition("[")[0])  # a generic model that is not specialised here yet
    if kind is None:
        raise LookupError
    if issubclass(kind, BaseModel):
        return _model(kind, members, notes)
    if issubclass(kind, Flag):
        return kind(members["value"])
    if issubclass(kind, Enum):
        return [member for member in kind if member.value == members["value"]].pop()
    if _is_named_tuple(kind):
        values = kind._field_defaults | members
        return tuple.__new__(kind, [values[field] for field in kind._fields])
    if kind in _WITH_SLOTS:
        return _instance(kind, {slot: members.get(slot) for slot in _WITH_SLOTS[kind]})
    if dataclasses.is_dataclass(kind):
        return _dataclass(kind, members)
    raise LookupError


def is_data_class(kind: type) -> bool:
    return issubclass(kind, BaseModel | Enum) or _is_named_tuple(kind) or dataclasses.is_dataclass(kind)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_field_defaults")


def _name(kind: type) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}"
    _saved_here[name] = kind
    return name


def _in_modules(name: str) -> type | None:
    steps = name.split(".")
    for length in range(len(steps) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(steps[:length]))
        for step in steps[length:]:
            found = getattr(found, "__dict__", {}).get(step)  # not getattr(found, step), which a module can hook
        if isinstance(found, type):
            return found
    return None


@cache
def _defaults(kind: type[BaseModel]) -> Members:
    return {name: field.get_default(call_default_factory=True) for name, field in kind.model_fields.items()}


def _model_members(model: BaseModel) -> tuple[Members, Members]:
    fields, values = type(model).model_fields, model.__dict__
    members = {name: values[name] for name, field in fields.items() if name in values and not field.exclude}
    notes = {
        "unset": [place for place, name in enumerate(members) if name not in model.model_fields_set],
        "private": dict(model.__pydantic_private__ or {}),
    }
    return members | (model.__pydantic_extra__ or {}), {name: note for name, note in notes.items() if note}


def _model(kind: type[BaseModel], members: Members, notes: Members) -> BaseModel:
    values: Members = {}
    for name, field in kind.model_fields.items():
        if name in members:
            values[name] = members[name]
        elif not field.is_required():
            values[name] = field.get_default(call_default_factory=True, validated_data=values)
    unset = notes.get("unset", ())
    slots: Members = {
        "__dict__": values,
        "__pydantic_fields_set__": {name for place, name in enumerate(members) if place not in unset},
    }
    if not kind.__pydantic_root_model__:
        extra = {name: member for name, member in members.items() if name not in values}
        slots["__pydantic_extra__"] = extra if kind.model_config.get("extra") == "allow" else None
        slots["__pydantic_private__"] = _private(kind, notes.get("private", {}))
    model: BaseModel = _instance(kind, slots)
    return model


def _private(kind: type[BaseModel], stored: Members) -> Members | None:
    if not kind.__private_attributes__:
        return None
    private = dict(stored)
    for name, attribute in kind.__private_attributes__.items():
        if name not in private and attribute.default_factory is not None:
            private[name] = attribute.default_factory()  # type: ignore[call-arg]
        elif name not in private and attribute.default is not PydanticUndefined:
            private[name] = attribute.get_default()
    return private


def _dataclass(kind: Any, members: Members) -> Any:
    others, values = dict(members), {}
    for field in dataclasses.fields(kind):
        if field.name in others:
            values[field.name] = others.pop(field.name)
        elif field.default_factory is not dataclasses.MISSING:
            values[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            values[field.name] = field.default
    instance = _instance(kind, values)
    getattr(instance, "__dict__", {}).update(others)
    return instance


def _instance(kind: type, attributes: Members) -> Any:
    instance: Any = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
