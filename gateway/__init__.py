"""A security policy gateway for resuming AI agents. Importing this package loads only the SDK."""

from gateway.client._client import AsyncClient, Client
from gateway.client._effects import EffectContext
from gateway.client._errors import EffectFailed, ResultNotStored, SchemaMismatch
from gateway.client._schema import Schema
from gateway.client._secrets import Secrets, Vault
from gateway.client._task import AsyncTask, Task
from gateway.model.errors import (
    ConfigurationError,
    Conflict,
    Denied,
    EffectMismatch,
    EffectUnknown,
    Fenced,
    GatewayError,
    Gone,
    IntegrityError,
    InvalidValue,
    NotFound,
    PolicyUnavailable,
    Reason,
    RollbackDetected,
    TokenSpent,
    TokenStale,
    TooLarge,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "AsyncTask",
    "Client",
    "ConfigurationError",
    "Conflict",
    "Denied",
    "EffectContext",
    "EffectFailed",
    "EffectMismatch",
    "EffectUnknown",
    "Fenced",
    "GatewayError",
    "Gone",
    "IntegrityError",
    "InvalidValue",
    "NotFound",
    "PolicyUnavailable",
    "Reason",
    "ResultNotStored",
    "RollbackDetected",
    "Schema",
    "SchemaMismatch",
    "Secrets",
    "Task",
    "TokenSpent",
    "TokenStale",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Vault",
]
