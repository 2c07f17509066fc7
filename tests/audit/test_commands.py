"""`gateway audit export`, `gateway verify` and `gateway scrub`, as an auditor runs them."""

import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gateway import Denied
from gateway.cli import app
from gateway.model.errors import GatewayError
from gateway.model.transport import Call
from gateway.policy.tooling import tools
from gateway.testing import TemporaryGateway
from tests.audit.live import auditor, context_of, paid_claim, sql
from tests.policy.kit import opa_server
from tests.programs import program

LATE = """package gateway.resume

deny contains {"code": "late", "message": "it is late"} if input.task.id == "late"
"""


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def verify(gateway, file, *options):
    return run("verify", file, "--keys", gateway.folder / "keys" / "public.jwks.json", *options)


def rerun(gateway, file, *options):
    code, output = verify(gateway, file, "--rerun", "--json", *options)
    return code, json.JSONDecoder().raw_decode(output)[0]


def exported(gateway, folder, *task):
    path = folder / "evidence.jsonl"
    path.write_bytes(b"".join(auditor(gateway, inputs=True).export(*task, inputs=True)))
    return path


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Two policies, an integer that a float would change, and an erased task."""
    program("opa")
    with TemporaryGateway() as gateway:
        paid_claim(gateway)
        gateway.client().start("erased", {}, record={"objective": "forget-me"})
        gateway.client().resume("erased")
        gateway.operator().erase("erased")
        gateway.add_policy("late", LATE)
        gateway.client().start("late", {}, metadata={"big": 2**70 + 1, "text": "é\u2028"})
        with pytest.raises(Denied):
            gateway.client().resume("late")
        yield gateway, exported(gateway, tmp_path_factory.mktemp("story"))


def test_every_decision_is_run_again_and_erased_ones_are_not_counted_as_passes(story, tmp_path):
    gateway, evidence = story
    code, answer = rerun(gateway, evidence, "--report", tmp_path / "report.html")
    decisions = answer["counts"]["decision"]
    assert (code, answer["rerun"]["same"], answer["rerun"]["erased"]) == (0, decisions - 4, 4)
    assert "Not confirmed: 4 whose inputs were erased" in (tmp_path / "report.html").read_text()
    assert (evidence.read_bytes().count(b'"bundle":'), b"forget-me" in evidence.read_bytes()) == (2, False)


@pytest.mark.parametrize(("old", "new"), [(b"account-77", b"account-78"), (b"it is late", b"it is time")])
def test_provable_a_changed_input_or_policy_fails_even_without_a_rerun(story, tmp_path, old, new):
    gateway, evidence = story
    (tmp_path / "changed").write_bytes(evidence.read_bytes().replace(old, new, 1))
    code, output = verify(gateway, tmp_path / "changed")
    assert (code, "failed (input)" in output) == (1, True)


def test_inputs_that_are_left_out_do_not_pass_as_erased(story, tmp_path):
    gateway, _ = story
    assert run("audit", "export", "--config", gateway.folder, "--out", tmp_path / "plain")[0] == 0
    assert b"account-77" not in (tmp_path / "plain").read_bytes()
    code, answer = rerun(gateway, tmp_path / "plain")
    assert (code, answer["verified"], answer["rerun"]["same"], answer["rerun"]["erased"]) == (1, False, 0, 4)
    assert "export with --inputs" in verify(gateway, tmp_path / "plain", "--rerun", "--report", tmp_path / "page")[1]
    assert "<title>INCOMPLETE" in (tmp_path / "page").read_text()
    assert "verdict good" not in (tmp_path / "page").read_text()


def test_gated_inputs_need_more_than_the_auditor_role_even_beside_the_keys(story, tmp_path, monkeypatch):
    gateway, _ = story
    monkeypatch.delenv("GATEWAY_TOKEN", raising=False)
    with pytest.raises(Denied, match="audit:inputs"):
        list(auditor(gateway).export(inputs=True))
    with pytest.raises(Denied, match="role_missing"):
        list(gateway.client(scopes=["audit:inputs"]).export(inputs=True))
    with pytest.raises(Denied):
        gateway._running.service.call_beside_keys(Call("export", fields={"inputs": True}), "default")
    with gateway.outage(), pytest.raises(GatewayError) as raised:
        list(auditor(gateway, inputs=True).export(inputs=True))
    assert raised.value.code == "policy_unavailable"

    export = ("audit", "export", "--config", gateway.folder, "--out", tmp_path / "out", "--inputs", "--task", "claim")
    code, output = run(*export)
    assert (code, "needs an identity" in output, (tmp_path / "out").exists()) == (2, True, False)
    token = gateway.identity("auditor", roles=["auditor"], scopes=["audit:inputs"])
    code, output = run(*export, "--token", token, "--json")
    assert os.name != "posix" or (tmp_path / "out").stat().st_mode & 0o077 == 0
    checked = rerun(gateway, tmp_path / "out")[1]
    assert (code, checked["task"], checked["events"]) == (
        0,
        "claim",
        json.JSONDecoder().raw_decode(output)[0]["events"],
    )
    assert checked["rerun"]["same"] == checked["counts"]["decision"]


def test_provable_an_allow_that_the_policy_did_not_give_fails_the_rerun(gateway, tmp_path, monkeypatch):
    gateway.client().start("claim", {})
    engine = context_of(gateway).policy
    with monkeypatch.context() as patch:
        lie = {"allow": True, "reasons": []}
        patch.setattr(engine, "decide", lambda document, real=engine.decide: real(document).model_copy(update=lie))
        gateway.client("stranger").resume("claim")
    evidence = exported(gateway, tmp_path)
    assert verify(gateway, evidence)[0] == 0
    code, answer = rerun(gateway, evidence, "--report", tmp_path / "report.html", "--csv", tmp_path / "events.csv")
    assert (code, answer["code"], answer["record"]) == (1, "rerun", 3)
    assert "2 of 4 decisions differ" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "events.csv").exists()


def test_a_large_input_travels_in_parts(gateway, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.audit.inputs._PART_CHARACTERS", 1000)
    gateway.client().start("claim", {}, record={"objective": "ü \\ " * 2000})
    evidence = exported(gateway, tmp_path, "claim")
    assert max(map(len, (line for line in evidence.read_bytes().splitlines() if b'"part"' in line))) < 3000
    assert verify(gateway, evidence)[0] == 0


def test_a_remote_policy_is_incomplete_until_it_is_given_and_a_networked_one_is_never_run(tmp_path):
    program("opa")
    folder = shutil.copytree(tools.default_policy_folder(), tmp_path / "theirs")
    (folder / "late.rego").write_text(LATE)
    bundle = tools.build(folder, tmp_path / "bundle.tar.gz", 1).path
    with (
        opa_server("--bundle", bundle) as port,
        TemporaryGateway(settings=f'[policy]\nopa_url = "http://127.0.0.1:{port}"') as gateway,
    ):
        gateway.client().start("claim", {})
        evidence = exported(gateway, tmp_path)
        code, answer = rerun(gateway, evidence)
        assert (code, answer["rerun"]["no_policy"], answer["rerun"]["same"]) == (1, 2, 0)
        code, answer = rerun(gateway, evidence, "--policy", bundle)
        assert (code, answer["rerun"]["same"]) == (0, 2)

    with TemporaryGateway(settings=f'[policy]\nallow_network = ["127.0.0.1:{port}"]') as gateway:
        call = f'http.send({{"method": "get", "url": "http://127.0.0.1:{port}/"}})'
        gateway.add_policy("risk", f"package gateway.resume\n\nunused := {call}\n")
        code, answer = rerun(gateway, exported(gateway, tmp_path))
        assert (code, answer["rerun"]["unusable_policy"]) == (1, 1)


GUARDED = """
import socket, sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
        raise SystemExit(event)

