"""Asking another server for JSON, within bounds: an identity provider, or the gateway from a tool server."""

import json
import os
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx

from gateway.model.encoding import visible
from gateway.model.errors import Unavailable
from gateway.model.outbound import tls_context
from gateway.model.processes import PerProcess
from gateway.model.urls import is_loopback, may_use_proxy, secure_url

MAX_DOCUMENT_BYTES = 2**20


class WrongAnswer(Unavailable):
    """The server answered, and asking again will not help: a setting is wrong, here or there."""


@dataclass(frozen=True)
class Answer:
    url: str
    status: int
    headers: httpx.Headers = field(repr=False)
    document: dict[str, Any] | None = field(repr=False)
    """None unless the body is a JSON object."""

    @property
    def may_pass(self) -> bool:
        return self.status in (408, 429) or self.status >= 500

    def success(self) -> dict[str, Any]:
        """Raises `Unavailable` unless it is a 200 with a JSON object."""
        if self.status != 200 or self.document is None:
            raise self.unexpected()
        return self.document

    def unexpected(self) -> Unavailable:
        """The body could hold anything, so it is not quoted."""
        said = f"{visible(self.url)} answered {self.status}"
        if self.may_pass:
            return Unavailable(said)
        if 300 <= self.status < 400:
            return WrongAnswer(f"{said} with a redirect, which is never followed")
        return WrongAnswer(f"{said}, but not with a JSON object" if self.status == 200 else said)


class JsonClient:
    """Follows no redirect, and bounds an answer's size and the time that its body takes."""

    def __init__(
        self, url: str, ca: os.PathLike[str] | ssl.SSLContext | None, timeout: float, ca_setting: str = "ca_file"
    ) -> None:
        self._timeout = timeout
        self._ca_setting = ca_setting
        trust = ca if isinstance(ca, ssl.SSLContext) else tls_context(ca, ca_setting)
        # A proxy may carry TLS, which it cannot alter, but never plain loopback traffic.
        connect = partial(httpx.Client, verify=trust, timeout=timeout, trust_env=may_use_proxy(url))
        self._http = PerProcess(connect)  # on a connection shared by fork(), one process could read another's answer

    def exchange(self, url: str, headers: dict[str, str] | None = None, **post: Any) -> Answer:
        """GET, or POST with httpx's `json`, `data` and `auth`. Raises `Unavailable` unless a whole answer comes."""
        headers = {"accept": "application/json", "accept-encoding": "identity", **(headers or {})}
        deadline, body = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.get().stream("POST" if post else "GET", url, headers=headers, **post) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > MAX_DOCUMENT_BYTES or time.monotonic() > deadline:
                        raise Unavailable(f"the answer from {visible(url)} is too large or too slow")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            untrusted = f"its certificate is not trusted; give its authority as {self._ca_setting}"
            cause = untrusted if "CERTIFICATE_VERIFY" in str(error) else type(error).__name__
            raise Unavailable(f"cannot reach {visible(url)} ({cause})") from None
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            document = None
        return Answer(url, response.status_code, response.headers, document if isinstance(document, dict) else None)

    def request(self, url: str, **post: Any) -> dict[str, Any]:
        return self.exchange(url, **post).success()

    def close(self) -> None:
        self._http.get().close()


def discover(
    client: JsonClient, issuer: str, endpoints: Sequence[str], *, any_slash: bool = False, mtls: bool = False
) -> dict[str, Any]:
    """The issuer's discovery document. Raises `Unavailable` unless it names that issuer, and safe `endpoints`.

    With `any_slash`, the issuer's final slash may differ. With `mtls`, RFC 8705's aliases replace the endpoints.
    """
    document = client.request(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    named = str(document.get("issuer"))
    if named != issuer and not (any_slash and named.rstrip("/") == issuer.rstrip("/")):
        raise WrongAnswer(f"the discovery document of {issuer} names another issuer, {visible(named)[:200]}")
    if mtls and isinstance(aliases := document.get("mtls_endpoint_aliases"), dict):
        document |= {name: aliases[name] for name in endpoints if name in aliases}
    for name in endpoints:
        if not _is_safe_endpoint(document.get(name), issuer):
            raise WrongAnswer(
                f"the {name} of {issuer} is refused: it must be an https:// URL, on loopback only if the issuer is"
            )
    return document


def _is_safe_endpoint(url: object, issuer: str) -> bool:
    """A secure URL, on loopback exactly if the issuer is: a remote issuer must not send its caller to itself."""
    try:
        return isinstance(url, str) and is_loopback(secure_url(url)) == is_loopback(issuer)
    except ValueError:
        return False
