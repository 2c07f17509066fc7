"""An OpenID Connect provider that holds a client to the code flow with PKCE."""

import base64
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

from gateway.model.encoding import b64url
from tests.identity.helpers import DISCOVERY, Provider


class _ByPath(dict):
    """Routes that are found without their query, and are given it."""

    def get(self, target, missing):
        url = urlsplit(target)
        if url.path == "/authorize":
            return lambda: self[url.path](dict(parse_qsl(url.query)))
        return super().get(url.path, missing)


class LoginProvider(Provider):
    def __init__(self):
        super().__init__()
        self.client_secret = secrets.token_hex(8)
        self.reset()
        endpoints = {"authorization_endpoint": f"{self.url}/authorize", "token_endpoint": f"{self.url}/token"}
        discovered = self.routes[DISCOVERY]() | endpoints
        self.routes = _ByPath(self.routes | {"/authorize": self._authorize, "/token": self._token})
        self.routes[DISCOVERY] = lambda: discovered

    def reset(self):
        self.id_claims, self.access_claims, self.answer, self.id_signer, self.asked = {}, {}, {}, None, {}

    def settings(self, folder):
        (folder / "client.secret").write_text(f"{self.client_secret}\r\n", encoding="utf-8-sig")
        return f"""
            [[identity.issuers]]
            issuer = "{self.url}"
            tenant = "default"

            [[console.sign_in]]
            issuer = "{self.url}"
            label = "Example ID"
            client_id = "console"
            client_secret_file = "client.secret"
            scopes = ["gateway"]
            parameters = {{ audience = "checkpoint-gateway" }}
        """

    def _authorize(self, asked):
        if (asked["response_type"], asked["client_id"], asked["code_challenge_method"]) != ("code", "console", "S256"):
            return 400, {}, b""
        code = secrets.token_hex(8)
        self.asked[code] = asked
        answer = {"code": code, "state": asked["state"], "iss": self.url} | self.answer
        query = urlencode({name: value for name, value in answer.items() if value is not None})
        return 302, {"Location": f"{asked['redirect_uri']}?{query}"}, b""

    def _token(self):
        _, headers, body = self.requests[-1]
        form = dict(parse_qsl(body.decode()))
        asked = self.asked.pop(form["code"], None)
        if (
            asked is None
            or headers["Authorization"]
            != "Basic " + base64.b64encode(f"console:{self.client_secret}".encode()).decode()
            or form["redirect_uri"] != asked["redirect_uri"]
            or b64url(hashlib.sha256(form["code_verifier"].encode()).digest()) != asked["code_challenge"]
        ):
            return 400, {}, b'{"error": "invalid_grant"}'
        ends = {"exp": int(time.time()) + 3600}
        for_client = {"aud": "console", "sub": "pairwise-17", "nonce": asked["nonce"], **ends}
        for_api = {"aud": asked["audience"], "sub": "person-1", "roles": ["approver"], **ends}
        return {
            "token_type": "Bearer",
            "id_token": self.token(self.id_signer or "first", {"kid": "first"}, **for_client | self.id_claims),
            "access_token": self.token(**for_api | self.access_claims),
        }
