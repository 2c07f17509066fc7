"""The console as an OpenID Connect client: the code flow with PKCE."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote_plus, urlencode

from gateway.console.visitor import derived, same
from gateway.identity import jws
from gateway.identity.oidc import OidcIssuer
from gateway.identity.proofs import Shown
from gateway.identity.remote import KeyCache
from gateway.model.bindings import PROOF_REQUIRED
from gateway.model.encoding import b64url
from gateway.model.errors import ConfigurationError, Unauthenticated, Unavailable
from gateway.model.identity import Caller
from gateway.model.json_client import JsonClient, discover
from gateway.model.proof_keys import DpopKey, ask_for_token
from gateway.service.secret_files import read_secret
from gateway.service.service import Service
from gateway.settings import SignInSettings


@dataclass(frozen=True)
class _Endpoints:
    authorization: str
    token: str
    basic: bool
    """Whether the client's secret goes in a header, as it does unless the provider takes it only in the form."""


class Provider:
    """An attempt's state, nonce and verifier are all derived from one secret in a cookie, so the server keeps none."""

    def __init__(self, service: Service, settings: SignInSettings) -> None:
        issuers = service.context.settings.identity.issuers
        issuer = next((entry for entry in issuers if entry.issuer == settings.issuer), None)
        if issuer is None:
            raise ConfigurationError(
                f"the issuer of console.sign_in {settings.name!r} is not in identity.issuers; list it there, exactly"
            )
        self.settings, self._issuer, self._service = settings, issuer, service
        self._client_secret()
        self._endpoints = KeyCache(self._discover, service.context.clock, max_age=300, grace=900, cooldown=5)

    def authorization_url(self, attempt: str, origin: str) -> str:
        query = self.settings.parameters | {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": self._redirect_uri(origin),
            "scope": " ".join(dict.fromkeys(["openid", *self.settings.scopes])),
            "state": self.state(attempt),
            "nonce": self._secret(attempt, "nonce"),
            "code_challenge": b64url(hashlib.sha256(self._secret(attempt, "verifier").encode()).digest()),
            "code_challenge_method": "S256",
        }
        url = self._discovered().authorization
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"

    def state(self, attempt: str) -> str:
        return self._secret(attempt, "state")

    def finish(self, attempt: str, origin: str, answer: dict[str, str]) -> Caller:
        if not attempt or not same(answer.get("state", ""), self.state(attempt)):
            raise Unauthenticated("this sign-in did not begin in this browser, or took too long; sign in again")
        if answer.get("iss", self._issuer.issuer) != self._issuer.issuer:
            raise Unauthenticated("the answer is from another identity provider; sign in again")
        if "code" not in answer:
            error = answer.get("error", "no code")[:60]
            raise Unauthenticated(f"the identity provider did not sign you in ({error}); ask whoever runs it")
        # The token is used once, here, so a key for this one sign-in will do.
        key = DpopKey(clock=self._service.context.clock) if self._issuer.require_proof else None
        id_token, access_token = self._redeem(attempt, origin, answer["code"], key)
        self._check_id_token(id_token, self._secret(attempt, "nonce"))
        # Providers can give each client a different `sub`. Only the API's token names the person as the API does,
        # and otherwise one person could approve twice, or approve their own task.
        try:
            caller = self._service.authenticate(access_token, Shown(own_key=key))
        except Unauthenticated as error:
            if error.code == PROOF_REQUIRED:
                raise Unauthenticated(
                    "the provider did not bind its access token to the console's key, as require_proof needs; "
                    "turn DPoP on for the console's client there"
                ) from None
            raise Unauthenticated(
                f"the provider's access token is not one for this gateway ({error}); "
                "ask for one with `scopes` or `parameters` under [[console.sign_in]]"
            ) from None
        if caller.identity.issuer != self._issuer.issuer:
            raise Unauthenticated("the provider's access token is from another issuer; check its settings")
        return caller

    def _redeem(self, attempt: str, origin: str, code: str, key: DpopKey | None) -> tuple[str, str]:
        endpoints, client_id, secret = self._discovered(), self.settings.client_id, self._client_secret()
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri(origin),
            "code_verifier": self._secret(attempt, "verifier"),
        }
        if resource := self.settings.parameters.get("resource"):  # RFC 8707: else the token may be for userinfo alone
            form["resource"] = resource
        auth = (quote_plus(client_id), quote_plus(secret)) if secret and endpoints.basic else None
        if auth is None:
            form |= {"client_id": client_id} | ({"client_secret": secret} if secret else {})
        try:
            with self._client() as client:
                tokens = ask_for_token(client, endpoints.token, key, data=form, auth=auth).success()
        except Unavailable as error:
            raise Unauthenticated(f"{error}; sign in again, and if it recurs check the client's secret") from None
        id_token, access_token = tokens.get("id_token"), tokens.get("access_token")
        if not (isinstance(id_token, str) and isinstance(access_token, str)):
            raise Unauthenticated("the provider sent no ID token or no access token; allow the client both")
        return id_token, access_token

    def _check_id_token(self, text: str, nonce: str) -> None:
        context, client_id, token = self._service.context, self.settings.client_id, jws.parse(text)
        if token.issuer != self._issuer.issuer:
            raise Unauthenticated("the ID token is from another issuer; check the provider's settings")
        with closing(OidcIssuer(self._issuer, client_id, context.clock)) as issuer:
            claims, _ = issuer.verify(token)
        jws.require_audience(claims, client_id)
        jws.Lifetime.of(claims).require(context.clock(), context.settings.identity.leeway)
        if claims.get("azp", client_id) != client_id or not same(str(claims.get("nonce")), nonce):
            raise Unauthenticated("the ID token belongs to another sign-in; sign in again")

    def _discovered(self) -> _Endpoints:
        try:
            return self._endpoints.get(lambda _: True)
        except Unavailable:
            raise Unavailable(
                f"{self._issuer.issuer} gives no usable discovery document; try again, or see the gateway's log"
            ) from None

    def _discover(self) -> _Endpoints:
        names = "authorization_endpoint", "token_endpoint"
        with self._client() as client:
            document = discover(client, self._issuer.issuer, names)
        methods = document.get("token_endpoint_auth_methods_supported")
        basic = not isinstance(methods, list) or "client_secret_basic" in methods
        return _Endpoints(document["authorization_endpoint"], document["token_endpoint"], basic)

    def _client(self) -> "closing[JsonClient]":
        return closing(JsonClient(self._issuer.issuer, self._issuer.ca_file, self._issuer.timeout))

    def _client_secret(self) -> str | None:
        file = self.settings.client_secret_file
        return None if file is None else read_secret(file, "console.sign_in.client_secret_file")

    def _redirect_uri(self, origin: str) -> str:
        """Each provider has its own, so that one cannot be sent another's code."""
        return f"{origin}/console/sign-in/{self.settings.name}/callback"

    def _secret(self, attempt: str, purpose: str) -> str:
        return derived(attempt, f"{self.settings.name} {purpose}")
