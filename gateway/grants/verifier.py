"""The checks on a grant, in order:

1. it is a grant, signed by one of the gateway's token keys;
2. it is for this audience, and has not expired;
3. it is for this tenant, and carries the scope;
4. it is for this action with these arguments;
5. the gateway still stands by it, if the tool server asks.

Acting only once for each `idempotency_key` is left to the tool.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from gateway.grants.errors import GrantMismatch, GrantUnverifiable, InvalidGrant
from gateway.grants.keys import KeySource, gateway_url, key_cache
from gateway.grants.tool_identity import ToolIdentity
from gateway.identity import jws
from gateway.identity.tokens import GrantClaims as Grant
from gateway.identity.tokens import verify_grant_signature
from gateway.model import jsonvalue
from gateway.model.actions import action_digest
from gateway.model.encoding import Clock
from gateway.model.errors import ConfigurationError, InvalidValue, Unauthenticated, Unavailable
from gateway.model.json_client import JsonClient
from gateway.model.outbound import tls_context
from gateway.model.proof_keys import Proof, showing

__all__ = ["Grant", "GrantVerifier", "verify_grant"]

_NOT_GIVEN: Any = object()


class GrantVerifier:
    """Thread-safe; make one and keep it.

    With `identity` (the tool server's own JWT, a `TokenFile`, `ClientCredentials` or a function), each grant is also
    confirmed with the gateway at `url`, which defaults to `keys` if that is a URL. `proof` is the key or the
    certificate that the identity is bound to.
    """

    def __init__(
        self,
        keys: KeySource,
        *,
        audience: str = "tools",
        tenant: str | None = None,
        identity: str | Callable[[], str] | None = None,
        proof: Proof | None = None,
        url: str | None = None,
        ca_file: str | Path | None = None,
        timeout: float = 5.0,
        leeway: float = 5.0,
        keys_max_age: float = 60.0,
        keys_grace: float = 300.0,
        clock: Clock = time.time,
    ) -> None:
        keys_url = gateway_url(keys) if isinstance(keys, str) and "://" in keys else None
        self._url = gateway_url(url) if url else keys_url
        if identity is not None and self._url is None:
            raise ConfigurationError("introspection needs the gateway's address; pass url")
        if url and identity is None:
            raise ConfigurationError("url is for introspection, which needs the tool server's own JWT; pass identity")
        if proof is not None and identity is None:
            raise ConfigurationError("proof is for the tool server's own JWT, not for grants; pass identity")
        self._audience = audience
        self._tenant = tenant
        self._identity = None if identity is None else ToolIdentity(identity, proof)
        self._leeway = leeway
        self._clock = clock
        self._client = None
        if self._url:
            proof = self._identity.proof if self._identity else None
            trust = showing(proof, tls_context(ca_file or None, "ca_file"), self._url)
            self._client = JsonClient(self._url, trust, timeout)
        self._keys = key_cache(keys, self._client if keys_url else None, clock, keys_max_age, keys_grace)

    def verify(
        self,
        token: str,
        *,
        scope: str | Iterable[str],
        action: str | None = None,
        arguments: Any = _NOT_GIVEN,
        any_action: bool = False,
    ) -> Grant:
        """Return the grant if it covers this call, else raise a `GrantError`. It may wait on the network.

        Without `action`, a grant that is bound to one is refused unless `any_action` is set.
        """
        if (action is None) != (arguments is _NOT_GIVEN) or (any_action and action is not None):
            raise TypeError("pass action together with arguments, or any_action, or neither")
        grant = self.precheck(token, scope=scope)
        if action is not None:  # 4
            _require_action(grant, action, arguments)
        elif grant.action_digest is not None and not any_action:
            raise GrantMismatch(
                "the grant is for one action, and this tool compares none; send the task's grant, "
                "or have the tool pass its action and arguments"
            )
        if self._identity is not None:  # 5
            self._introspect(token.strip(), self._identity)
        return grant

    def precheck(self, token: str, *, scope: str | Iterable[str]) -> Grant:
        """Checks 1 to 3 alone, to turn a caller away before reading its body. Call `verify` before acting."""
        try:
            parsed = jws.parse(token.strip())  # 1
            parsed.require(jws.GRANT)
            keys = self._keys.get(lambda keys: keys.find("token", parsed.kid or "") is not None)
            grant = verify_grant_signature(parsed, keys, None)
            jws.require_audience({"aud": grant.audience}, self._audience)  # 2
            jws.Lifetime(grant.issued_at, grant.expires_at).require(self._clock(), self._leeway)
        except Unauthenticated as error:
            raise InvalidGrant(str(error)) from None
        except Unavailable as error:
            raise GrantUnverifiable(str(error)) from None
        if self._tenant is not None and grant.tenant != self._tenant:  # 3
            raise GrantMismatch("the grant is another tenant's; call that tenant's tool", code="tenant_mismatch")
        if missing := sorted(set([scope] if isinstance(scope, str) else scope) - set(grant.scopes)):
            raise GrantMismatch(
                f"the grant lacks {', '.join(missing)}; start an effect whose action needs it, and send that grant",
                code="scope_missing",
            )
        return grant

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _introspect(self, token: str, identity: ToolIdentity) -> None:
        assert self._client is not None
        try:
            answer = identity.post(self._client, f"{self._url}/v1/grants/introspect", {"token": token})
        except GrantUnverifiable:
            raise
        except Unavailable as error:
            raise GrantUnverifiable(
                f"the grant could not be confirmed: {error}; check the gateway and the tool server's own identity token"
            ) from None
        if answer.get("active") is False:
            raise InvalidGrant(
                "the gateway has withdrawn the grant: the task was stopped or taken over, or its holder revoked; "
                "resume the task for a new one",
                code="grant_inactive",
            )
        if answer.get("active") is not True:
            raise GrantUnverifiable("the answer does not say whether the grant is active; check the gateway's URL")


def verify_grant(
    token: str,
    keys: KeySource,
    *,
    scope: str | Iterable[str],
    action: str | None = None,
    arguments: Any = _NOT_GIVEN,
    any_action: bool = False,
    **options: Any,
) -> Grant:
    """Check one grant. `options` are those of `GrantVerifier`, which a server should keep instead: it caches keys."""
    with GrantVerifier(keys, **options) as verifier:
        return verifier.verify(token, scope=scope, action=action, arguments=arguments, any_action=any_action)


def _require_action(grant: Grant, action: str, arguments: Any) -> None:
    if grant.action_digest is None:
        raise GrantMismatch(f"the grant is not for an action; start {action} as an effect, and send that grant")
    try:
        jsonvalue.check(arguments, "arguments")
        digest = action_digest(action, arguments)
    except InvalidValue as error:
        raise GrantMismatch(str(error)) from None
    if digest != grant.action_digest:
        raise GrantMismatch(f"the grant is not for {action} with these arguments; send exactly what the effect named")
