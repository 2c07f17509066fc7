"""Errors that arise in the SDK itself, never on the server."""

from typing import Any

from gateway.model.errors import Conflict, GatewayError


class EffectFailed(GatewayError):
    """Raise this from `run` to say that the effect definitely did not happen, so that it may be tried again."""

    code = "effect_failed"


class ResultNotStored(GatewayError):
    """The effect happened and is recorded as done, but without its result. That is in `result`."""

    code = "result_not_stored"
    result: Any = None


class SchemaMismatch(Conflict):
    """No registered migrations lead from the checkpoint's schema version to this program's."""

    code = "schema_mismatch"
