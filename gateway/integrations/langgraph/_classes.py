"""Finding a class that a checkpoint names, and making an instance without running any of its code."""

import inspect
import sys
from functools import cached_property
from types import MemberDescriptorType
from typing import Any
from weakref import WeakValueDictionary

Members = dict[str, Any]

DUMP_METHODS = ("model_dump", "dict", "_asdict")
"""LangGraph takes a class that has one of these for a model."""

_saved_here: WeakValueDictionary[str, type] = WeakValueDictionary()
"""Classes defined inside a function can be found in no module."""


def name_of(kind: type) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}"
    _saved_here[name] = kind
    return name


def find(name: str) -> Any:
    """Raises LookupError unless this program has already defined the class. Nothing is imported."""
    kind = _in_modules(name) or _saved_here.get(name)
    kind = kind or _in_modules(name.partition("[")[0])  # a generic model that is not specialised here yet
    if kind is None:
        raise LookupError
    return kind


def attributes(value: Any, base: type = object) -> Members:
    """What an instance holds, less the slots of `base`."""
    held = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        if kind not in base.__mro__ and "__slots__" in vars(kind):
            slots = (name for name, member in vars(kind).items() if isinstance(member, MemberDescriptorType))
            held |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {name: member for name, member in held.items() if name[:2] != "__"}


def is_cached(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), cached_property)


def has_dump_method(kind: type) -> bool:
    return any(callable(getattr(kind, name, None)) for name in DUMP_METHODS)


def fill(instance: Any, members: Members) -> Any:
    """Sets slots and entries of `__dict__`. A stored name never reaches a property's setter."""
    for name, member in members.items():
        if isinstance(inspect.getattr_static(type(instance), name, None), MemberDescriptorType):
            object.__setattr__(instance, name, member)
        else:
            getattr(instance, "__dict__", {})[name] = member
    return instance


def has_finaliser(kind: type) -> bool:
    """Python would call it on whatever attributes a checkpoint gave the instance."""
    return hasattr(kind, "__del__")


def _in_modules(name: str) -> type | None:
    steps = name.split(".")
    for length in range(len(steps) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(steps[:length]))
        for step in steps[length:]:
            found = getattr(found, "__dict__", {}).get(step)  # not getattr(found, step), which a module can hook
        if isinstance(found, type):
            return found
    return None
