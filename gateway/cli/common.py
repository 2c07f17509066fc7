"""What commands share: options, ways to reach the gateway, and output that keeps users' text inert.

A command raises `GatewayError` or `OSError`, and the root command reports it. It imports heavy modules in its body.
"""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import BaseModel

from gateway import Client, ClientCertificate, DpopKey, TokenFile
from gateway.model.encoding import decoded_text, visible
from gateway.model.errors import ConfigurationError, Denied, GatewayError, InvalidValue, TooLarge
from gateway.model.limits import MIB

if TYPE_CHECKING:
    from rich.console import Console

    from gateway.service.service import Service
    from gateway.settings import Settings

REFUSED, MISUSED = 1, 2
"""Exit codes: a denial or a failed check, and wrong usage or unreadable input."""

# Options. Declare them as `config: Config = None` and `as_json: Json = False`.


def _nearest_config(ctx: typer.Context, config: Path | None) -> Path | None:
    """`--config` may stand before the command or after it."""
    ctx.meta["config"] = config = config or ctx.meta.get("config")
    return config


def _note_json(ctx: typer.Context, as_json: bool) -> bool:
    ctx.meta["json"] = as_json  # so that an error is JSON too
    return as_json


Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        callback=_nearest_config,
        metavar="PATH",
        help="gateway.toml or its folder. Default: GATEWAY_CONFIG, or the current folder.",
    ),
]
Json = Annotated[bool, typer.Option("--json", callback=_note_json, help="Print JSON, for scripts.")]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True)


# Beside the keys.


def settings(config: Path | None) -> "Settings":
    from gateway.settings import load_settings

    return load_settings(config)


def has_settings(config: Path | None) -> bool:
    """Whether settings were named, or are in the current folder."""
    return bool(config or _variable("GATEWAY_CONFIG")) or Path("gateway.toml").exists()


def open_service(config: Path | None) -> "Service":
    """Use it in `with`. OPA is not running until you call `start()`."""
    from gateway.service.service import Service

    return Service(settings(config))


# With an identity.


