"""Turns untrusted bytes into the JSON objects of an evidence file. Nothing is authenticated here."""

import codecs
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import IO, Any

import orjson

from gateway.audit.failures import EXPORT_AGAIN, NotEvidence, VerificationFailed
from gateway.audit.format import FORMAT, VERSION
from gateway.audit.heads import MAX_NOTE_LENGTH, ORIGIN_PREFIX, unverified_head
from gateway.model import jsonvalue
from gateway.model.errors import IntegrityError, InvalidValue

MAX_LINE_BYTES = 64 * 1024 * 1024

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEADER = {"format": str, "version": int, "scope": str, "tenant": str, "head": str}
_SCOPES: dict[str, dict[str, type]] = {
    "tenant": {},
    "task": {"task": str},
    "checkpoint": {"task": str, "checkpoint": str},
}
_HEADER_START = b'{"format":"%b"' % FORMAT.encode()
_TRACE_OF_EVIDENCE = re.compile(
    rb'"%b"|"head": ?"%b|"block": ?\d+, ?"hashes"|"record": ?\d+, ?"event"' % (FORMAT.encode(), ORIGIN_PREFIX.encode())
)


def read_lines(file: IO[bytes]) -> Iterator[bytes]:
    """A binary file's lines as UTF-8. Unlike iterating over the file, this never holds an over-long line whole."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    # Latin-1 hands every byte through as it is. UTF-16 is what Windows PowerShell redirects output as.
    wide = buffered.peek(2).startswith(_UTF16_MARKS)
    text = io.TextIOWrapper(buffered, "utf-16" if wide else "latin-1", errors="replace")
    try:
        while line := text.readline(MAX_LINE_BYTES + 1):
            yield line.encode("utf-8" if wide else "latin-1")
    finally:
        if not file.closed:
            text.detach().detach()  # or collecting the wrappers would close the caller's file


def head_note(data: bytes) -> str:
    """The signed head in a note file or an evidence file. The first MAX_NOTE_LENGTH bytes of either are enough."""
    lines = [line.removeprefix(codecs.BOM_UTF8).strip() for line in read_lines(io.BytesIO(data[:MAX_NOTE_LENGTH]))]
    try:
        note = b"\n".join(lines).strip().decode(errors="replace")
        if note.startswith(ORIGIN_PREFIX):
            parts = [line for line in note.split("\n") if line]
            note = "\n".join([*parts[:3], "", *parts[3:], ""])
        else:
            note = Reader(lines).header()["head"]
        unverified_head(note)
    except (IntegrityError, NotEvidence):
        raise NotEvidence(
            "the earlier head cannot be read; give a signed head as it was saved, or an earlier evidence file"
        ) from None
    return note


class Reader:
    """Hands out one line's members at a time. `line` is the number of the line last read."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self.line = 0
        self._lines = self._nonblank(lines)

    def header(self) -> dict[str, Any]:
        first = next(self._lines, None)
        if first is None:
            raise VerificationFailed("the file is empty; export the evidence again", code="incomplete")
        try:
            return _header(_parse(first))
        except VerificationFailed as failure:
            failure.line = self.line
            following = list(islice(self._lines, 3))
            cut_short = _HEADER_START.startswith(first) and not following
            if cut_short or any(map(_TRACE_OF_EVIDENCE.search, [first, *following])):
                raise
        raise NotEvidence("this is not an evidence file; give one that `gateway audit export` wrote")

    def take(self, what: str, required: dict[str, type], optional: Collection[str] = ()) -> dict[str, Any]:
        """The next line, which must hold these members and no others."""
        line = next(self._lines, None)
        if line is None:
            self.line += 1
            raise VerificationFailed(
                f"the file ends where {what} should be; copy or export it again in full", code="incomplete"
            )
        return _with_members(_parse(line), what, required, optional)

    def finish(self) -> None:
        if next(self._lines, None) is not None:
            raise VerificationFailed(f"the file goes on past the events that its head signs; {EXPORT_AGAIN}")

    def _nonblank(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for line in lines:
            self.line += 1
            if len(line) <= MAX_LINE_BYTES:
                line = (line.removeprefix(codecs.BOM_UTF8) if self.line == 1 else line).strip()
            if line:
                yield line


def _parse(line: bytes) -> Any:
    if len(line) > MAX_LINE_BYTES:
        raise VerificationFailed(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB; {EXPORT_AGAIN}")
    try:
        value = orjson.loads(line)
        if orjson.dumps(value) != line:
            # Another tool rewrote the line. A repeated member could show a reader one value and this code another.
            jsonvalue.check(jsonvalue.parse(line), "")
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, InvalidValue):
        raise VerificationFailed(
            f"the line is cut short, is not JSON, or repeats a member; {EXPORT_AGAIN}",
        ) from None
    return value


def _header(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and value.get("format") == FORMAT and value.get("version", VERSION) != VERSION:
        raise VerificationFailed(
            f"the header does not say version {VERSION}; upgrade the verifier if a newer gateway wrote it, "
            "or export it again",
            code="unsupported",
        )
    names = _SCOPES.get(str(value.get("scope"))) if isinstance(value, dict) else None
    header = _with_members(value, "the header", _HEADER | (names or {}))
    if header["format"] != FORMAT or names is None:
        raise VerificationFailed(f"the header names an unknown format or scope; {EXPORT_AGAIN}")
    return header


def _with_members(value: Any, what: str, required: dict[str, type], optional: Collection[str] = ()) -> dict[str, Any]:
    if isinstance(value, dict) and {name: type(value[name]) for name in value if name not in optional} == required:
        return value
    raise VerificationFailed(
        f"the line should be {what}, with the members {', '.join(required)}: "
        f"it was changed, or lines were added, dropped or moved; {EXPORT_AGAIN}"
    )
