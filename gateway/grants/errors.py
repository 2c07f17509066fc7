"""Why a tool must not act."""

from gateway.model.errors import GatewayError, Unauthenticated, Unavailable


class GrantError(GatewayError):
    """The base of every refusal. `status` is what a tool server should answer."""


class InvalidGrant(GrantError, Unauthenticated):
    """It is not a grant, not for this audience, or no longer in force."""

    code = "grant_invalid"


class GrantMismatch(GrantError):
    """The grant is genuine, but for another tenant, scope or action."""

    code = "action_mismatch"
    status = 403


class GrantUnverifiable(GrantError, Unavailable):
    """The keys or the gateway's answer cannot be had. Trying again is safe."""
