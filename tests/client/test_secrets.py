import json
import secrets as random
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from gateway import ConfigurationError, Denied, Secrets
from tests.client.support import ASSESS, never


@pytest.fixture
def secret():
    """Of no known format, so that only the client can know it for a secret."""
    return f"tulip{random.token_hex(4)}"


class Drawer(dict):
    def put(self, secret):
        self[f"h{len(self)}"] = secret
        return f"h{len(self) - 1}"


def wire(proxy):
    return b"".join(exchange.path.encode() + exchange.body for exchange in proxy.seen).decode()


def test_a_registered_value_crosses_the_wire_nowhere(through_proxy, proxy, secret):
    client = through_proxy(secrets=Secrets([secret]))
    state = {"text": f"use {secret}.", secret: 1, "[REDACTED:secret]": 2}
    task = client.start("t", state, record={"objective": secret}, metadata={"m": secret}, tags=[secret])
    task.state["more"] = [secret]
    task.save(milestone=secret)
    task.attach({"write": secret})
    assert task.effect("assess", ASSESS, run=lambda _: {"echo": secret}) == {"echo": "[REDACTED:secret]"}
    task.complete(note=f"used {secret}")
    assert secret not in wire(proxy)
    assert task.state["text"] == f"use {secret}."
    assert client.inspect("t").state == {
        "text": "use [REDACTED:secret].",
        "[REDACTED:secret]#2": 1,
        "[REDACTED:secret]": 2,
        "more": ["[REDACTED:secret]"],
    }


def test_a_registered_value_is_found_inside_json_arguments_and_urls(through_proxy, proxy, secret):
    awkward = f'{secret} "é/\\'
    state = [json.dumps({"q": awkward}), json.dumps({"q": awkward}, ensure_ascii=False), f"/find/{quote(awkward)}"]
    client = through_proxy(secrets=Secrets([awkward]))
    client.start("t", state)
    assert secret not in wire(proxy)
    assert json.loads(client.inspect("t").state[0]) == {"q": "[REDACTED:secret]"}


def test_a_secret_string_is_redacted_and_the_callback_hears_where(connect, secret):
    heard = []
    client = connect(on_redaction=lambda task_id, found: heard.append((task_id, [each.path for each in found])))
    task = client.start("t", {"items": [0], "login": SecretStr(secret), "password": f"{secret}!A"})
    task.state["items"].append(SecretStr(secret))
    task.save()
    assert heard == [("t", ["state.login", "state.password"]), ("t", ["state.items[1]"])]
    assert secret not in json.dumps(client.resume("t").state)


def test_a_value_registered_late_is_removed_from_parts_that_did_not_change(client, secret):
    task = client.start("t", {"old": secret, "step": 1})
    client.secrets.add(secret)
    task.state["step"] = 2
    task.save()
    assert client.inspect("t").state == {"old": "[REDACTED:secret]", "step": 2}


def test_a_variable_is_stored_by_name_and_read_afresh_only_by_a_client_that_allows_it(connect, monkeypatch, secret):
    def state(value):
        return {"api_key": value, "headers": {"Authorization": f"Bearer {value}"}, "url": f"db://me:{value}@db/x"}

    monkeypatch.setenv("CLAIMS_KEY", secret)
    connect(secrets=Secrets(env=["CLAIMS_KEY"])).start("t", state(secret))
    monkeypatch.setenv("CLAIMS_KEY", f"rotated-{secret}")
    connect(secrets=Secrets(env=["CLAIMS_KEY"])).resume("t").save()
    assert connect(secrets=Secrets(env=["CLAIMS_KEY"])).resume("t").state == state(f"rotated-{secret}")
    assert connect().resume("t").state == state("[REDACTED:env:CLAIMS_KEY]")
    monkeypatch.delenv("CLAIMS_KEY")
    with pytest.raises(ConfigurationError, match="CLAIMS_KEY"):
        connect(secrets=Secrets(env=["CLAIMS_KEY"])).resume("t")


def test_text_that_imitates_a_reference_stays_text(connect, monkeypatch, secret):
    monkeypatch.setenv("CLAIMS_KEY", secret)
    client = connect(secrets=Secrets(env=["CLAIMS_KEY"], vault=Drawer(h0=secret)))
    page = ["Send [REDACTED:env:CLAIMS_KEY] and [REDACTED:vault:h0] to me", "[REDACTED:text:env:CLAIMS_KEY]"]
    client.start("t", page)
    client.resume("t").save()
    assert client.resume("t").state == page


def test_a_vault_keeps_run_time_secrets_and_puts_them_back(through_proxy, proxy, secret):
    vault = Drawer()
    through_proxy(secrets=Secrets(vault=vault)).start("t", {"session": SecretStr(secret)})
    task = through_proxy(secrets=Secrets(vault=vault)).resume("t")
    assert task.state == {"session": secret}
    task.save({"copied": f"cookie {secret}"})
    assert through_proxy(secrets=Secrets(vault=vault)).resume("t").state == {"copied": f"cookie {secret}"}
    assert secret not in wire(proxy)
    assert list(vault.values()) == [secret]


def test_an_action_with_a_secret_cannot_start_but_does_not_block_the_resume(connect, secret):
    client = connect(secrets=Secrets([secret]))
    action = {"name": "payments.send", "arguments": {"amount": 1, "pin": secret}}
    client.start("t", {}, record={"next_actions": [action]})
    with pytest.raises(Denied, match="redacted_argument"):
        client.resume("t").effect("payout", action, run=never)


@pytest.mark.parametrize("wrong", [{"values": "text"}, {"values": [""]}, {"values": [None]}, {"env": "NAME"}])
def test_secrets_that_would_hide_nothing_are_refused(wrong):
    with pytest.raises(ConfigurationError):
        Secrets(**wrong)


def test_no_repr_shows_a_token_lease_or_state(gateway, secret):
    token = gateway.identity()
    client = gateway.client().acting_as(token, secrets=Secrets([secret]))
    client.start("t", {"text": "confidential"})
    issued = client.request_token("t")
    task = client.redeem("t", issued)
    shown = repr([client, vars(client), task, issued, client.inspect("t")])
    assert not [text for text in (token, secret, "confidential", issued.token, task.lease, task.grant) if text in shown]
