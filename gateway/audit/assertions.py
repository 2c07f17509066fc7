"""Checks one WebAuthn assertion. The gateway and the offline verifier both use this, so they cannot disagree."""

import hashlib
from urllib.parse import urlsplit

from gateway.model.encoding import b64url, from_b64
from gateway.model.events import Signature


class BadAssertion(Exception):
    """Its text says what is wrong, and quotes nothing that was sent."""


class MalformedAssertion(BadAssertion):
    """It is not what an authenticator and a browser make, whatever the key."""


def rp_id_of(origin: str) -> str:
    """The host to which a browser ties the passkeys that it makes at this origin."""
    return urlsplit(origin).hostname or ""


def check_assertion(signed: Signature, public_key: bytes, challenge: bytes, origin: str) -> None:
    """Raise unless this key signed the challenge at the origin, for a person whom the authenticator verified.

    The signature counter is not checked: synced passkeys have none, and a challenge is used only once anyway.
    """
    # Slow to import, and most commands never need it.
    from webauthn import verify_authentication_response
    from webauthn.helpers.structs import AuthenticationCredential, AuthenticatorAssertionResponse

    try:
        parts = from_b64(signed.client_data), from_b64(signed.authenticator_data), from_b64(signed.signature)
    except ValueError:
        raise MalformedAssertion("a part of it is not base64") from None
    check_ceremony("webauthn.get", parts[0], parts[1], challenge, origin)
    try:
        verify_authentication_response(
            credential=AuthenticationCredential(b64url(b"key"), b"key", AuthenticatorAssertionResponse(*parts)),
            expected_challenge=challenge,
            expected_rp_id=rp_id_of(origin),
            expected_origin=origin,
            credential_public_key=public_key,
            credential_current_sign_count=0,
            require_user_verification=True,
        )
    except Exception:  # the package lets its parsers' own errors through
        raise BadAssertion("the signature is not that of the approver's passkey") from None


def check_ceremony(kind: str, client_data: bytes, authenticator_data: bytes, challenge: bytes, origin: str) -> None:
    """All but the signature. The package checks most of this again, but its messages quote what was sent."""
    from webauthn.helpers import parse_authenticator_data, parse_client_data_json

    try:
        client = parse_client_data_json(client_data)
    except Exception:
        raise MalformedAssertion("its clientDataJSON is not a JSON object with a type, challenge and origin") from None
    try:
        authenticator = parse_authenticator_data(authenticator_data)
    except Exception:
        raise MalformedAssertion("its authenticator data is cut short, or has bytes to spare") from None
    if client.type != kind:
        raise BadAssertion(f"its type is not {kind}")
    if client.challenge != challenge:
        raise BadAssertion("it answers another challenge")
    if client.origin != origin or client.cross_origin:
        raise BadAssertion("it was made on another site than the console, or in a frame")
    if authenticator.rp_id_hash != hashlib.sha256(rp_id_of(origin).encode()).digest():
        raise BadAssertion("its passkey is for another host than the console's")
    if not (authenticator.flags.up and authenticator.flags.uv):
        raise BadAssertion("the authenticator did not verify the person, by a PIN or a biometric")
