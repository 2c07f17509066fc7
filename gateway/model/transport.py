"""One call to the service, however it travels."""

from dataclasses import dataclass, field
from typing import Any

ECHO_HEADER = "gateway-echo"
"""A request's value comes back in its answer, so that a client can tell its answer from another's."""


@dataclass(frozen=True)
class Call:
    route: str
    """A key of `ROUTES`."""
    path: dict[str, str] = field(default_factory=dict)
    """Values for the braces in the route's path."""
    fields: Any = field(default_factory=dict, repr=False)
    """The JSON body, or the query of a GET."""
    idempotency_key: str | None = None
