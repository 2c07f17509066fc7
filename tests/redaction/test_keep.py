"""Secrets that the caller keeps, to put them back later."""

import base64
import json

import pytest

from gateway.model.errors import InvalidValue
from gateway.redaction import PLACEHOLDER, RedactionSettings, Redactor
from tests.redaction.support import REDACTOR, Escrow, fake

TOKEN = fake("ghp_<a36>")
FILES = {
    "env": "DEBUG=1\nDB_PASSWORD={0}\nADMIN_PASSWORD='{0}'\nDATABASE_URL=postgres://app:{0}@db:5432/app\n",
    "compose": (
        "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: {0}\n  web:\n    environment:\n"
        '      - DATABASE_URL=postgresql://app:{0}@db/app\n      - "REDIS_PASSWORD={0}"\n'
    ),
    "test": (
        'def test_login(client):\n    make_user(name="zoë", password="{0}")\n'
        '    client.post("/login", json={{"username": "ann", "password": "{0}"}})\n'
        '    client.login("ann", "{0}")\n    if password == "{0}":\n        pass\n    if password == "{0}x":\n'
    ),
    "diff": '--- a/.env\n+++ b/.env\n@@ -1,2 +1,2 @@\n-DB_PASSWORD={0}\n+DB_PASSWORD={0}x\n+    password = "{0}"\n',
    "listing": "     1\tDB_PASSWORD={0}\n     2\tURL=mysql://app:{0}@db/app\n     3\t  password: {0}\n",
}


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("password", ["testpass123", fake("<a6>7!é<a4>")])
@pytest.mark.parametrize("name", FILES)
def test_what_a_coding_agent_writes_goes_back_exactly(name, password, depth):
    text = FILES[name].format(password)
    for _ in range(depth):
        text = json.dumps({"file_path": "/app/file", "content": text})
    escrow = Escrow("password", "url_password")
    result, findings = REDACTOR.redact(text, ("state",), escrow.keep)
    assert password[:6] not in result
    assert {finding.kind for finding in findings} <= {"password", "url_password"}
    assert escrow.restored(result) == text
    assert REDACTOR.redact(result, ("state",)) == (result, [])


@pytest.mark.parametrize(
    "value",
    [
        {TOKEN: 1},
        json.dumps({TOKEN: 1}),
        {"password": 123456},
        '{"password": 123456}',
        'sent {"password": 123456}',
        base64.b64encode(b"DB_PASSWORD=" + fake("<a20>7").encode()).decode(),
        {"password": f"{TOKEN} and more"},
        fake('password="<a8> api_key=<a24>7"'),
    ],
)
def test_what_cannot_go_back_alone_is_not_offered(value):
    escrow = Escrow()
    result = REDACTOR.redact(value, ("state",), escrow.keep)
    assert result == REDACTOR.redact(value, ("state",))
    assert result[1]
    assert not escrow.offered


def test_a_token_used_as_a_password_is_offered_only_as_a_token():
    escrow = Escrow("password", "url_password")
    REDACTOR.redact([f"PASSWORD={TOKEN}", f"https://ci:{TOKEN}@git.test", {"password": TOKEN}], (), escrow.keep)
    assert escrow.offered == [("github_token", TOKEN)] * 3


def test_a_handle_that_looks_like_a_secret_stays():
    redactor = Redactor(RedactionSettings(rules=[{"kind": "digits", "pattern": "[0-9]{16}"}]))
    result, _ = redactor.redact({"password": "hunter2"}, (), lambda *_: "4111" + "1" * 12)
    assert redactor.redact(result, ()) == (result, [])


def test_the_exported_pattern_reads_both_forms_of_placeholder_and_not_the_sdks():
    text = f"PASSWORD=hunter2\n{TOKEN} [REDACTED:env:abc] [REDACTED:vault:12ab]"
    result, _ = REDACTOR.redact(text, (), lambda kind, _: "12ab" if kind == "password" else None)
    found = [match.group("kind", "handle") for match in PLACEHOLDER.finditer(result)]
    assert found == [("password", "12ab"), ("github_token", None)]


def test_a_malformed_handle_is_an_error():
    with pytest.raises(ValueError, match="hex digits"):
        REDACTOR.redact({"password": "hunter2"}, (), lambda _, text: text)


def test_a_gateway_that_refuses_secrets_offers_none():
    escrow = Escrow()
    with pytest.raises(InvalidValue):
        Redactor(RedactionSettings(on_secret="refuse")).redact({"password": "hunter2"}, (), escrow.keep)
    assert not escrow.offered