sys.addaudithook(refuse)
from gateway.cli import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


def test_provable_with_no_network_and_nothing_but_the_file_and_the_keys(story, tmp_path):
    """In a network namespace of its own where the system allows one. The socket guard applies either way."""
    gateway, evidence = story
    isolate = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"], capture_output=True).returncode:
        isolate = []
    shutil.copy(gateway.folder / "keys" / "public.jwks.json", tmp_path)
    command = [*isolate, sys.executable, "-c", GUARDED, "verify", evidence, "--keys", "public.jwks.json"]
    for options, barred in (([], {"opa_client", "gateway.policy"}), (["--rerun"], set())):
        done = subprocess.run([*command, "--report", "r.html", *options], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout[:8], "Re-ran" in done.stdout) == (0, "Verified", bool(options))
        assert not {"fastapi", "sqlalchemy", *barred} & set(done.stderr.split())


@pytest.mark.parametrize("spoil", [lambda data: data[:-200], lambda _: b"something else"])
def test_a_failure_leaves_no_report_that_looks_like_a_pass_and_no_new_csv(story, tmp_path, spoil):
    gateway, evidence = story
    report, sheet = tmp_path / "report.html", tmp_path / "events.csv"
    assert verify(gateway, evidence, "--report", report)[0] == 0
    assert "<title>Verified" in report.read_text()
    (tmp_path / "spoilt").write_bytes(spoil(evidence.read_bytes()))
    assert verify(gateway, tmp_path / "spoilt", "--report", report, "--csv", sheet)[0] in (1, 2)
    assert "<title>NOT VERIFIED" in report.read_text()
    assert ("<table" in report.read_text(), sheet.exists()) == (False, False)


