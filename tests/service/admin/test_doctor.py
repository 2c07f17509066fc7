import shutil
import time

import pytest

from gateway.service.admin.doctor import examine
from gateway.settings import load_settings
from tests.replicas import deploy
from tests.servers import free_ports
from tests.service.kit import cli, cli_json


@pytest.fixture
def folder(tmp_path):
    return deploy(tmp_path)


def troubles(folder, code):
    checks = cli_json(folder, "doctor", code=code)["checks"]
    return {check["check"]: (check["status"], check["detail"]) for check in checks if check["status"] != "ok"}


def test_a_new_deployment_is_healthy(folder):
    lines = cli("doctor", "--config", folder).output.splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    assert {"keys", "database", "chunks", "witness", "policy", "clock"} <= {line.split()[1] for line in lines}


def test_one_run_names_every_fault(folder):
    (folder / "policies" / "broken.rego").write_text("package gateway.resume\ndeny contains if")
    next((folder / "keys").glob("kek-*")).unlink()
    (folder / "file").touch()
    (folder / "gateway.toml").write_text(
        f'[storage]\nchunks = "file/chunks"\nwitness = "file/witness"\n'
        f'[server]\ntls_certificate = "file"\ntls_key = "file"\n'
        "[identity]\nlocal_issuer = false\n"
        f'[[identity.issuers]]\nissuer = "http://127.0.0.1:{free_ports(1)[0]}"\ntenant = "a"'
    )
    found = troubles(folder, 1)
    assert {name for name, (status, _) in found.items() if status == "failed"} == {
        "keys",
        "chunks",
        "witness",
        "policy",
        "identity",
        "tls",
    }
    assert "broken.rego" in found["policy"][1]


def test_it_finds_a_lost_witness_an_unfinished_rotation_and_a_misspelt_kind(own_gateway):
    own_gateway.client().start("t", 1)
    own_gateway.verify()
    own_gateway.add_policy_data(escrow={"kinds": ["password", "url_pasword"], "seconds": 60})
    cli("keys", "rotate", "--config", own_gateway.folder)
    found = troubles(own_gateway.folder, 0)
    assert "keys rewrap" in found["data keys"][1]
    assert "never finds: url_pasword;" in found["policy"][1]
    shutil.rmtree(own_gateway.folder / "keys" / "witness")
    assert "restore acknowledge" in troubles(own_gateway.folder, 1)["logs"][1]


def test_it_finds_a_clock_that_is_off(tmp_path, postgres):
    on_sqlite = deploy(tmp_path / "a")
    on_postgres = deploy(tmp_path / "b", f'[storage]\ndatabase = "{postgres.new_database()}"')
    for folder, offset in ((on_sqlite, -600), (on_postgres, 600)):
        findings = examine(load_settings(folder), lambda offset=offset: time.time() + offset)
        assert [finding.check for finding in findings if finding.status == "failed"] == ["clock"]
