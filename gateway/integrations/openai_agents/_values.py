"""Tools' results and a run's state as JSON, such that the model is shown what the plain SDK would show it."""

import json
import math
from typing import Any

from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_STRUCTURED = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)


def as_output(result: Any) -> Any:
    """The SDK shows a model `str(result)`, unless it is text, an image or a file. So that is what stands for it."""
    if isinstance(result, _STRUCTURED):
        return result.model_dump(exclude_none=True)
    if isinstance(result, list | tuple) and result and all(isinstance(item, _STRUCTURED) for item in result):
        return [*map(as_output, result)]
    try:
        survives = result is not None and str(json.loads(json.dumps(result, allow_nan=False))) == str(result)
    except (TypeError, ValueError, RecursionError):
        survives = False
    return result if survives else str(result)


def with_note(output: Any, note: str) -> Any:
    parts = output if isinstance(output, list) else [output]
    if parts and all(isinstance(part, dict) and part.get("type") in ("text", "image", "file") for part in parts):
        return [*parts, {"type": "text", "text": note}]
    return f"{output}\n\n{note}"


def plain(value: Any) -> Any:
    """A run holds each tool's raw result beside what the model was shown, and that may be anything."""
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True)
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [*map(plain, value)]
    if isinstance(value, bytes | bytearray) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value if type(value) is str else to_jsonable_python(value, fallback=str)
