"""Asking an OAuth provider for a token with a client's id, and its secret or certificate (RFC 6749, section 4.4)."""

import base64
import os
from collections.abc import Callable
from contextlib import closing
from typing import Any, Literal, get_args
from urllib.parse import quote_plus

from pydantic import SecretStr

from gateway.client._credentials import looks_like_jwt, unverified_binding
from gateway.client._transports import Trust, ssl_context
from gateway.model.encoding import visible
from gateway.model.errors import ConfigurationError, GatewayError, Unauthenticated, Unavailable
from gateway.model.json_client import Answer, JsonClient, WrongAnswer, discover
from gateway.model.proof_keys import ClientCertificate, Proof, ask_for_token, binding_to
from gateway.model.urls import secure_url

AuthMethod = Literal["client_secret_basic", "client_secret_post"]
Secret = str | SecretStr | Callable[[], str]
Form = dict[str, str | list[str]]

_METHODS: tuple[AuthMethod, ...] = get_args(AuthMethod)
_REMEDIES = {
    "invalid_client": "check client_id and client_secret, and that the secret has not expired",
    "unauthorized_client": "check client_secret, and allow this client the client credentials grant",
    "unsupported_grant_type": "allow this client the client credentials grant",
    "invalid_scope": "check scope=, and that this client may have it",
    "invalid_target": "check resource=, and that this client may use it",
    "invalid_dpop_proof": "check this machine's clock, and that the provider takes this type of key",
}


class TokenEndpoint:
    """Not thread-safe: `ClientCredentials` makes one request at a time. It keeps no connection, so fork() is safe."""

    def __init__(
        self,
        issuer: str | None,
        url: str | None,
        client_id: str,
        secret: Secret | None,
        method: AuthMethod | None,
        proof: Proof | None,
        ca: Trust,
        timeout: float,
    ) -> None:
        if (issuer is None) == (url is None):
            raise ConfigurationError("give ClientCredentials either issuer= or token_url=")
        if not (isinstance(client_id, str) and client_id.strip() and client_id.strip().isprintable()):
            raise ConfigurationError("client_id is empty or not text; pass the id that the provider gave this client")
        if method not in (None, *_METHODS):
            raise ConfigurationError(f"auth_method must be {' or '.join(_METHODS)}; leave it out to try both")
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigurationError("timeout must be a positive number of seconds")
        self.where = _checked_url(issuer, "issuer") if url is None else _checked_url(url, "token_url")
        self.client_id = client_id.strip()
        self._url = None if url is None else self.where
        by_certificate = isinstance(proof, ClientCertificate)
        if secret is None and by_certificate and method is None:
            self._secret: Secret | None = None
        else:
            self._secret = secret if callable(secret) else SecretStr(_secret_text(secret))
        self._methods = [method] if method else list(_METHODS)
        self._proof = proof
        if by_certificate or isinstance(ca, str | os.PathLike):
            ca = ssl_context(ca, self.where, proof)
        self._ca = ca
        self._timeout = timeout

    def request(self, form: Form) -> dict[str, Any]:
        """The provider's answer, whose `access_token` is a JWT. `Unavailable` means that a retry may work."""
        url = self._url = self._url or self._discover()
        with self._client(url) as client:
            if self._secret is None:  # RFC 8705, section 2
                secret, answer = None, client.exchange(url, data=form | {"client_id": self.client_id})
            else:
                secret = _secret_text(self._secret)
                answer = self._ask_with_secret(client, url, form, secret)
        document = answer.document or {}
        if answer.status != 200 or "error" in document:
            raise self._refusal(answer, secret)
        _require_usable_token(url, document, self._proof)
        return document

    def _discover(self) -> str:
        mtls = isinstance(self._proof, ClientCertificate)
        try:
            with self._client(self.where) as client:
                document = discover(client, self.where, ["token_endpoint"], any_slash=True, mtls=mtls)
        except WrongAnswer as error:
            raise ConfigurationError(f"{error}; check issuer=, or pass token_url=") from None
        if isinstance(supported := document.get("token_endpoint_auth_methods_supported"), list):
            self._methods = [method for method in self._methods if method in supported] or self._methods
        return str(document["token_endpoint"])

    def _client(self, url: str) -> "closing[JsonClient]":
        return closing(JsonClient(url, ssl_context(self._ca, url), self._timeout, "ca= of ClientCredentials"))

    def _ask_with_secret(self, client: JsonClient, url: str, form: Form, secret: str) -> Answer:
        ways: dict[AuthMethod, dict[str, Any]] = {
            "client_secret_basic": {"data": form, "auth": (quote_plus(self.client_id), quote_plus(secret))},
            "client_secret_post": {"data": form | {"client_id": self.client_id, "client_secret": secret}},
        }
        for method in self._methods:
            answer = ask_for_token(client, url, self._proof, **ways[method])
            if answer.status != 401 and (answer.document or {}).get("error") != "invalid_client":
                break
        if answer.status == 200:
            self._methods.sort(key=lambda other: other != method)  # what worked is tried first next time
        return answer

    def _basic(self, secret: str) -> str:
        return base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(secret)}".encode()).decode()

    def _refusal(self, answer: Answer, secret: str | None) -> GatewayError:
        error, description = ((answer.document or {}).get(name) for name in ("error", "error_description"))
        if not isinstance(error, str):
            if answer.may_pass:
                return Unavailable(f"{answer.unexpected()}; try again later")
            return ConfigurationError(f"{answer.unexpected()}; check the URL, client_id and client_secret")
        said = f"{error}: {description}" if isinstance(description, str) else error
        for spelling in (self._basic(secret), quote_plus(secret), secret) if secret else ():  # it may quote the request
            said = said.replace(spelling, "[secret]")
        message = f"{answer.url} gave the client {self.client_id!r} no token ({visible(' '.join(said.split()))[:300]})"
        if answer.may_pass or error == "temporarily_unavailable":
            return Unavailable(f"{message}; try again later")
        remedy = _REMEDIES.get(error, "check scope=, resource= and audience=, and this client's settings there")
        return Unauthenticated(f"{message}; {remedy}")


