"""Attachments lose their secrets and still load."""

import base64
import gzip
import io
import json
import pickle
import tarfile
import textwrap
from random import Random
from urllib.parse import quote

import ormsgpack
import pytest

from gateway.model import placeholders
from gateway.redaction import RedactionSettings, Redactor
from tests.redaction.support import REDACTOR, fake, redacted

TOKEN = fake("ghp_<a36>")
FILE = "Übersicht ???>>>~~~\n" * 8 + f"GITHUB={TOKEN}\nDB_PASSWORD=hunter2!\n" + "the end ???>>>~~~\n" * 4


def standard(data):
    return base64.b64encode(data).decode()


def lines(data, width, line_break):
    return line_break.join(textwrap.wrap(standard(data), width))


SPELLINGS = {
    "standard": standard,
    "url-safe": lambda data: base64.urlsafe_b64encode(data).decode(),
    "data url": lambda data: f"data:text/plain;charset=utf-8;base64,{standard(data)}",
    "mime": lambda data: "Content-Transfer-Encoding: base64\r\n\r\n" + lines(data, 76, "\r\n") + "\r\n\r\n--end",
    "yaml": lambda data: "file: !!binary |\n  " + lines(data, 64, "\n  ") + "\nnext: 1",
    "in json": lambda data: json.dumps({"file": base64.encodebytes(data).decode()}),
    "in a log": lambda data: "sent " + json.dumps({"file": "head\n" + base64.encodebytes(data).decode()}),
    "in a query": lambda data: f"https://example.com/?q=%22{quote(standard(data), safe='')}%22&page=2",
    "escaped slashes": lambda data: 'sent "' + standard(data).replace("/", "\\/") + '"',
    "coloured": lambda data: f"\x1b[1;32m{standard(data)}\x1b[0m",
}


@pytest.mark.parametrize("shift", range(3))
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_is_redacted_inside_and_written_as_it_was(spelling, shift):
    spell, text = SPELLINGS[spelling], FILE + "." * shift
    result, findings = REDACTOR.redact(spell(text.encode()), ("state",))
    assert result == spell(redacted(text).encode())
    assert [finding.kind for finding in findings] == ["github_token", "password"]
    assert placeholders.occur_in(json.dumps(result).encode())
    assert not placeholders.occur_in(json.dumps(spell(text.encode())).encode())
    assert REDACTOR.redact(result, ("state",)) == (result, [])


def test_base64_without_padding_gets_none():
    def spell(text):
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    for text in (f"?? {TOKEN}", f"?? {TOKEN}."):
        assert redacted(spell(text)) == spell(redacted(text))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_binary_data_changes_only_where_the_token_was(spelling):
    spell, random = SPELLINGS[spelling], Random(1)
    filler = b"[REDACTED:github_token]".ljust(len(TOKEN), b"*")
    for size in range(300, 357, 4):  # the token starts at each place in a group, and all along a line
        before, after = random.randbytes(size) + b"\0", b"\0" + random.randbytes(200)
        assert redacted(spell(before + TOKEN.encode() + after)) == spell(before + filler + after)


FORMATS = {
    **{f"pickle {n}": (lambda value, n=n: pickle.dumps(value, n), pickle.loads) for n in (2, 4)},
    "msgpack": (ormsgpack.packb, ormsgpack.unpackb),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "example",
    [
        "«ghp_<a36>»",
        "«sk-<a48>»",
        "«sk-proj-<a156>»",
        "«da2-<l26>»",
        "Grüße, " * 50 + "«hf_<a34>»",
        "postgres://app:«<a12>»@db.example.com/claims",
        "the settings say DB_PASSWORD=«<a20>7»",
        "the settings say DB_PASSWORD=«ab1!»",
    ],
    ids=lambda example: example[-24:],
)
def test_a_format_that_records_lengths_still_loads(name, example):
    dumps, loads = FORMATS[name]
    before, secret, after = fake(example).replace("»", "«").split("«")
    value = [b"\x00\xff", before + secret + after, 65, "kept as it is"]
    result = redacted(standard(dumps(value)))
    first, text, *rest = loads(base64.b64decode(result, validate=True))
    assert [first, *rest] == [value[0], *value[2:]]
    assert len(text) == len(value[1])
    assert "[REDACTED:" in text
    assert text.removesuffix(after).endswith(("*", ":", "]"))
    assert secret not in text
    assert REDACTOR.redact(result, ("state",)) == (result, [])


def test_a_tar_archive_still_opens():
    archive, member = io.BytesIO(), tarfile.TarInfo(".env")
    member.size = len(FILE.encode())
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(member, io.BytesIO(FILE.encode()))
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(redacted(standard(archive.getvalue()))))) as tar:
        text = tar.extractfile(".env").read().decode()
    assert len(text) == len(FILE)
    assert TOKEN not in text
    assert "hunter2" not in text


def test_a_pdf_keeps_its_offsets():
    data = f"%PDF-1.4\n({TOKEN}) Tj\nxref\n".encode()
    result = base64.b64decode(redacted(standard(data)))
    assert result.index(b"xref") == data.index(b"xref")
    assert TOKEN.encode() not in result


@pytest.mark.parametrize("prefix", ["https://example.com/", "https://example.com/a/", "/open/a/", "/open/ab/", "id_"])
def test_base64_that_continues_a_path_or_name_is_read(prefix):
    result = redacted(prefix + standard(fake("sk-<a48>").encode()))
    assert base64.b64decode(result.removeprefix(prefix)).startswith(b"[REDACTED:openai_key]")


def test_an_exemption_for_one_kind_holds_inside_base64():
    redactor = Redactor(RedactionSettings(exempt=[{"path": "state", "kinds": ["github_token"]}]))
    assert base64.b64decode(redacted(standard(FILE.encode()), redactor)).decode() == redacted(FILE, redactor)


def test_base64_that_is_itself_a_password_goes_whole():
    assert redacted({"password": standard(FILE.encode())}) == {"password": "[REDACTED:github_token]"}


def test_a_long_wrapped_attachment_is_read_once():
    text = "an ordinary line of a report\n" * 2000
    redactor = Redactor(RedactionSettings(work_limit=2000))
    result = redacted(base64.encodebytes((text + TOKEN).encode()).decode(), redactor)
    assert base64.b64decode(result).decode() == text + "[REDACTED:github_token]"


def test_compressed_data_is_left_as_it_is():
    text = standard(gzip.compress(FILE.encode(), mtime=0))
    assert redacted(text) == text


@pytest.mark.parametrize(("chance", "width"), [("+AB" + "SK", 10_000), ("AI" + "za" + "Xy7Q" * 8 + "+", 76)])
def test_an_image_that_spells_a_prefix_by_chance_is_kept(chance, width):
    digits = base64.b64encode(Random(0).randbytes(2000)).decode()
    for place in range(760 + 1, 760 + 39):
        image = "\n".join(textwrap.wrap(digits[:place] + chance + digits[place + len(chance) :], width))
        assert redacted({"data": image}) == {"data": image}


def test_a_token_between_lines_of_base64_is_found():
    lines, key = base64.encodebytes(Random(0).randbytes(570)).decode(), fake("AIza<w35>")
    for line in (key, f"key{key}"):
        assert key not in redacted({"data": f"{lines}{line}\n{lines}"})["data"]
