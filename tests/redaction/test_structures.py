"""Secrets that a key or a neighbour names."""

import json

import pytest

from tests.redaction.support import outcome, redacted

SECRETS = [
    {"password": "«sunshine»", "user": "ann"},
    {"password": "«correct horse battery staple»"},
    {"password": "«to be or not 2 be!»"},
    {"newPassword": "«<a8>»", "password_confirmation": "«<a8>»"},
    {"client_id": "<a20>", "client_secret": "«<w40>»"},
    {"access_token": "«<uuid>»", "token_type": "Bearer", "expires_in": 3600},
    {"AccessKeyId": "«ASIA<u16>»", "SecretAccessKey": "«<b40>»", "SessionToken": "«<b300>»"},
    {"signing_key": "«<h64>»", "signing_key_id": "<h16>"},
    {"headers": {"Authorization": "Bearer «<a30>»", "X-Request-Id": "<uuid>"}},
    {"headers": {"authorization": ["Token «<h40>»"]}},
    {"headers": [["X-Api-Key", "«<a32>»"], ["Accept", "*/*"]]},
    {"headers": [{"name": "Cookie", "value": "sid=«<a32>»; lang=en"}]},
    {"env": [{"name": "DB_PASSWORD", "value": "«sunshine»"}, {"name": "DB_HOST", "value": "db-1"}]},
    {"env": [{"value": "«<a12>»", "name": "DB_PASSWORD"}]},
    {"Env": ["PATH=/usr/bin", "REDIS_PASSWORD=«<a12>»"]},
    {"argv": ["deploy", "--token", "«<a32>»", "--region", "eu-west-1"]},
    {"argv": ["mysql", "-u", "root", "-p«<a12>»"]},
    {"argv": ["curl", "-u", "ann:«<a12>»", "https://example.com"]},
    {"auth": ["ann", "«<a10>7»"]},
    {"auth": {"user": "ann", "pass": "«sunshine»"}},
    {"credentials": {"username": "ann42", "key": "«<a32>»"}},
    {"api_keys": {"weather": "«<h32>»", "maps": "«<a24>»"}},
    {"secrets": {"db": "«<a10>7»"}},
    {"cookies": {"sid": "«<a32>»", "theme": "dark"}},
    {"cookies": [{"name": "x", "value": "«<a32>»", "domain": "example.com", "httpOnly": True}]},
    {"auths": {"registry.example.com": {"auth": "«YXBwOnNvbWV0aGluZw==»"}}},
    {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": {"dsn": "«<b22>==»"}},
    {"Name": "/prod/db", "Type": "SecureString", "Value": "«<a12>»"},
    {"sensitive": True, "value": "«<a12>»"},
    {"selector": "input[name='password']", "text": "«sunshine»"},
    {"kty": "EC", "crv": "P-256", "x": "<w43>", "y": "<w43>", "d": "«<w43>»"},
    {"card": {"number": "«4111111111111111»", "cvc": "«123»", "exp_year": 2029}},
    {"columns": ["user", "password"], "rows": [["ann", "«<a10>7»"], ["bob", "«<a10>8»"]]},
    [["user", "api_key", "plan"], ["ann", "«<a32>»", "pro"]],
    {"recovery_codes": ["«<l4>7-<l4>3»", "«<d4>-<d4>»"]},
    {"tool_call_id": "«ghp_<a36>»", "next_page_token": "«sk-ant-api03-<w90>»", "signature": "«AKIA<u16>»"},
]

HARMLESS = [
    {"password": "", "token": None, "secret": False, "api_key": "N/A"},
    {"password": "Password must contain a digit"},
    {"labels": {"password": "Password", "token": "Token"}},
    {"has_password": "yes", "password_policy": "strict-v2", "password_updated_at": "2026-01-01T00:00:00Z"},
    {"required": ["password", "email"], "columns": ["id", "token", "created_at"]},
    {"auth": {"type": "oauth2", "token_url": "https://example.com/token", "scopes": ["claims:read"]}},
    {"logprobs": [{"token": "Hello", "logprob": -0.1}, {"token": " world"}], "tokens": ["un", "##believ", "##able"]},
    {"token": "USDC", "token_address": "0x<h40>"},
    {"session_id": "<uuid>", "thread_id": "thread_<a24>"},
    {"api_key": {"lc": 1, "type": "secret", "id": ["OPENAI_API_KEY"]}},
    {"private_key_id": "<h40>", "api_key_name": "ci-2", "token_endpoint": "https://example.com/oauth2"},
    {"name": "password", "type": "string", "description": "Shown once"},
    {"card": {"last4": "4242", "brand": "visa", "fingerprint": "<a16>"}},
    {"secret": "prod/payments/api-key"},
    {"pass": True, "pin": "top", "key": "PROJ-1234"},
]


@pytest.mark.parametrize("example", SECRETS + HARMLESS, ids=lambda example: json.dumps(example)[:50])
@pytest.mark.parametrize("indent", ["as a value", None, 2])
def test_a_structure_reads_the_same_as_a_value_and_as_json_text(example, indent):
    value = example if indent == "as a value" else json.dumps(example, indent=indent, ensure_ascii=False)
    result, expected = outcome(value)
    assert result == expected


def test_a_secret_number_becomes_a_string_and_embedded_json_stays_valid():
    value = {"pin": 4821, "card_number": 4111111111111111, "amount": 4111111111111111, "tokens": 4821}
    expected = value | {"pin": "[REDACTED:pin]", "card_number": "[REDACTED:payment_card]"}
    assert redacted(value) == expected
    assert json.loads(redacted(json.dumps(value))) == expected
