"""Reading the JSON that users hand to commands, and writing files whole or not at all."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gateway.cli import common
from gateway.files import drafting
from gateway.model import jsonvalue
from gateway.model.errors import InvalidValue
from gateway.model.limits import MIB

LARGEST_FILE = 256 * MIB
"""Four times the default limit on state, since a file may be indented or UTF-16. The gateway applies its own limit."""

_LOOSE_JSON = re.compile(rb"(?m)^[ \t]*(```|//|/\*|#)|,\s*[]}]")


def read_json(file: Path, root: str) -> Any:
    """`root` starts the path in an error."""
    return parse_json(common.read_bytes(file, LARGEST_FILE), name_of(file), root)


def parse_json(data: bytes, source: str, root: str) -> Any:
    if not data or data.isspace():
        raise InvalidValue(f"{source} is empty; put JSON in it, such as {{}}")
    try:
        value = jsonvalue.parse(data, source)
    except InvalidValue as error:
        if _LOOSE_JSON.search(data):
            error.add_note("JSON allows no comments, no comma before a closing bracket, and no ``` lines around it.")
        raise
    try:
        jsonvalue.check(value, root)
    except InvalidValue as error:
        raise InvalidValue(f"in {source}, {error}") from None
    return value


def json_fields(**given: str | None) -> dict[str, Any]:
    """The options that were given, each as a file's name or as JSON that starts with a brace, bracket or quote."""
    return {
        name: parse_json(os.fsencode(text), f"--{name}", name)
        if text.lstrip().startswith(("{", "[", '"'))
        else read_json(Path(text), name)
        for name, text in given.items()
        if text is not None
    }


def name_of(file: Path) -> str:
    return "standard input" if str(file) == "-" else str(file)


@contextmanager
def replacing(file: Path, *, private: bool) -> Iterator[IO[bytes]]:
    """A stream that becomes `file` only if the block ends well. The file `-` is standard output.

    Enter it before doing anything that cannot be repeated, so that a wrong path costs nothing.
    """
    if str(file) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if file.exists() and not file.is_file():  # a pipe or a device must not be replaced, and a folder fails here
        with file.open("wb") as stream:
            yield stream
        return
    target = file.resolve()
    mode = 0o600 if private else 0o666
    if target.exists():
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(file))
        mode &= target.stat().st_mode
    with ExitStack() as stack:
        try:
            draft = stack.enter_context(drafting(target, mode=mode))
        except OSError as error:  # it names the draft, which the user has never heard of
            raise OSError(error.errno, error.strerror, str(file)) from None
        yield draft
