"""One working set-up that each test bends in one way."""

import ipaddress
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.identity.tokens import GrantClaims, ResumeClaims
from gateway.model.actions import action_digest
from gateway.model.identity import Identity

NOW = 1_500_000_000  # far from the real time, so that a check against the system's clock would fail
PAYMENT = {"amount": 100, "to": "account-1"}
HOLDER = Identity(issuer="https://login.example", subject="claims-agent", on_behalf_of="person-1")
DISCOVERY = "/.well-known/openid-configuration"

_TASK = {"tenant": "acme", "task": "claim-4711", "task_uid": "tsk_1", "epoch": 3, "generation": 1, "holder": HOLDER}
_COMMON = _TASK | {"id": "tok_1", "issued_at": NOW, "expires_at": NOW + 60}


def resume_claims(**changes):
    return ResumeClaims(**_COMMON | {"checkpoint": "ckp_1", "revision": 7, "policy": "digest"} | changes)


def grant_claims(**changes):
    effect = {"effect_key": "payout", "action_digest": action_digest("payments.send", PAYMENT), "idempotency_key": "k1"}
    return GrantClaims(**_COMMON | {"scopes": ["payments:write"], "audience": "tools"} | effect | changes)


class Clock:
    now = NOW

    def __call__(self):
        return self.now


class Server:
    """A real HTTP server on loopback. A route is a function that returns a document, or (status, headers, bytes)."""

    def __init__(self, tls=None):
        self.routes, self.requests, self.down = {}, [], False
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append((self.path, self.headers, body))
                if server.down:
                    return  # hang up
                answer = server.routes.get(self.path, lambda: (404, {}, b""))()
                status, headers, data = answer if isinstance(answer, tuple) else (200, {}, json.dumps(answer).encode())
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()

    def count(self, path):
        return sum(seen == path for seen, _, _ in self.requests)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class Provider(Server):
    """An OpenID Connect provider."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.published, self._private = {}, {}
        self.routes[DISCOVERY] = lambda: {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.routes["/keys"] = lambda: {"keys": list(self.published.values())}
        self.add_key("first")

    def add_key(self, kid, key=None, algorithm="ES256", **members):
        key = key or ec.generate_private_key(ec.SECP256R1())
        self._private[kid] = key, algorithm
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.published[kid] = jwk | {"kid": kid} | members

    def token(self, signer="first", headers=None, **changes):
        claims = {"iss": self.url, "aud": "checkpoint-gateway", "sub": "claims-agent", "exp": NOW + 86_400} | changes
        payload = json.dumps({name: value for name, value in claims.items() if value is not None})
        return self.sign(payload, signer, headers)

    def sign(self, payload, signer="first", headers=None):
        key, algorithm = self._private[signer]
        return jwt.api_jws.encode(payload.encode(), key, algorithm, {"kid": signer} if headers is None else headers)


def loopback_tls(folder):
    """A server context, and the CA file that trusts it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name, today = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, today - timedelta(1), today + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, ca_file, key_file = serialization.Encoding.PEM, folder / "ca.pem", folder / "tls.key"
    ca_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ca_file, key_file)
    return context, ca_file
