"""An identity token in a file that something else keeps fresh."""

import os
from pathlib import Path

from gateway.client._credentials import ManagedToken, looks_like_jwt
from gateway.client._flows import Flow, Runtime
from gateway.model.encoding import decoded_text
from gateway.model.errors import ConfigurationError
from gateway.model.limits import MIB

_TRIES, _PAUSE_SECONDS = 20, 0.05


class TokenFile(ManagedToken):
    """Read for every request, so the file may be rewritten, replaced, or reached by a link that is swapped.

    A file that is missing, empty or half written gets a second to become whole. No older token is used in its place,
    so removing the file takes the identity away.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
            raise ConfigurationError("TokenFile needs the path of a file that holds an identity JWT")
        if str(path).startswith("eyJ") and looks_like_jwt(str(path).strip()):  # errors would quote it as the path
            raise ConfigurationError("TokenFile was given a token, not a path; pass the token itself as token=")
        # Not resolved: Kubernetes rotates a token by pointing a link at a new folder.
        self._path = Path(path).expanduser().absolute()

    def _token(self, runtime: Runtime, refused: str | None) -> Flow[str]:
        tries_left = _TRIES
        while True:
            try:
                token: str = yield runtime.invoke(_read, self._path)
                return token
            except ConfigurationError:
                if not (tries_left := tries_left - 1):
                    raise
            yield runtime.sleep(_PAUSE_SECONDS)

    def __repr__(self) -> str:
        return f"TokenFile({str(self._path)!r})"


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            token = decoded_text(file.read(MIB), "replace").strip()
    except OSError as error:
        raise ConfigurationError(
            f"cannot read the token file {path}: {error.strerror}; check the path, and what should write the file"
        ) from None
    if not looks_like_jwt(token):
        raise ConfigurationError(
            f"the token file {path} {'is not a JWT' if token else 'is empty'}; it must hold only the token, "
            "on one line, as `gateway identity issue` or your issuer gave it"
        )
    return token
