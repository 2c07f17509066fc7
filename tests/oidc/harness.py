"""An identity provider that we did not write, npm's oidc-provider, and `gateway serve` trusting it. Both speak HTTPS.

    served = ServedGateway()
    with OidcProvider(served.console_url) as provider, served.trusting(provider):
        client = Client(served.url, provider.credentials("agent"), ca=served.ca)

conftest.py starts one such pair for the session. Every key, certificate and secret is made anew.
"""

import json
import secrets
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from gateway import ClientCredentials
from gateway.service.admin.initialise import initialise
from tests.api.kit import certificate
from tests.programs import program
from tests.servers import Server

HERE = Path(__file__).parent
RESOURCE, OTHER_RESOURCE = "https://gateway.example.com", "https://other.example.com"
"""What the provider issues JWTs for. The first is the gateway's audience. They are names, and nothing calls them."""
SCOPE = "claims:read payments:write"

MACHINES = {
    "agent": {},
    "posting-agent": {"token_endpoint_auth_method": "client_secret_post"},
    "tool": {},
    "dpop-agent": {"dpop_bound_access_tokens": True},
    "mtls-agent": {"tls_client_certificate_bound_access_tokens": True},
}
"""The clients that may use client credentials, and what is special in each one's registration."""
CLAIMS = {name: {"roles": ["agent"]} for name in MACHINES if name != "tool"} | {
    "maria": {"roles": ["approver"]},
    "oscar": {"roles": ["operator"]},
}
"""What access tokens also say, by the name of the person, or else of the client."""


class _HttpsServer(Server):
    """`ca` is the file of its self-signed certificate."""

    def __init__(self):
        super().__init__()
        self.url = f"https://127.0.0.1:{self.port}"

    def http(self, client_certificate=None):
        """An httpx client that trusts it. `client_certificate` is a certificate's file and its key's."""
        context = ssl.create_default_context(cafile=self.ca)
        if client_certificate:
            context.load_cert_chain(*client_certificate)
        return httpx.Client(base_url=self.url, verify=context, trust_env=False, timeout=60)

    def _serves(self, path):
        with suppress(httpx.TransportError), self.http() as http:
            return http.get(path).is_success
        return False


class OidcProvider(_HttpsServer):
    """Has the `MACHINES`, and the web client `console`. With `dpop_nonces`, a DPoP proof needs the provider's nonce."""

    def __init__(self, console_url, *, dpop_nonces=False):
        super().__init__()
        self._console_url, self._dpop_nonces = console_url, dpop_nonces
        # These characters work in HTTP Basic only if they are escaped as OAuth says.
        self.secrets = {name: f"{secrets.token_hex(16)}+/:% ~" for name in [*MACHINES, "console"]}

    def credentials(self, client="agent", **changes):
        given = {"issuer": self.url, "client_id": client, "client_secret": self.secrets[client], "ca": self.ca}
        return ClientCredentials(**given | {"scope": SCOPE, "resource": RESOURCE} | changes)

    def ask_for_token(self, client, *, headers=None, client_certificate=None):
        """The token endpoint's whole response, without the SDK."""
        form = {"grant_type": "client_credentials", "scope": SCOPE, "resource": RESOURCE}
        with self.http(client_certificate) as http:
            named = {"client_id": client, "client_secret": self.secrets[client]}
            return http.post("/token", data=form | named, headers=headers)

    def issued(self, client):
        """How many tokens the client has been given."""
        with self.http() as http:
            return http.get("/issued").json().get(client, 0)

    def _set_up(self):
        packages = program("oidc-provider")
        self.ca, key = certificate(self.folder, "provider")
        machine = {"grant_types": ["client_credentials"], "response_types": [], "redirect_uris": []}
        clients = {name: machine | special for name, special in MACHINES.items()}
        clients["console"] = {"redirect_uris": [f"{self._console_url}/console/sign-in/sso/callback"]}
        settings = {
            **{"packages": packages, "issuer": self.url, "port": self.port, "certificate": self.ca, "key": key},
            "clients": [{"client_id": name, "client_secret": self.secrets[name], **clients[name]} for name in clients],
            **{"claims": CLAIMS, "resources": [RESOURCE, OTHER_RESOURCE], "scope": SCOPE},
            "dpopNonces": self._dpop_nonces,
        }
        return [program("node"), HERE / "provider.mjs", self._write("provider.json", json.dumps(settings, default=str))]

    def _answers(self):
        return self._serves("/.well-known/openid-configuration")


class ServedGateway(_HttpsServer):
    """`gateway serve`. Browsers use `console_url`, which is another site than the provider's, so SameSite counts."""

    environment = (("PYTHONPATH", str(HERE.parents[1])),)

    def __init__(self):
        super().__init__()
        self.console_url = f"https://localhost:{self.port}"

    def trusting(self, provider, *, issuer="", server=""):
        """`issuer` and `server` are more lines of TOML for those tables."""
        self._provider, self._issuer_lines, self._server_lines = provider, issuer, server
        return self

    def kill(self):
        """In good order, so that it ends its OPA."""
        self.stop()

    def _set_up(self):
        provider = self._provider
        self.ca, key = certificate(self.folder, "gateway")
        self._write("console.secret", provider.secrets["console"])
        settings = f"""
            [server]
            port = {self.port}
            tls_certificate = '{self.ca}'
            tls_key = '{key}'
            drain_seconds = 0
            shutdown_seconds = 1
            {self._server_lines}

            [policy]
            opa_binary = '{program("opa")}'

            [[identity.issuers]]
            issuer = "{provider.url}"
            audience = "{RESOURCE}"
            tenant = "default"
            ca_file = '{provider.ca}'
            {self._issuer_lines}

            [console]
            url = "{self.console_url}"

            [[console.sign_in]]
            issuer = "{provider.url}"
            client_id = "console"
            client_secret_file = "console.secret"
            scopes = ["claims:read"]
            parameters = {{ resource = "{RESOURCE}" }}
        """
        self._write("gateway.toml", settings)
        initialise(self.folder)
        return [sys.executable, "-m", "gateway", "serve"]

    def _answers(self):
        return self._serves("/healthz")
