"""Proof of a token's key in HTTP: what a request shows, and the challenge that answers one that is refused."""

import base64
import re
from typing import get_args

from starlette.requests import Request

from gateway.api.listening import PEER_CERTIFICATE
from gateway.api.observing import visit_of
from gateway.identity.proofs import DpopRequest, Shown
from gateway.identity.settings import Algorithm
from gateway.model import bindings
from gateway.model.errors import GatewayError, Unauthenticated
from gateway.settings import ServerSettings

_ALGORITHMS = f'algs="{" ".join(get_args(Algorithm))}"'
_BYTE_SEQUENCE = re.compile(r":((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3})?)={0,2}:")  # RFC 8941's


def authorization(request: Request) -> tuple[str, str]:
    """The header's scheme in lower case, and its credentials."""
    scheme, _, credentials = request.headers.get("authorization", "").strip().partition(" ")
    return scheme.lower(), credentials


def shown_by(request: Request, settings: ServerSettings) -> Shown:
    dpop = None
    if authorization(request)[0] == "dpop":
        servers = tuple(settings.urls) or _addresses_reached(request)
        proofs = tuple(proof.strip() for proof in request.headers.getlist("dpop"))
        dpop = DpopRequest(proofs, request.method, request.scope["path"], servers)
    forwarded = settings.client_cert_header and visit_of(request.scope).proxied
    certificate = _forwarded_certificate(request) if forwarded else request.scope.get(PEER_CERTIFICATE)
    return Shown(dpop, bindings.digest(certificate) if certificate else None)


def challenge(request: Request, error: GatewayError) -> str:
    """`WWW-Authenticate` for a 401, as RFC 9449 has it in 7.1 and 7.2."""
    dpop = authorization(request)[0] == "dpop"
    name = "invalid_dpop_proof" if error.code == bindings.PROOF_INVALID else "invalid_token"
    details = f'error="{name}", error_description="{oauth_description(error)}"'
    if dpop:
        return f"DPoP {details}, {_ALGORITHMS}"
    if error.code == bindings.PROOF_REQUIRED:
        return f"Bearer {details}, DPoP {_ALGORITHMS}"
    return f"Bearer, DPoP {_ALGORITHMS}" if request.app.state.requires_proof else "Bearer"


def oauth_description(error: GatewayError) -> str:
    """The message in the only characters that OAuth allows there."""
    return re.sub(r'[^ -~]|["\\]', "'", str(error))


def _addresses_reached(request: Request) -> tuple[str, ...]:
    """The gateway's end of the connection.

    Never `Host` or `X-Forwarded-Host`: a server that was sent a proof could pass it on here under its own name.
    """
    if visit_of(request.scope).proxied or not request.scope.get("server"):
        return ()
    host, port = request.scope["server"]
    names = [f"[{host}]" if ":" in host else host, *(["localhost"] if host in ("127.0.0.1", "::1") else [])]
    return tuple(f"{request.scope['scheme']}://{name}:{port}" for name in names)


def _forwarded_certificate(request: Request) -> bytes | None:
    """RFC 9440. A second header means that the proxy has added its own to the caller's, in place of replacing it."""
    if not (value := ",".join(request.headers.getlist("client-cert")).strip()):
        return None
    if not (found := _BYTE_SEQUENCE.fullmatch(value)):
        raise Unauthenticated(
            "the proxy's Client-Cert is malformed or given twice; have it replace that header with the client's "
            "certificate, as base64 of DER between colons",
            code=bindings.PROOF_REQUIRED,
        )
    return base64.b64decode(found[1] + "==")
