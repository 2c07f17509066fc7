"""Sends one message as the Standard Webhooks specification says."""

import binascii
import hmac
from dataclasses import dataclass

import httpx

from gateway.model.encoding import b64
from gateway.model.errors import ConfigurationError
from gateway.model.outbound import retry_after_seconds, tls_context
from gateway.model.urls import may_use_proxy
from gateway.service.secret_files import read_secret
from gateway.settings import WebhookSettings

_PREFIX = "whsec_"
_OVERLOADED = {429, 502, 503, 504}
_LONGEST_RETRY_AFTER = 86_400


@dataclass(frozen=True)
class Outcome:
    failure: str | None = None
    """For the log. It never holds the URL, which is often a secret."""
    final: bool = False
    overloaded: bool = False
    """Other messages should wait too."""
    retry_after: int = 0


class Sender:
    def __init__(self, settings: WebhookSettings) -> None:
        if settings.url is None or settings.secret_file is None:
            raise ConfigurationError("the webhook is off; set webhook.url and webhook.secret_file")
        self._url = settings.url
        self._keys = [_key(secret) for secret in read_secret(settings.secret_file, "webhook.secret_file").split()]
        self._http = httpx.Client(
            verify=tls_context(settings.ca_file, "webhook.ca_file"),
            timeout=settings.timeout_seconds,
            trust_env=may_use_proxy(settings.url),
            follow_redirects=False,
        )

    def send(self, message_id: str, body: bytes, now: int) -> Outcome:
        signed = f"{message_id}.{now}.".encode() + body
        headers = {
            "content-type": "application/json",
            "user-agent": "checkpoint-gateway",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": " ".join(f"v1,{b64(hmac.digest(key, signed, 'sha256'))}" for key in self._keys),
        }
        try:
            # The answer's body is never read, so it can be neither large nor slow.
            with self._http.stream("POST", self._url, content=body, headers=headers) as response:
                status, wait = response.status_code, response.headers.get("retry-after", "")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return Outcome(f"it cannot be reached ({type(error).__name__})", overloaded=True)
        if 200 <= status < 300:
            return Outcome()
        seconds = int(min(retry_after_seconds(wait, now), _LONGEST_RETRY_AFTER))
        return Outcome(f"it answered {status}", status == 410, status in _OVERLOADED, seconds)

    def close(self) -> None:
        self._http.close()


def _key(secret: str) -> bytes:
    try:
        key = binascii.a2b_base64(secret.removeprefix(_PREFIX), strict_mode=True)
    except ValueError:
        key = b""
    if not (secret.startswith(_PREFIX) and 24 <= len(key) <= 64):
        raise ConfigurationError(
            f"each line of webhook.secret_file must be {_PREFIX} and 24 to 64 bytes in base64; "
            "`gateway console webhook-secret FILE` makes one"
        )
    return key
