"""Bundles from the command line to the audit log."""

import pytest

from gateway.model.errors import PolicyUnavailable
from gateway.policy.runtime.files import pack, unpack
from gateway.testing import TemporaryGateway
from tests.policy.commands import default_policy, deny_if, last_decision, refusal, run, run_json
from tests.policy.kit import free_port, opa_server, write_keys
from tests.programs import program


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    """Signed bundles: version 1 is the default policy, and version 2 refuses every read."""
    program("opa")
    shelf = tmp_path_factory.mktemp("shelf")
    key, _ = write_keys(shelf)
    for version, rules in ((1, {}), (2, {"ours": deny_if("input.now > 0")})):
        folder = default_policy(shelf / f"v{version}", **rules)
        run("build", "--policy", folder, "--version", version, "--out", shelf / f"{version}.tar.gz", "--key", key)
    return shelf


def digest(shelf, version):
    return run_json("verify", shelf / f"{version}.tar.gz", "--key", shelf / "signer.pub")["digest"]


def policies_in_the_log(gateway):
    events = (event for event in gateway.events() if event["type"] in ("activation", "decision"))
    return [(event["type"], event["policy"]) for event in events]


def test_a_bundle_is_activated_with_no_restart_and_a_bad_one_leaves_the_last_good(shelf, tmp_path):
    served, unsigned, foreign, broken = (tmp_path / f"{name}.tar.gz" for name in ("served", "3", "foreign", "broken"))
    served.write_bytes((shelf / "1.tar.gz").read_bytes())
    run("build", "--policy", shelf / "v1", "--version", 3, "--out", unsigned)
    foreign.write_bytes(unsigned.read_bytes())
    run("sign", foreign, "--key", write_keys(tmp_path, "stranger")[0])
    broken.write_bytes(pack(unpack((shelf / "2.tar.gz").read_bytes()) | {"ours.rego": b"package gateway.resume\n"}))
    bad = {unsigned: "unsigned", foreign: "bad_signature", broken: "altered", shelf / "1.tar.gz": "older"}
    first, second = digest(shelf, 1), digest(shelf, 2)

    with TemporaryGateway(
        settings=f"[policy]\nbundle = '{served}'\nbundle_keys = ['{shelf / 'signer.pub'}']"
    ) as gateway:
        agent = gateway.client()
        agent.start("t", {})
        assert "version 2, signed" in run("activate", shelf / "2.tar.gz", on=gateway).stdout
        for bundle, code in bad.items():
            assert run_json("activate", bundle, on=gateway, code=1)["problems"][0]["code"] == code
        assert refusal(agent.resume, "t") == {"ours"}
        for bundle in bad:  # copied into place, with no command to stop it
            served.write_bytes(bundle.read_bytes())
            assert refusal(agent.resume, "t") == {"ours"}
        assert run_json("replay", on=gateway)["policy"] == second

        run("sign", unsigned, "--key", shelf / "signer.pem")
        run("verify", unsigned, on=gateway)
        run("activate", unsigned, on=gateway)
        agent.inspect("t")
        assert policies_in_the_log(gateway) == [
            *[("activation", first), ("decision", first)],
            *[("activation", second), *[("decision", second)] * 5],
            *[("activation", first), ("decision", first)],
        ]
        gateway.verify()


def test_decisions_of_a_remote_opa_name_the_bundle_that_it_served(shelf):
    port, first, second = free_port(), digest(shelf, 1), digest(shelf, 2)

    def serving(version):
        verified = "--verification-key", shelf / "signer.pub", "--signing-alg", "EdDSA"
        return opa_server("--bundle", shelf / f"{version}.tar.gz", *verified, port=port)

    with TemporaryGateway(settings=f"[policy]\nopa_url = 'http://127.0.0.1:{port}'") as gateway:
        agent = gateway.client()
        with serving(1):
            agent.start("t", {})
        with serving(2):
            assert refusal(agent.resume, "t") == {"ours"}
        with serving(1), pytest.raises(PolicyUnavailable, match="version 2 has been active"):
            agent.resume("t")
        expected = [("activation", first), ("decision", first), ("activation", second), ("decision", second)]
        assert policies_in_the_log(gateway) == expected

        denial = last_decision(gateway)["id"]
        without_files = run("explain", denial, on=gateway)
        assert "ours: ask us" in without_files.stdout
        assert "name its bundle with --policy" in without_files.stderr
        assert "ours.rego:3" in run("explain", denial, "--policy", shelf / "2.tar.gz", on=gateway).stdout
        assert "publish this one" in run("activate", shelf / "2.tar.gz", on=gateway, code=2).stderr


def test_a_gateway_that_serves_a_folder_says_how_to_serve_bundles(gateway, shelf):
    assert "set bundle and bundle_keys" in run("activate", shelf / "1.tar.gz", on=gateway, code=2).stderr
    assert "give --key" in run("verify", shelf / "1.tar.gz", on=gateway, code=2).stderr


def test_a_policy_that_fails_the_check_is_not_built(shelf, tmp_path):
    folder, out = default_policy(tmp_path / "p", ours=deny_if("input.callr")), tmp_path / "out.tar.gz"
    assert "ours.rego:3" in run("build", "--policy", folder, "--version", 1, "--out", out, code=1).stdout
    assert not out.exists()
    key = shelf / "signer.pem"
    assert (
        "would be lost" in run("build", "--policy", folder, "--version", 1, "--out", key, "--key", key, code=2).stderr
    )