def _checked_url(url: object, name: str) -> str:
    try:
        return secure_url(str(url).strip())
    except ValueError:  # its text could quote a password
        raise ConfigurationError(
            f"{name} is refused; use an https:// URL with no user name or spaces (http:// on loopback)"
        ) from None


def _secret_text(secret: Secret | None) -> str:
    text = secret() if callable(secret) else secret
    text = text.get_secret_value() if isinstance(text, SecretStr) else text
    # A secret read from a file often brings a byte order mark or a line end with it.
    if not (isinstance(text, str) and (text := text.strip("\ufeff\r\n")) and text.isprintable()):
        raise ConfigurationError("client_secret is empty or not one line of text; pass the client's secret")
    return text


def _require_usable_token(url: str, answer: dict[str, Any], proof: Proof | None) -> None:
    token = answer.get("access_token")
    if not isinstance(token, str):
        raise ConfigurationError(f"{url} answered with no access_token; check that it is the token endpoint")
    if proof is None and str(answer.get("token_type", "bearer")).lower() != "bearer":
        raise ConfigurationError(
            f"{url} gave a token whose type is not Bearer; pass proof=, or have it give bearer tokens"
        )
    if not looks_like_jwt(token):
        raise ConfigurationError(
            f"{url} gave a token that is not a JWT, which the gateway cannot check; "
            "name the gateway with resource=, audience= or scope="
        )
    if proof is not None and not binding_to(proof).items() <= unverified_binding(token).items():
        raise ConfigurationError(
            f"{url} gave a token that is not bound to proof=, so a thief could use it; "
            "have it bind this client's tokens, by DPoP or to its certificate"
        )
