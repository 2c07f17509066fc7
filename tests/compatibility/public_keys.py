"""A keys folder in format 1, derived from a public phrase. It uses none of the keyring's code, so it never changes."""

import hashlib
import json

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.model.encoding import b64, b64url

PHRASE = "These keys are public, and protect nothing."
DEPLOYMENT = "formatone0000001"
PROBE = b"checkpoint-gateway"


def derived(use):
    return hashlib.sha256(f"{PHRASE}\0{use}".encode()).digest()


def wrapped(secret, use):
    nonce, context = derived(f"nonce {use}")[:12], f"checkpoint-gateway/wrap/v1\0{DEPLOYMENT}\0{1}\0{use}\0".encode()
    return b64(nonce + AESGCM(derived("kek")).encrypt(nonce, secret, context))


def write_keys(folder):
    keys, published = {}, []
    for purpose in ("seal", "token", "log", "identity"):
        public = b64url(Ed25519PrivateKey.from_private_bytes(derived(purpose)).public_key().public_bytes_raw())
        keys[purpose] = {"public": public, "private": wrapped(derived(purpose), f"sign/{purpose}")}
        jwk = {"kty": "OKP", "crv": "Ed25519", "x": public}
        kid = b64url(hashlib.sha256(rfc8785.dumps(jwk)).digest())
        published.append(jwk | {"kid": kid, "use": "sig", "alg": "EdDSA", "purpose": purpose})
    kek = {"kind": "file", "handle": "kek-1-00000000.key", "probe": wrapped(PROBE, "probe")}
    version = {"number": 1, "created_at": "2026-12-25T00:00:00.000Z", "kek": kek, "keys": keys}
    keyring = {"format": 1, "deployment": DEPLOYMENT, "revision": 1, "active": 1, "versions": [version]}
    keyring["check"] = wrapped(hashlib.sha256(rfc8785.dumps(keyring)).digest(), "keyring")
    files = {
        kek["handle"]: b64(derived("kek")),
        "keyring.json": json.dumps(keyring),
        "public.jwks.json": json.dumps({"keys": published}),
    }
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, text in files.items():
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(text + "\n")
