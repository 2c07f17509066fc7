"""Introspection as RFC 7662 has it: a form, from a client that authenticates in one of OAuth's ways."""

import base64
import re
from urllib.parse import parse_qsl, unquote_plus

from starlette.requests import Request
from starlette.responses import Response

from gateway.api.endpoints import PRIVATE, TOKEN_SCHEMES, Endpoint, identity_token, read_body
from gateway.api.observing import note_error
from gateway.api.proofs import authorization, challenge, oauth_description
from gateway.model import jsonvalue, limits
from gateway.model.errors import Denied, InvalidValue, Unauthenticated

FORM = "application/x-www-form-urlencoded"

_STRANGERS_BYTES = 128 * limits.KIB
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")


class IntrospectionEndpoint(Endpoint):
    """A client's secret is its identity token, checked as a bearer token is. Its `client_id` proves nothing."""

    async def respond(self, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != FORM:
            return await super().respond(request)
        scheme, credentials = authorization(request)
        admitted = await self.admit(request, identity_token(request)) if scheme in TOKEN_SCHEMES else None
        # Otherwise the identity may be in the form, so some of a body must be read from anyone.
        body = await read_body(request, self.body_limit if admitted else _STRANGERS_BYTES)
        if _JSON_OBJECT.match(body):  # `curl -d` calls JSON a form
            return await self.answer(request, admitted or await self.admit(request, identity_token(request)), body)
        try:
            form = _form(body)
            if scheme and "client_secret" in form:
                raise InvalidValue("the request has both an Authorization header and a client_secret; send one")
            admitted = admitted or await self.admit(request, _client_secret(scheme, credentials, form))
            if "token" not in form:
                raise InvalidValue("the form has no token; send the grant as `token`")
            return await self.answer(request, admitted, bytearray(jsonvalue.encode({"token": form["token"]})))
        except (InvalidValue, Unauthenticated, Denied) as error:
            note_error(request.scope, error)
            return _oauth_error(request, error, scheme)


def _form(body: bytearray) -> dict[str, str]:
    """The two fields that count. OAuth has a server ignore those that it does not know, and empty ones."""
    try:
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=50)
    except ValueError:
        raise InvalidValue("the body is not a form of up to 50 fields in UTF-8; send `token=` and the grant") from None
    pairs = [(name, value) for name, value in pairs if name in ("token", "client_secret")]
    if len(dict(pairs)) < len(pairs):
        raise InvalidValue("a field of the form is given twice; give each once")
    return dict(pairs)


def _client_secret(scheme: str, credentials: str, form: dict[str, str]) -> str:
    if secret := _password(credentials) if scheme == "basic" else form.get("client_secret"):
        return secret
    raise Unauthenticated(
        "the request has no identity; send an identity JWT as a bearer token, as the password of HTTP Basic, "
        "or as client_secret"
    )


def _password(credentials: str) -> str:
    """A JWT has no colon, so this also serves clients that do not escape the one in their id."""
    try:
        _, colon, password = base64.b64decode(credentials, validate=True).decode().rpartition(":")
    except ValueError:
        colon = ""
    if not colon:
        raise Unauthenticated("the Basic credentials are malformed; send base64 of a name, a colon and an identity JWT")
    return unquote_plus(password)


def _oauth_error(request: Request, error: InvalidValue | Unauthenticated | Denied, scheme: str) -> Response:
    """The usual problem, with the members, status and media type of RFC 6749, section 5.2."""
    status, name, headers = 400, "invalid_request", dict(PRIVATE)
    if isinstance(error, Denied):
        status, name = 403, "access_denied"
    elif isinstance(error, Unauthenticated):
        status, name = 401, "invalid_token" if scheme in TOKEN_SCHEMES else "invalid_client"
        headers["www-authenticate"] = (
            'Basic realm="checkpoint-gateway"' if scheme == "basic" else challenge(request, error)
        )
    body = error.problem() | {"status": status, "error": name, "error_description": oauth_description(error)}
    return Response(jsonvalue.encode(body), status, headers, "application/json")
