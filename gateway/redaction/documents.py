"""Secrets in text that a distant line names: columns of CSV, Markdown and SQL, and Kubernetes Secrets in YAML."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.redaction import names, values
from gateway.redaction.engine import Detector, Span, Subject

_LONGEST_HEADER = 1024
_LINE = re.compile(rb"\r?\n(?:[-+|=: ]++\r?\n)?([^\r\n]++)")  # a rule under the header is passed over
_CELLS = {
    delimiter: re.compile(rb'(?:\A|%s) *+(?:"((?:[^"]|"")*+)"|`([^`]*+)`|([^%s]*+))' % ((re.escape(delimiter),) * 2))
    for delimiter in (b"|", b"\t", b",", b";")
}
_SECRET_DATA = re.compile(rb"^( *+)(?:data|stringData): *+\r?\n((?:\1 ++[^\n]*+\n?)++)", re.MULTILINE)
_ENTRY = re.compile(rb"""^ ++[\w.-]++: ++["']?([^\s"'|>][^\r\n"']*+)""", re.MULTILINE)
_SQL_ROW = re.compile(rb"[\s,]*+\(((?:'[^']{0,4096}+'|\([^()']{0,256}+\)|[^()']){1,4096}+)\)")
_SQL_VALUE = re.compile(rb"'((?:[^']|'')*+)'|[^\s,'][^,]*+")
_MANIFEST_REACH = 65_536


def _cells(line: bytes, delimiter: bytes) -> list[tuple[int, bytes]]:
    return [(cell.start(cell.lastindex or 0), cell[cell.lastindex or 0]) for cell in _CELLS[delimiter].finditer(line)]


def _inspect_table(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    end = text.find(b"\n", hit.start(), hit.start() + _LONGEST_HEADER)
    if end < 0:
        return
    above, _, header = text[max(0, end - _LONGEST_HEADER) : end].rpartition(b"\n")
    header = header.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r")
    delimiter = max(_CELLS, key=header.count)
    labels = [cell.strip(b" *").decode(errors="replace") for _, cell in _cells(header, delimiter)]
    subject.work.spend(len(labels) / 4)
    follows_a_row = above.rpartition(b"\n")[2].count(delimiter) == header.count(delimiter)
    if follows_a_row and any(label.isdigit() for label in labels):
        return  # a row of data that happens to hold a word such as `password`
    columns = names.columns(labels, names.meaning)
    while columns and (line := _LINE.match(text, end)):
        subject.work.spend(len(labels) / 8 + len(columns) / 2, size=16 * len(line[0]))
        cells = _cells(line[1], delimiter)
        if len(cells) != len(labels):
            return
        for index, meaning in columns:
            yield from values.secrets_in(cells[index][1], meaning, line.start(1) + cells[index][0])
        end = line.end()


def _inspect_manifest(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    first = max(0, hit.start() - _MANIFEST_REACH)
    start = max(first, *(text.rfind(mark, first, hit.start()) for mark in (b"\n---", b"- apiVersion:")))
    last = min(len(text), hit.end() + _MANIFEST_REACH)
    end = min(last, *(text.find(mark, hit.end(), last) % (last + 1) for mark in (b"\n---", b"- apiVersion:")))
    subject.work.spend(size=8 * (end - start))
    for block in _SECRET_DATA.finditer(text, start, end):
        for entry in _ENTRY.finditer(text, *block.span(2)):
            subject.work.spend(1)
            yield from values.secrets_in(entry[1], names.SECRET, entry.start(1))


def _inspect_insert(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    labels = [label.strip(b' \n`"[]').decode(errors="replace") for label in hit[1].split(b",")]
    subject.work.spend(len(labels) / 4)
    columns, position = names.columns(labels, names.meaning), hit.end()
    while columns and (row := _SQL_ROW.match(text, position)):
        subject.work.spend(1, size=16 * len(row[0]))
        cells = list(_SQL_VALUE.finditer(text, *row.span(1)))
        for index, meaning in columns:
            if len(cells) == len(labels) and cells[index][1]:
                yield from values.secrets_in(cells[index][1], meaning, cells[index].start(1))
        position = row.end()


DETECTORS = (
    Detector(
        rf'{names.ENDING}(?:"?[,;]["\w]|\t|\\+t|(?:\*\*)? *\|)'
        rf'|(?:[,;\t]|\\t)["\\]*(?:\w[\w -]*)?{names.ENDING}["\\]*(?:\r?\n|\\[rn])',
        _inspect_table,
    ),
    Detector(r"kind: Secret\b", _inspect_manifest),
    Detector(r"(?i:insert into) ", _inspect_insert, r"(?i:insert into) [^\s(]+\s*\(([^()]+)\)\s*(?i:values)"),
)
