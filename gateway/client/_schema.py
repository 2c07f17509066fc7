"""The shape of a state: its version, how older ones catch up, and the fields that are never saved."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.client._errors import SchemaMismatch
from gateway.model.errors import ConfigurationError

FieldPath = str | Sequence[str]


@dataclass(frozen=True)
class Schema:
    """The version of state that this program reads and writes.

    `migrations[n]` takes a state of version n and returns one of version n + 1. A checkpoint saved without a version
    is version 0. With `cold_start`, `open` uses its initial state when an older checkpoint cannot be migrated.
    """

    version: int
    migrations: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    cold_start: bool = False

    def __post_init__(self) -> None:
        if type(self.version) is not int or self.version < 0:
            raise ConfigurationError("a schema's version is a whole number from 0 up")
        if not all(type(step) is int and 0 <= step < self.version for step in self.migrations):
            raise ConfigurationError(f"key each migration by the version that it starts from, below {self.version}")


def is_newer(saved: int | str | None, schema: Schema) -> bool:
    return isinstance(saved, int) and saved > schema.version


def migrate(state: Any, saved: int | str | None, schema: Schema) -> Any:
    if isinstance(saved, str):
        raise SchemaMismatch("the checkpoint's schema version is not a number; resume without schema= and convert it")
    if is_newer(saved, schema):
        raise SchemaMismatch(f"the state has schema version {saved} and this program reads {schema.version}; update it")
    steps = range(saved or 0, schema.version)
    for step in steps:
        if step not in schema.migrations:
            raise SchemaMismatch(
                f"no migration leads from schema version {step} to {step + 1}; "
                "add one, or open the task with Schema(..., cold_start=True)"
            )
    for step in steps:
        state = schema.migrations[step](state)
        if state is None:
            raise ConfigurationError(f"the migration from schema version {step} returned None; return the new state")
    return state


def field_paths(fields: Iterable[FieldPath]) -> list[Sequence[str]]:
    paths = [path.split(".") if isinstance(path, str) else path for path in fields]
    if isinstance(fields, str) or not all(paths):
        raise ConfigurationError('ephemeral= takes a list of paths, as in ["scratch", "messages.*.raw"]')
    return paths


def without(value: Any, path: Sequence[str]) -> Any:
    """The value less the field at `path`, where `*` is every key or item. The original is left as it is."""
    step, rest = path[0], path[1:]
    if type(value) is list and step == "*":
        return [without(item, rest) for item in value] if rest else []
    if type(value) is not dict:
        return value
    if not rest:
        return {key: member for key, member in value.items() if step not in (key, "*")}
    return {key: without(member, rest) if step in (key, "*") else member for key, member in value.items()}
