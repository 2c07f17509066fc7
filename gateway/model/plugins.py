"""An operator's own code, named in the settings."""

import importlib
from typing import Annotated, Any

from pydantic import Field

from gateway.model.errors import ConfigurationError

PluginName = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]
"""Such as `package.module:function`."""


def load_plugin(name: str, what: str) -> Any:
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ConfigurationError(
            f"cannot load the {what} {name} ({error}); install it beside the gateway, or correct its name"
        ) from None
