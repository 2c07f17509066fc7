"""Encodes a list of messages once, however many checkpoints it is in.

A node may edit an old message in place, so being the same object is not enough. A message is unchanged when every
container inside it still holds the very objects that it held. That is checked for the whole list in a few passes at the
speed of C, and reads no text.
"""

from collections import deque
from enum import Enum
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from pydantic import BaseModel

from gateway import Frozen
from gateway.integrations.langgraph._codec import encode
from gateway.integrations.langgraph._libraries import URLS
from gateway.integrations.langgraph._scalars import IMMUTABLE

_fields, _extra, _private = map(attrgetter, ("__dict__", "__pydantic_extra__", "__pydantic_private__"))
_flatten = chain.from_iterable
_LEAVES = (str, int, float, type(None), Enum, *IMMUTABLE, *URLS.values())


class _Watch:
    """Containers, and what they held."""

    __slots__ = ("collections", "dicts", "empty", "extras", "fields", "items", "models", "privates", "sizes", "values")

    def __init__(self) -> None:
        self.models: list[BaseModel] = []
        self.fields: list[Any] = []
        self.extras: list[Any] = []
        self.privates: list[Any] = []
        self.collections: list[Any] = []  # dicts too, for their keys
        self.sizes: list[int] = []
        self.items: list[Any] = []
        self.dicts: list[dict[Any, Any]] = []
        self.values: list[Any] = []
        self.empty: list[Any] = []

    @classmethod
    def of(cls, value: Any) -> "_Watch | None":
        """None if the value holds something that could change unnoticed."""
        watch, waiting, met = cls(), [value], set()
        while waiting:
            value = waiting.pop()
            if isinstance(value, _LEAVES) or id(value) in met:
                continue
            met.add(id(value))
            if type(value) in (dict, list, tuple, set, frozenset, deque):
                waiting += watch._add(value)
            elif isinstance(value, BaseModel):
                waiting += watch._add_model(value)
            else:
                return None
        return watch

    def _add_model(self, model: BaseModel) -> list[Any]:
        fields, extra, private = list(_fields(model).values()), _extra(model), _private(model)
        self.models.append(model)
        self.fields += fields
        self.extras.append(extra)
        self.privates.append(private)
        return [*fields, extra, private]

    def _add(self, collection: Any) -> list[Any]:
        held: Any = collection.copy() if type(collection) is dict else list(collection)
        if not held:
            self.empty.append(collection)
            return []
        self.collections.append(collection)
        self.sizes.append(len(held))
        self.items += held
        if type(held) is list:
            return held
        self.dicts.append(collection)
        self.values += held.values()
        return [*held, *held.values()]

    def extend(self, other: "_Watch") -> None:
        for name in self.__slots__:
            getattr(self, name).extend(getattr(other, name))

    def unchanged(self) -> bool:
        fields = list(_flatten(map(dict.values, map(_fields, self.models))))
        return (
            len(fields) == len(self.fields)
            and not any(self.empty)
            and list(map(len, self.collections)) == self.sizes
            and all(map(is_, fields, self.fields))
            and all(map(is_, map(_extra, self.models), self.extras))
            and all(map(is_, map(_private, self.models), self.privates))
            and all(map(is_, _flatten(self.collections), self.items))
            and all(map(is_, _flatten(map(dict.values, self.dicts)), self.values))
        )


class ListMemo:
    def __init__(self) -> None:
        self._start_over()

    @staticmethod
    def suits(value: Any) -> bool:
        return type(value) is list and all(issubclass(kind, dict | BaseModel) for kind in set(map(type, value)))

    def encode(self, items: list[Any]) -> list[Frozen]:
        items = items.copy()
        reusable = {}
        if len(items) >= len(self._items) and all(map(is_, items, self._items)) and self._all.unchanged():
            for index in self._unwatched:
                self._frozen[index] = Frozen(encode(items[index]))
        else:
            known = zip(self._items, self._watches, self._frozen, strict=True)
            reusable = {id(item): (item, watch, frozen) for item, watch, frozen in known if watch and watch.unchanged()}
            self._start_over()
        for item in items[len(self._items) :]:
            # Watched before it is encoded, so that an edit in between shows next time.
            self._append(*reusable.get(id(item)) or (item, _Watch.of(item), Frozen(encode(item))))
        return self._frozen.copy()

    def _append(self, item: Any, watch: _Watch | None, frozen: Frozen) -> None:
        if watch is None:
            self._unwatched.append(len(self._items))
        else:
            self._all.extend(watch)
        self._items.append(item)
        self._watches.append(watch)
        self._frozen.append(frozen)

    def _start_over(self) -> None:
        self._items: list[Any] = []
        self._watches: list[_Watch | None] = []
        self._frozen: list[Frozen] = []
        self._unwatched: list[int] = []
        self._all = _Watch()
