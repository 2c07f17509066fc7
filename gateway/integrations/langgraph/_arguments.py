"""What a tool's body is about to be called with, as the arguments of an action."""

import dataclasses
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, ToolRuntime
from pydantic import BaseModel, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from gateway import InvalidValue


class ArgumentReader:
    """Keeps what the model gives, and single fields injected from the state. The rest that is injected is plumbing."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool, self._names = tool, list(tool.args)
        declared = get_all_basemodel_annotations(tool.get_input_schema())
        # By their marks, and not by absence from the schema: the model can still fill a field that is merely hidden.
        injected = {name for name, annotation in declared.items() if _is_injected(annotation)}
        injected |= {"callbacks", *tool._injected_args_keys}
        from_state = {name for name, annotation in declared.items() if _is_state_field(annotation)}
        self._reads_state = bool(from_state)
        self._left_out = (injected - {*self._names} - from_state) | _added_by_langchain(tool)

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._names or ["input"], args, strict=False)) | kwargs
        return {
            name: _plain(value)
            for name, value in given.items()
            if name not in self._left_out and not isinstance(value, ToolRuntime)
        }

    def foresee(self, given: Any) -> dict[str, Any] | None:
        """What `read` will return for a model's arguments. None if that depends on the state, or they are invalid."""
        if self._reads_state or not isinstance(given, dict):
            return None
        with suppress(ValueError, TypeError, InvalidValue):
            return self.read(*self._tool._to_args_and_kwargs(dict(given), "foreseen"))
        schema = self._tool.tool_call_schema  # without the injected arguments, which only a real call has
        with suppress(ValueError, TypeError, InvalidValue):
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                return self.read((), dict(schema.model_validate(given)))
        return None


def _is_injected(annotation: Any) -> bool:
    kinds = (mark if isinstance(mark, type) else type(mark) for mark in get_args(annotation))
    return any(issubclass(kind, InjectedToolArg) for kind in kinds)


def _is_state_field(annotation: Any) -> bool:
    return any(isinstance(mark, InjectedState) and mark.field for mark in get_args(annotation))


def _added_by_langchain(tool: BaseTool) -> set[str]:
    parameters = [*inspect.signature(tool._run).parameters.values(), *inspect.signature(tool._arun).parameters.values()]
    return {p.name for p in parameters if p.name == "run_manager" or "RunnableConfig" in str(p.annotation)}


def _plain(value: Any) -> Any:
    """Not by a model's own serialisers, which may hide or change a field that the tool will use."""
    if isinstance(value, SecretStr | SecretBytes):
        return SecretStr(str(value.get_secret_value()))  # the gateway denies an action that holds a secret
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(item) for item in value), key=repr)
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, UnicodeError):
        raise InvalidValue(
            f"a guarded tool's argument holds a {type(value).__name__}, which no approver could read; pass plain data, "
            "or mark the argument as an InjectedToolArg"
        ) from None