def test_an_interrupted_run_leaves_no_earlier_pass(story, tmp_path, monkeypatch):
    gateway, evidence = story
    verify(gateway, evidence, "--report", tmp_path / "report.html")
    monkeypatch.setattr("gateway.audit.verifier.verify", lambda *_, **__: sys.exit(9))
    assert verify(gateway, evidence, "--report", tmp_path / "report.html")[0] == 9
    assert "has not finished" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("option", ["--report", "--csv", "--save-head"])
def test_no_output_may_overwrite_the_evidence(story, option):
    gateway, evidence = story
    before = evidence.read_bytes()
    assert (verify(gateway, evidence, option, evidence)[0], evidence.read_bytes()) == (2, before)


def test_a_task_and_a_checkpoint_are_exported_beside_the_keys_and_as_csv(story, tmp_path):
    gateway, _ = story
    export = ("audit", "export", "--config", gateway.folder, "--task", "claim", "--out")
    checkpoint = next(event["checkpoint"] for event in gateway.events() if event["type"] == "save")
    assert run(*export, tmp_path / "one", "--checkpoint", checkpoint)[0] == 0
    code, output = verify(gateway, tmp_path / "one", "--report", tmp_path / "one.html")
    assert (code, f"checkpoint {checkpoint} of task claim" in output) == (0, True)

    assert run(*export, tmp_path / "task")[0] == run(*export, tmp_path / "direct.csv", "--format", "csv")[0] == 0
    assert verify(gateway, tmp_path / "task", "--csv", tmp_path / "verified.csv")[0] == 0
    verified, direct = (
        list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))
        for name in ("verified.csv", "direct.csv")
    )
    assert direct[: len(verified)] == verified
    assert [row["actor_subject"] for row in verified if row["type"] == "approval"] == ["approver"]


def test_the_scrub_command_exits_1_on_damage(own_gateway):
    gateway = own_gateway
    gateway.client().start("claim", {})
    scrub = ("scrub", "--config", gateway.folder, "--tenant")
    code, output = run(*scrub, gateway.tenant)
    assert (code, output[:5], run(*scrub, "misspelt")[0]) == (0, "Sound", 2)
    sql(gateway, "DELETE FROM chunks WHERE family IN (SELECT family FROM tasks WHERE tenant = :tenant)")
    code, output = run(*scrub, gateway.tenant, "--json")
    assert (code, json.loads(output)["tenants"][0]["findings"][0]["task"]) == (1, "claim")
    assert "checkpoint_damaged claim ck_" in run(*scrub, gateway.tenant)[1]
