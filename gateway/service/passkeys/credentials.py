"""What goes to a browser's WebAuthn calls and what comes back, in the JSON forms of WebAuthn Level 3."""

import ipaddress
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gateway.audit.assertions import BadAssertion, MalformedAssertion, check_ceremony, rp_id_of
from gateway.model.encoding import b64url, from_b64url
from gateway.model.errors import Conflict, Denied, InvalidValue, Reason
from gateway.service.core.records import PasskeyRecord
from gateway.service.passkeys import challenges
from gateway.settings import Settings

_ALGORITHMS = (-7, -8, -257)  # COSE's ES256, EdDSA and RS256
# All but the attestation end up in the log.
_MOST_BYTES = {"clientDataJSON": 1024, "authenticatorData": 512, "signature": 1024, "attestationObject": 16_384}
_ID_BYTES, _KEY_BYTES = 1023, 1100


def console_origin(settings: Settings) -> str:
    """The one origin at which passkeys are made and used."""
    scheme, port = ("https" if settings.server.tls_key else "http"), settings.server.port
    origin = settings.console.url or f"{scheme}://localhost:{port}"
    try:
        ipaddress.ip_address(rp_id_of(origin))
    except ValueError:
        return origin
    raise Conflict(
        "console.url has an IP address, and browsers make passkeys only for a host name; set it to a name, "
        'which on this machine is "http://localhost:PORT"',
        code="passkeys_unavailable",
    )


def creation_options(origin: str, challenge: bytes, name: str) -> dict[str, Any]:
    return {
        "challenge": b64url(challenge),
        "rp": {"id": rp_id_of(origin), "name": "Checkpoint gateway"},
        # Under a user id that it knows, a device would overwrite the present passkey before this one is confirmed.
        "user": {"id": secrets.token_urlsafe(16), "name": name, "displayName": name},
        "pubKeyCredParams": [{"type": "public-key", "alg": algorithm} for algorithm in _ALGORITHMS],
        "authenticatorSelection": {"residentKey": "preferred", "userVerification": "required"},
        "attestation": "none",
        "timeout": challenges.SECONDS * 1000,
    }


def request_options(passkey: PasskeyRecord, challenge: bytes) -> dict[str, Any]:
    return {
        "challenge": b64url(challenge),
        "rpId": passkey.rp_id,
        "allowCredentials": [{"type": "public-key", "id": passkey.credential_id}],
        "userVerification": "required",
        "timeout": challenges.SECONDS * 1000,
    }


def part(credential: dict[str, Any], name: str) -> bytes:
    """A member of the credential's `response`."""
    response = credential.get("response")
    try:
        data = from_b64url(response[name]) if isinstance(response, dict) else b""
    except (KeyError, TypeError, ValueError):
        data = b""
    if not 0 < len(data) <= _MOST_BYTES[name]:
        raise MalformedAssertion(f"response.{name} must be 1 to {_MOST_BYTES[name]:,} bytes in unpadded base64url")
    return data


def registered(credential: dict[str, Any], challenge: bytes, origin: str) -> tuple[bytes, bytes]:
    """A new credential's id and its COSE public key. Who made the authenticator is not checked."""
    # Slow to import, and most commands never need it.
    from webauthn import helpers, verify_registration_response
    from webauthn.helpers.cose import COSEAlgorithmIdentifier
    from webauthn.helpers.structs import AuthenticatorAttestationResponse, RegistrationCredential

    client_data, attestation = part(credential, "clientDataJSON"), part(credential, "attestationObject")
    try:
        authenticator_data = bytes(memoryview(helpers.parse_cbor(attestation)["authData"]))
    except Exception:  # the package lets its parsers' own errors through
        raise MalformedAssertion("its attestationObject is not a CBOR map with authData") from None
    check_ceremony("webauthn.create", client_data, authenticator_data, challenge, origin)
    try:
        response = AuthenticatorAttestationResponse(client_data, attestation)
        made = verify_registration_response(
            credential=RegistrationCredential(b64url(b"key"), b"key", response),
            expected_challenge=challenge,
            expected_rp_id=rp_id_of(origin),
            expected_origin=origin,
            require_user_verification=True,
            supported_pub_key_algs=[*map(COSEAlgorithmIdentifier, _ALGORITHMS)],
        )
        helpers.decoded_public_key_to_cryptography(helpers.decode_credential_public_key(made.credential_public_key))
    except Exception:
        raise MalformedAssertion("its attestationObject holds no usable ES256, EdDSA or RS256 key") from None
    if len(made.credential_id) > _ID_BYTES or len(made.credential_public_key) > _KEY_BYTES:
        raise MalformedAssertion("its id or its public key is too long")
    return made.credential_id, made.credential_public_key


@contextmanager
def refusing(origin: str) -> Iterator[None]:
    """Tells the caller what is wrong with its credential."""
    try:
        yield
    except MalformedAssertion as error:
        message = f"the credential is malformed: {error}; send it as the browser's toJSON() gives it"
        raise InvalidValue(message, code="credential_malformed") from None
    except BadAssertion as error:
        message = f"the passkey's answer is refused: {error}; try again in the console at {origin}"
        raise Denied([Reason("signature_invalid", message)]) from None
