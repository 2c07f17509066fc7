import datetime
import ipaddress
import json
import secrets

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.policy.runtime.disk import read_policy
from gateway.policy.runtime.files import pack
from gateway.policy.tooling import tools
from tests.policy.kit import ALLOW, LARGE, SMALL, free_port, opa_server, web_server, write_keys, write_policy

ALLOWING = json.dumps({"result": ALLOW, "provenance": {"bundles": {"b": {"revision": "1." + "a" * 64}}}}).encode()


@pytest.fixture
def bundle(folder, tmp_path):
    return tools.build(folder, tmp_path / "bundle.tar.gz", 2)


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=opa"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    (folder / "tls.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    return folder / "tls.crt", write_keys(folder, "tls", key)[0]


def test_decision_names_the_bundle_that_answered_and_never_an_older_one(start, folder, tmp_path, bundle):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    engine = start(opa_url=url)
    with pytest.raises(PolicyUnavailable, match="cannot be reached"):
        engine.decide(LARGE)
    newer = tools.build(write_policy(tmp_path / "newer", limit=900), tmp_path / "newer.tar.gz", 3)
    for served, allow in ((bundle, False), (newer, True)):
        with opa_server("--bundle", served.path, port=port):
            decision = engine.decide(LARGE)
        assert (decision.allow, decision.policy, engine.current_digest()) == (allow, served.digest, served.digest)
    assert engine.source(bundle.digest) == start().source(bundle.digest)
    assert engine.source(newer.digest) is None
    with opa_server("--bundle", bundle.path, port=port):
        with pytest.raises(PolicyUnavailable, match="version 3 has been active"):
            engine.decide(LARGE)
        with pytest.raises(ConfigurationError, match="version 3 has been active"):
            start(opa_url=url)


@pytest.mark.parametrize("loaded", ["nothing", "folder"])
def test_healthy_opa_that_cannot_name_its_policy_is_refused(start, folder, loaded):
    arguments = [folder] if loaded == "folder" else []
    with opa_server(*arguments) as port, pytest.raises(ConfigurationError, match="opa run --server --bundle"):
        start(opa_url=f"http://127.0.0.1:{port}")


def test_tls_and_token(start, folder, tmp_path, caplog):
    token = secrets.token_hex(16)
    (folder / "authz.rego").write_text(
        f'package system.authz\ndefault allow := false\nallow if input.identity == "{token}"'
    )
    certificate, key = write_certificate(tmp_path)
    tls = f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"
    served = tools.build(folder, tmp_path / "bundle.tar.gz", 1).path
    with opa_server(*tls, "--authentication=token", "--authorization=basic", "--bundle", served) as port:
        good = {"opa_url": f"https://127.0.0.1:{port}/", "opa_token": token, "opa_ca_file": certificate}
        engine = start(**good)
        assert [engine.decide(document).allow for document in (SMALL, LARGE)] == [True, False]
        for change, message in (
            ({"opa_token": token[::-1]}, "check opa_token"),
            ({"opa_ca_file": None}, "TLS"),
            ({"opa_url": f"https://localhost:{port}"}, "TLS"),
        ):
            with pytest.raises(PolicyUnavailable, match=message):
                start(**good | change).decide(SMALL)
        with pytest.raises(ConfigurationError, match="opa_ca_file"):
            start(**good | {"opa_ca_file": key})
    assert token not in caplog.text


def test_gated_proxy_in_the_environment_cannot_turn_a_deny_into_an_allow(start, bundle, monkeypatch):
    with opa_server("--bundle", bundle.path) as port, web_server(ALLOWING) as (proxy, asked):
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert not start(opa_url=f"http://127.0.0.1:{port}").decide(LARGE).allow
        assert not start().decide(LARGE).allow
    assert asked == []


@pytest.mark.parametrize("status", [302, 307])
def test_gated_redirect_is_not_followed_or_believed(start, status):
    with (
        web_server(ALLOWING) as (target, asked),
        web_server(ALLOWING, status, {"Location": target}) as (url, _),
        pytest.raises(PolicyUnavailable, match="redirect"),
    ):
        start(opa_url=url).decide(SMALL)
    assert asked == []


def test_path_in_the_url_is_kept(start):
    with web_server(ALLOWING) as (url, asked):
        assert start(opa_url=f"{url}/opa/").decide(SMALL).allow
    assert asked[-1].startswith("/opa/v1/data/gateway/decision?")


@pytest.mark.parametrize(
    "server",
    [
        {"status": 500},
        {"status": 502, "body": b"<html>"},
        {"body": b"<html>"},
        {"body": ALLOWING, "headers": {"Content-Length": len(ALLOWING) + 1}},
        {"body": ALLOWING, "pause": 0.05},
    ],
    ids=["error", "gateway-error", "not-json", "cut-short", "trickling"],
)
def test_gated_failing_server_is_no_decision_and_is_asked_once(start, server):
    with web_server(**server) as (url, asked):
        engine = start(opa_url=url, timeout_seconds=0.4)
        asked.clear()
        with pytest.raises(PolicyUnavailable):
            engine.decide(SMALL)
    assert len(asked) == 1


def test_no_effect_starts_under_a_bundle_whose_budgets_no_rule_reads(start, folder, tmp_path):
    data = json.loads((folder / "data.json").read_text())
    (folder / "data.json").write_text(json.dumps(data | {"budgets": {"refunds": {"limit": 1}}}))
    policy = read_policy(folder, 1)  # `tools.build` would refuse it, but an earlier release's did not
    manifest = json.dumps({"revision": policy.revision}).encode()
    (served := tmp_path / "bundle.tar.gz").write_bytes(pack(policy.files | {".manifest": manifest}))
    with opa_server("--bundle", served) as port:
        engine = start(opa_url=f"http://127.0.0.1:{port}")
        assert engine.decide(SMALL | {"operation": "resume"}).allow
        with pytest.raises(PolicyUnavailable, match="budgets that this policy does not enforce"):
            engine.decide(SMALL | {"operation": "effect"})
