"""Asking an OAuth provider for a token with a client's id and secret (RFC 6749, section 4.4)."""

import base64
import json
import os
import time
from collections.abc import Callable
from typing import Any, Literal, get_args
from urllib.parse import quote_plus

import httpx
from pydantic import SecretStr

from gateway.client._credentials import looks_like_jwt
from gateway.client._transports import Trust, ssl_context
from gateway.model.encoding import visible
from gateway.model.errors import ConfigurationError, GatewayError, Unauthenticated, Unavailable
from gateway.model.limits import MIB
from gateway.model.urls import is_loopback, may_use_proxy, secure_url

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
}


class TokenEndpoint:
    """Not thread-safe: `ClientCredentials` makes one request at a time. It keeps no connection, so fork() is safe."""

    def __init__(
        self,
        issuer: str | None,
        url: str | None,
        client_id: str,
        secret: Secret,
        method: AuthMethod | None,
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
        self._secret = secret if callable(secret) else SecretStr(_secret_text(secret))
        self._methods = [method] if method else list(_METHODS)
        self._ca = ssl_context(ca, "https", False) if isinstance(ca, str | os.PathLike) else ca
        self._timeout = timeout

    def request(self, form: Form) -> dict[str, Any]:
        """The provider's answer, whose `access_token` is a bearer JWT. `Unavailable` means that a retry may work."""
        url = self._url = self._url or self._discover()
        secret = _secret_text(self._secret)
        for method in self._methods:
            status, answer = self._exchange(url, *self._authenticated(form, method, secret))
            if status != 401 and answer.get("error") != "invalid_client":
                break
        if status != 200 or "error" in answer:
            raise self._refusal(url, status, answer, secret)
        self._methods.sort(key=lambda other: other != method)  # what worked is tried first next time
        _require_bearer_jwt(url, answer)
        return answer

    def _discover(self) -> str:
        url = f"{self.where.rstrip('/')}/.well-known/openid-configuration"
        status, document = self._exchange(url, None, {})
        if status != 200 or not document:
            raise _unexpected(url, status, "check issuer=, or pass token_url=")
        if str(document.get("issuer")).rstrip("/") != self.where.rstrip("/"):
            named = visible(str(document.get("issuer")))[:200]
            raise ConfigurationError(f"{url} names another issuer, {named}; pass that as issuer=, or pass token_url=")
        endpoint = _checked_url(document.get("token_endpoint"), f"the token_endpoint of {url}")
        if is_loopback(endpoint) != is_loopback(self.where):
            raise ConfigurationError(f"only one of {url} and its token_endpoint is on loopback; pass token_url=")
        if isinstance(supported := document.get("token_endpoint_auth_methods_supported"), list):
            self._methods = [method for method in self._methods if method in supported] or self._methods
        return endpoint

    def _authenticated(self, form: Form, method: AuthMethod, secret: str) -> tuple[Form, dict[str, str]]:
        """The form and the headers of one token request."""
        if method == "client_secret_post":
            return form | {"client_id": self.client_id, "client_secret": secret}, {}
        return form, {"authorization": f"Basic {self._basic(secret)}"}

    def _basic(self, secret: str) -> str:
        return base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(secret)}".encode()).decode()

    def _exchange(self, url: str, form: Form | None, headers: dict[str, str]) -> tuple[int, dict[str, Any]]:
        """GET, or POST a form. Gives the status and the JSON object, which is empty if the body is anything else."""
        headers = {"accept": "application/json", "accept-encoding": "identity", **headers}
        proxied, deadline, body = may_use_proxy(url), time.monotonic() + self._timeout, bytearray()
        try:
            trust = ssl_context(self._ca, httpx.URL(url).scheme, proxied)
            with (
                httpx.Client(verify=trust, trust_env=proxied, timeout=self._timeout, follow_redirects=False) as http,
                http.stream("GET" if form is None else "POST", url, data=form, headers=headers) as response,
            ):
                for block in response.iter_bytes():
                    body += block
                    if len(body) > MIB or time.monotonic() > deadline:
                        raise Unavailable(f"the answer from {url} is too large or too slow; check the URL")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                message = f"the certificate of {url} is not trusted; pass its authority to ClientCredentials as ca="
                raise Unavailable(message) from None
            raise Unavailable(f"cannot reach {url} ({type(error).__name__}); check the URL, or try again") from None
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            document = None
        return response.status_code, document if isinstance(document, dict) else {}

    def _refusal(self, url: str, status: int, answer: dict[str, Any], secret: str) -> GatewayError:
        error, description = answer.get("error"), answer.get("error_description")
        if not isinstance(error, str):
            return _unexpected(url, status, "check the URL, client_id and client_secret")
        said = f"{error}: {description}" if isinstance(description, str) else error
        for spelling in (self._basic(secret), quote_plus(secret), secret):  # a provider may quote the request
            said = said.replace(spelling, "[secret]")
        message = f"{url} gave the client {self.client_id!r} no token ({visible(' '.join(said.split()))[:300]})"
        if _may_pass(status) or error == "temporarily_unavailable":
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


def _secret_text(secret: Secret) -> str:
    text = secret() if callable(secret) else secret
    text = text.get_secret_value() if isinstance(text, SecretStr) else text
    # A secret read from a file often brings a byte order mark or a line end with it.
    if not (isinstance(text, str) and (text := text.strip("\ufeff\r\n")) and text.isprintable()):
        raise ConfigurationError("client_secret is empty or not one line of text; pass the client's secret")
    return text


def _require_bearer_jwt(url: str, answer: dict[str, Any]) -> None:
    token = answer.get("access_token")
    if not isinstance(token, str):
        raise ConfigurationError(f"{url} answered with no access_token; check that it is the token endpoint")
    if str(answer.get("token_type", "bearer")).lower() != "bearer":
        raise ConfigurationError(f"{url} gave a token whose type is not Bearer; have it give this client bearer tokens")
    if not looks_like_jwt(token):
        raise ConfigurationError(
            f"{url} gave a token that is not a JWT, which the gateway cannot check; "
            "name the gateway with resource=, audience= or scope="
        )


def _may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def _unexpected(url: str, status: int, remedy: str) -> GatewayError:
    """For an answer that is not OAuth's. Its body could hold anything, so it is not quoted."""
    if _may_pass(status):
        return Unavailable(f"{url} answered {status}; try again later")
    what = "a redirect, which is never followed" if 300 <= status < 400 else "something other than OAuth's JSON"
    return ConfigurationError(f"{url} answered {status} with {what}; {remedy}")
