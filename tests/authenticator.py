"""A software passkey, and a person who uses it over the HTTP API. Each test bends one of its answers in one way."""

import hashlib
import json
import secrets

import cbor2
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

from gateway.model.encoding import b64url
from gateway.model.errors import error_from_problem
from gateway.model.passkeys import fingerprint_of
from tests.promises.kit import Api, digest

ORIGIN = "http://localhost:8000"
"""The console's, with the default settings."""
PRESENT, VERIFIED, _HAS_KEY = 0x01, 0x04, 0x40


class Authenticator:
    def __init__(self, algorithm="ES256"):
        if algorithm == "ES256":
            key = ec.generate_private_key(ec.SECP256R1())
            point = key.public_key().public_numbers()
            cose = {1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)}
            self._sign = lambda data: key.sign(data, ec.ECDSA(hashes.SHA256()))
        elif algorithm == "EdDSA":
            key = ed25519.Ed25519PrivateKey.generate()
            cose, self._sign = {1: 1, 3: -8, -1: 6, -2: key.public_key().public_bytes_raw()}, key.sign
        else:
            key = rsa.generate_private_key(65537, 2048)
            cose = {1: 3, 3: -257, -1: key.public_key().public_numbers().n.to_bytes(256), -2: (65537).to_bytes(3)}
            self._sign = lambda data: key.sign(data, padding.PKCS1v15(), hashes.SHA256())
        self.public_key, self._id = cbor2.dumps(cose), secrets.token_bytes(16)
        self.fingerprint = fingerprint_of(self.public_key)

    def create(self, options, *, flags=PRESENT | VERIFIED, rp_id="localhost", **client):
        data = _authenticator_data(rp_id, flags | _HAS_KEY) + bytes(16) + b"\0\x10" + self._id + self.public_key
        attestation = cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})
        return self._credential(clientDataJSON=_client_data("create", options, client), attestationObject=attestation)

    def get(self, options, *, flags=PRESENT | VERIFIED, rp_id="localhost", **client):
        data, client_data = _authenticator_data(rp_id, flags), _client_data("get", options, client)
        signature = self._sign(data + hashlib.sha256(client_data).digest())
        return self._credential(clientDataJSON=client_data, authenticatorData=data, signature=signature)

    def _credential(self, **response):
        named = {"id": b64url(self._id), "rawId": b64url(self._id), "type": "public-key"}
        return named | {"response": {name: b64url(value) for name, value in response.items()}}


def _authenticator_data(rp_id, flags):
    return hashlib.sha256(rp_id.encode()).digest() + bytes([flags]) + bytes(4)


def _client_data(kind, options, changes):
    members = {"type": f"webauthn.{kind}", "challenge": options["challenge"], "origin": ORIGIN, "crossOrigin": False}
    return json.dumps(members | changes).encode()


class Signer:
    """An approver. `key` and `passkey_id` are those of the passkey that they enrolled last."""

    def __init__(self, gateway, subject="ann", **identity):
        self._gateway, self._api = gateway, Api(gateway, subject, **{"roles": ["approver"]} | identity)

    def post(self, path, body=None, **options):
        answer = self._api.post(path, body, **options)
        if not answer.is_success:
            raise error_from_problem(answer.status_code, answer.json())
        return answer.json()

    def registration(self, key=None, **bent):
        self.key, challenge = key or Authenticator(), self.post("passkeys/challenges")
        return {"nonce": challenge["nonce"], "credential": self.key.create(challenge["options"], **bent)}

    def enrol(self, key=None, **bent):
        self.passkey_id = self.post("passkeys", self.registration(key, **bent))["passkey_id"]
        return self

    def confirmed(self):
        self._gateway.operator().confirm_passkey(self.passkey_id, self.key.fingerprint)
        return self

    def sign(self, action, task="t", *, expires_in=None, key=None, **bent):
        """The body of a signed approval."""
        named = {"action_digest": digest(action)}
        challenge = self.post(f"tasks/{task}/challenges", named | {"expires_in": expires_in})
        credential = (key or self.key).get(challenge["options"], **bent)
        return named | {"signature": {"nonce": challenge["nonce"], "credential": credential}}

    def send(self, body, task="t", **options):
        return self.post(f"tasks/{task}/approvals", body, **options)

    def approve(self, action, task="t", **options):
        return self.send(self.sign(action, task, **options), task)


def signer(gateway, subject="ann"):
    return Signer(gateway, subject).enrol().confirmed()


def wire(amount=100, name="wires.send"):
    """An action that `SIGNED_ACTIONS` covers."""
    return {"name": name, "arguments": {"amount": amount, "to": "account-77"}}


SIGNED_ACTIONS = {
    "wires.*": {
        "approvals": 1,
        "tiers": [{"argument": "amount", "above": 1000, "approvals": 2}],
        "signed_approvals": True,
    },
    "wires.upsert": {"idempotent": True},
}
