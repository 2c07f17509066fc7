"""Keeps a tool from running with a placeholder in place of a value."""

import warnings
from collections.abc import Collection
from typing import Any

from gateway import ConfigurationError, PlaceholderWarning, find_placeholders

_PATHS_SHOWN = 5


def refusal(tool: str, arguments: Any) -> str | None:
    """What to tell the model, if the call must not run. The developer gets a warning."""
    paths = ", ".join(find_placeholders(arguments)[:_PATHS_SHOWN])
    if not paths:
        return None
    warnings.warn(
        f"the tool {tool!r} was not run, since redaction left a placeholder in its argument {paths}; have policy "
        "escrow that kind of secret, pass it from outside the state, or name the tool in allow_placeholders=",
        PlaceholderWarning,
        stacklevel=1,
    )
    return (
        f"the argument {paths} holds a redaction placeholder, where a value that looked like a secret was removed from "
        "the saved conversation. Call the tool again with the real value, or with a reference to it such as an "
        "environment variable. If you do not have it, ask the user."
    )


def tool_names(given: Collection[str], option: str) -> frozenset[str]:
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise ConfigurationError(f'{option}= takes a list of tool names, as in {option}=["search"]')
    return frozenset(given)
