import gzip
import json
import shutil

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.policy.runtime import files
from gateway.policy.runtime.bundles import SIGNATURES
from gateway.policy.runtime.files import MANIFEST, BrokenPolicy, Policy, pack, unpack
from gateway.policy.tooling import tools
from tests.policy.kit import LARGE, MAIN, add_rule, opa_server, write_keys


@pytest.fixture
def keys(tmp_path):
    return write_keys(tmp_path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle.tar.gz"


@pytest.fixture
def publish(folder, path, keys):
    """Puts a bundle at `path` without the checks that `build` makes."""

    def publish(version, limit=100, rego=MAIN, key=keys[0]):
        policy = Policy({"main.rego": rego.encode(), "data.json": b'{"limit": %d}' % limit}, version)
        path.write_bytes(pack(policy.bundle_files()))
        if key:
            tools.sign(path, key)
        return policy.digest

    return publish


@pytest.fixture
def serve(start, path, keys):
    return lambda: start(bundle=path, bundle_keys=[keys[1]])


def alter(path, changes):
    path.write_bytes(
        pack({name: content for name, content in (unpack(path.read_bytes()) | changes).items() if content})
    )


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        ("EdDSA", lambda: None),
        ("ES256", lambda: ec.generate_private_key(ec.SECP256R1())),
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
    ],
)
def test_signed_bundle_verifies_here_and_in_plain_opa(start, folder, tmp_path, path, keys, algorithm, make):
    private, public = write_keys(tmp_path, algorithm, make())
    built = tools.build(folder, path, 7, private)
    assert tools.verify(path, [keys[1], public]) == built
    assert (built.version, built.files, built.signed) == (7, ["data.json", "main.rego"], True)
    with opa_server(f"--verification-key={public}", f"--signing-alg={algorithm}", "--bundle", path) as port:
        assert start(opa_url=f"http://127.0.0.1:{port}").decide(LARGE).policy == built.digest == start().last_digest


def test_build_is_repeatable_and_refuses_a_faulty_policy(folder, path):
    tools.build(folder, path, 1)
    first = path.read_bytes()
    tools.build(folder, path, 1)
    with pytest.raises(ConfigurationError, match="version"):
        tools.build(folder, path, 0)
    add_rule(folder, "nothing(1)")
    with pytest.raises(BrokenPolicy, match=r"extra\.rego:3"):
        tools.build(folder, path, 2)
    assert path.read_bytes() == first


def test_unusable_keys_are_named(publish, path, keys, tmp_path):
    publish(1)
    weak = write_keys(tmp_path, "weak", rsa.generate_private_key(65537, 1024))[0]
    for key in (keys[1], tmp_path / "missing.pem", weak):
        with pytest.raises(ConfigurationError, match=key.name):
            tools.sign(path, key)
    with pytest.raises(ConfigurationError, match="PEM public key"):
        tools.verify(path, [keys[0]])
    with pytest.raises(BrokenPolicy, match="no trusted key"):
        tools.verify(path, [])


def test_verify_refuses_each_alteration(publish, path, keys):
    publish(1)
    good = path.read_bytes()
    token = json.loads(unpack(good)[SIGNATURES])["signatures"][0]
    keyless = jwt.encode(jwt.decode(token, options={"verify_signature": False}), None, "none")
    for changes, code in (
        ({"data.json": b'{"limit": 900}'}, "altered"),
        ({"data.json": None}, "altered"),
        ({"more.rego": b"package more"}, "altered"),
        (Policy({"main.rego": MAIN.encode()}, 1).bundle_files() | {"data.json": None}, "altered"),
        ({MANIFEST: unpack(good)[MANIFEST].replace(b'"1.', b'"9.')}, "altered"),
        ({SIGNATURES: None}, "unsigned"),
        ({SIGNATURES: b"[]"}, "bad_signature"),
        ({SIGNATURES: json.dumps({"signatures": [keyless]}).encode()}, "bad_signature"),
        ({"../outside.rego": b"package outside"}, "archive"),
    ):
        path.write_bytes(good)
        alter(path, changes)
        with pytest.raises(BrokenPolicy) as caught:
            tools.verify(path, [keys[1]])
        assert [problem.code for problem in caught.value.problems] == [code]


def test_archive_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1 << 20)
    with pytest.raises(BrokenPolicy, match="over 1 MiB"):
        unpack(gzip.compress(bytes(2 << 20)))


def test_fresh_newer_bundle_takes_over_with_no_restart(publish, serve):
    first = publish(1)
    engine = serve()
    assert engine.last_digest == first
    assert not engine.decide(LARGE).allow
    second = publish(10, limit=900)
    assert engine.current_digest() == second
    assert engine.decide(LARGE).allow
    publish(11, limit=900)
    assert engine.decide(LARGE).policy == second
    assert engine.last_digest == second


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("older", "version 5 has been active"),
        ("same version", "version 5 has been active"),
        ("unsigned", "not signed"),
        ("other signer", "no trusted key"),
        ("does not compile", "main.rego:8"),
        ("no decision", "no rule defines"),
        ("cut short", "not a whole"),
        ("gone", "No such file"),
    ],
)
def test_no_silent_rollback_last_good_bundle_stays_across_restarts(
    publish, serve, path, tmp_path, caplog, fault, message
):
    good = publish(5)
    engine = serve()
    {
        "older": lambda: publish(4, 900),
        "same version": lambda: publish(5, 900),
        "unsigned": lambda: publish(6, 900, key=None),
        "other signer": lambda: publish(6, 900, key=write_keys(tmp_path, "other")[0]),
        "does not compile": lambda: publish(6, 900, MAIN + "x := nothing(1)"),
        "no decision": lambda: publish(6, 900, "package gateway"),
        "cut short": lambda: path.write_bytes(path.read_bytes()[:-9]),
        "gone": path.unlink,
    }[fault]()
    assert engine.decide(LARGE).policy == engine.decide(LARGE).policy == engine.current_digest() == good
    assert caplog.text.count(message) == 1
    engine.close()
    restarted = serve()
    assert restarted.decide(LARGE).policy == good
    publish(6, 900)
    assert restarted.decide(LARGE).allow


@pytest.mark.parametrize("kept", ["damaged", "deleted"])
def test_no_silent_rollback_when_the_kept_copy_is(publish, serve, tmp_path, kept):
    good = publish(5)
    engine = serve()
    publish(4, 900)
    if kept == "deleted":
        shutil.rmtree(tmp_path / "state")
        assert engine.decide(LARGE).policy == good
    else:
        next((tmp_path / "state").iterdir()).write_bytes(b"")
        with pytest.raises(ConfigurationError, match="build it as 6 or higher"):
            serve()


def test_bundle_is_not_served_until_its_version_is_kept(publish, serve, tmp_path):
    publish(1)
    engine = serve()
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "state").touch()
    publish(2, 900)
    with pytest.raises(PolicyUnavailable):
        engine.decide(LARGE)
    (tmp_path / "state").unlink()
    assert engine.decide(LARGE).allow


def test_unsigned_bundle_is_served_only_when_allowed(publish, serve, start, path):
    digest = publish(1, key=None)
    with pytest.raises(ConfigurationError, match="not signed"):
        serve()
    assert start(bundle=path, bundle_allow_unsigned=True).decide(LARGE).policy == digest
    with pytest.raises(ConfigurationError, match="not signed"):  # nor does the kept copy get past the keys
        serve()