def _connecting(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Connection")


ProofKey = Annotated[
    Path | None, _connecting("--proof-key", "FILE", "The private key of a bound token. Default: GATEWAY_PROOF_KEY.")
]
ProofCertificate = Annotated[
    Path | None,
    _connecting(
        "--proof-certificate", "FILE", "With it, TLS proves the key, not DPoP. Default: GATEWAY_PROOF_CERTIFICATE."
    ),
]
_CONNECTION_OPTIONS = {
    "url": Annotated[str | None, _connecting("--url", "URL", "Default: GATEWAY_URL, or else the local folder.")],
    "token": Annotated[str | None, _connecting("--token", "JWT", "Your identity. Default: GATEWAY_TOKEN.")],
    "token_file": Annotated[
        Path | None, _connecting("--token-file", "FILE", "A file that holds it. Default: GATEWAY_TOKEN_FILE.")
    ],
    "proof_key": ProofKey,
    "proof_certificate": ProofCertificate,
    "ca": Annotated[Path | None, _connecting("--ca", "FILE", "PEM authorities to trust. Default: GATEWAY_CA.")],
    "config": Config,
}


@dataclass(frozen=True)
class Connection:
    """The connection options as they were typed. Each one beats every environment variable."""

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    ca: Path | None = None
    config: Path | None = None
    proof_key: Path | None = None
    proof_certificate: Path | None = None

    def __post_init__(self) -> None:
        # An unset shell variable after --url must not quietly mean the local folder.
        if self.url is not None and not self.url.strip().lower().startswith(("http://", "https://")):
            raise InvalidValue("--url must look like https://gateway.example.com or http://127.0.0.1:8000")

    @property
    def remote(self) -> str | None:
        """The server's URL, or None for the gateway of a local folder."""
        return self.url or (None if self.config else _variable("GATEWAY_URL"))

    @property
    def beside_keys(self) -> bool:
        """For a command that needs no identity there. Variables left set for other commands do not prevent it."""
        if self.url or self.token is not None or self.token_file:
            return False
        return not self.remote or has_settings(self.config)

    @property
    def local(self) -> Path:
        return Path(self.config or _variable("GATEWAY_CONFIG") or ".").absolute()

    def identity(self) -> str:
        return self._identity() if callable(self._identity) else self._identity

    @functools.cached_property
    def _identity(self) -> str | TokenFile:
        """A file may be rotated while a command runs. A pipe can be read only once."""
        if self.token is not None and self.token_file:
            raise InvalidValue("--token and --token-file are both given; give one")
        token, file = self.token, self.token_file
        if token is None and file is None:
            token, file = _variable("GATEWAY_TOKEN"), _path_variable("GATEWAY_TOKEN_FILE")
        if token is None and file is None:
            raise InvalidValue(
                "this command needs an identity; give --token, --token-file or GATEWAY_TOKEN. "
                "`gateway identity issue` makes one"
            )
        if token is None and file and str(file) != "-" and file.is_file():
            return TokenFile(file)
        token = read_text(file) if token is None and file else str(token).strip()
        if not (token.isascii() and token.isprintable() and token.count(".") == 2 and " " not in token):
            raise InvalidValue("the token is not a JWT; give what `gateway identity issue` or your issuer printed")
        return token

    def proof(self) -> DpopKey | ClientCertificate | None:
        key, certificate = self.proof_key, self.proof_certificate
        if key is None and certificate is None:
            key, certificate = _path_variable("GATEWAY_PROOF_KEY"), _path_variable("GATEWAY_PROOF_CERTIFICATE")
        if certificate is not None:
            return ClientCertificate(certificate, key)
        return None if key is None else DpopKey(key)

    def client(self) -> Client:
        """Use it in `with`. With no URL, the folder's gateway runs in this process."""
        if self.remote:
            return Client(self.remote, self._identity, ca=self.ca or _path_variable("GATEWAY_CA"), proof=self.proof())
        if not has_settings(self.config):
            raise ConfigurationError(
                f"there is no gateway.toml in {self.local}; give --url for a server, "
                "--config for another folder, or run `gateway init`"
            )
        return Client.local(self.local, self._identity, proof=self.proof())


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the connection options. Its first parameter receives them as a `Connection`."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(Connection(**{name: values.pop(name) for name in _CONNECTION_OPTIONS}), **values)

    _, *parameters = inspect.signature(command).parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _CONNECTION_OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _path_variable(name: str) -> Path | None:
    return Path(value) if (value := _variable(name)) else None


# Input.


def read_bytes(file: Path, limit: int) -> bytes:
    """The file `-` is standard input."""
    if str(file) == "-":
        data = sys.stdin.buffer.read(limit + 1)
    else:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    if len(data) > limit:
        raise TooLarge(f"{file} is over {limit:,} bytes; check that it is the file you meant, or make it smaller")
    return data


def read_text(file: Path) -> str:
    """A short text such as a token, without its byte order mark and the space around it."""
    data = read_bytes(file, MIB)
    return decoded_text(data, "replace").strip()


# Output. Every text passes through `visible` and is never read as Rich markup, so one call prints one line.

Part = str | tuple[str, str]
"""Text, or text and its Rich style."""


def console(*, err: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if err else sys.stdout
    if hasattr(stream, "reconfigure") and stream.errors == "strict":
        stream.reconfigure(errors="backslashreplace")  # for a terminal that cannot show every character
    return Console(stderr=err, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(*parts: Part, err: bool = False) -> None:
    from rich.text import Text

    safe: list[Part] = [visible(part) if isinstance(part, str) else (visible(part[0]), part[1]) for part in parts]
    console(err=err).print(Text.assemble(*safe))


def hint(text: str) -> None:
    """What to do next. It goes to standard error, and so stays out of pipes."""
    say((text, "dim"), err=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut or wrapped, so that an id can be copied."""
    from rich.cells import cell_len

    lines = [list(headings), *(["-" if cell in (None, "") else visible(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        say((text.rstrip(), "bold" if line is lines[0] else ""))


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON with the same value, in which whatever a terminal would hide or obey is escaped."""
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=_plain)
    return "\n".join(
        line if line.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        for line in text.split("\n")
    )


def print_json(value: Any, indent: int | None = 2) -> None:
    """`value` may hold pydantic models, dataclasses, times and paths. The output is UTF-8 whatever the locale."""
    typer.echo(json_text(value, indent).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value):
        return vars(value)
    return value.isoformat().replace("+00:00", "Z") if hasattr(value, "isoformat") else os.fspath(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal's standard error. Call what it yields to show how far the work is."""
    screen = console(err=True)
    if not screen.is_terminal:
        yield lambda _: None
        return
    from rich.text import Text

    with screen.status(Text(visible(doing))) as status:
        yield lambda detail: status.update(Text(visible(f"{doing}: {detail}")))


def report(error: GatewayError | OSError, *, as_json: bool = False) -> int:
    """Show an error, and return its exit code."""
    if isinstance(error, OSError):
        subject = f"cannot use {error.filename}" if error.filename else "input or output failed"
        error = InvalidValue(f"{subject}: {error.strerror or error}; check the path, its permissions and the disk")
    if as_json:
        print_json(error.problem())
    if isinstance(error, Denied):
        say(("Denied:", "bold red"), err=True)
        for reason in error.reasons:
            say("  ", (reason.code, "bold"), ": ", reason.message, err=True)
    else:
        say(("Error", "bold red"), f" ({error.code}): {error}", err=True)
    for note in getattr(error, "__notes__", ()):
        hint(note)
    return MISUSED if isinstance(error, ConfigurationError | InvalidValue | TooLarge) else REFUSED
