import hashlib
import os
import threading

import pytest

from gateway import ConfigurationError, Denied
from gateway.testing import TemporaryGateway
from tests.programs import program
from tests.promises.kit import declaring, denied, payment

asked, unblock = [], threading.Event()


def resolve(uri, tenant):
    asked.append((uri, tenant))
    if uri.endswith("slow"):
        unblock.wait(60)
    return {"crm://7": 7, "crm://gone": None, "crm://odd": object(), "crm://slow": 7}[uri]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("documents")


@pytest.fixture(scope="module")
def shared_gateway(root):
    program("opa")
    settings = f"""
        resolvers = [
            {{prefix = "file:///documents/", root = '{root}', timeout_seconds = 30}},
            {{prefix = "crm://", plugin = "{__name__}:resolve", timeout_seconds = 1}},
            {{prefix = "hr://", plugin = "{__name__}:resolve", tenants = ["personnel"]}},
        ]"""
    with TemporaryGateway(settings=settings) as running:
        yield running
    unblock.set()


def using(uri, version=None, **record):
    return {"resources": [{"uri": uri, "version": version}], **record}


def test_a_file_is_checked_by_its_content(gateway, root):
    client, uri, source = gateway.client(), "file:///documents/q3%20report.txt", root / "q3 report.txt"
    source.write_text("first")
    client.start("t", 1, record=using(uri, hashlib.sha256(b"first").hexdigest()))
    assert client.resume("t").acknowledged == []

    source.write_text("second")
    with pytest.raises(Denied, match=f"resource_changed: .*{uri}"):
        client.resume("t")
    (drift,) = client.resume("t", acknowledge=[uri]).acknowledged
    assert (drift.status, drift.current_version) == ("changed", "sha256:" + hashlib.sha256(b"second").hexdigest())

    source.unlink()
    with denied("resource_changed"):
        client.resume("t")
    assert client.resume("t", acknowledge=[uri]).acknowledged[0].status == "missing"


def test_nothing_outside_the_root_is_read(gateway, root, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    (root / "link").symlink_to(outside)
    os.mkfifo(root / "pipe")
    relative = os.path.relpath(outside, root)
    for number, path in enumerate([relative, relative.replace("..", "%2e%2e"), "link", "pipe", "", "nul%00"]):
        gateway.client().start(f"t{number}", 1, record=using(f"file:///documents/{path}"))
        with denied("resource_unverified"):
            gateway.client().resume(f"t{number}")


@pytest.mark.parametrize(
    ("uri", "status"),
    [
        ("crm://7", None),
        ("crm://gone", "missing"),
        *((f"crm://{name}", "unverified") for name in ("odd", "raises", "slow")),
    ],
)
def test_a_plugin_that_fails_or_hangs_vouches_for_nothing(gateway, uri, status):
    client = gateway.client()
    client.start("t", 1, record=using(uri, 7))
    assert [drift.status for drift in client.resume("t", acknowledge=[uri]).acknowledged] == (
        [status] if status else []
    )


def test_a_uri_that_nothing_covers_is_never_fetched(gateway):
    asked.clear()
    for number, uri in enumerate(["hr://7", f"{gateway.url}/healthz"]):
        gateway.client().start(f"t{number}", 1, record=using(uri))
        with denied("resource_unverified"):
            gateway.client().resume(f"t{number}")
    assert asked == []


def test_only_a_trusted_identity_of_the_tenant_publishes(gateway):
    client = gateway.client()
    client.start("t", 1, record=using("db://policy", 3))
    with denied("role_missing"):
        client.publish({"db://policy": 3})
    with gateway.in_tenant("elsewhere") as elsewhere:
        elsewhere.operator().publish({"db://policy": 3})
    with denied("resource_unverified"):
        client.resume("t")
    gateway.client("crm", roles=["publisher"]).publish({"db://policy": "3"})
    assert client.resume("t").state == 1


def test_acknowledging_voids_earlier_approvals_once(gateway):
    client, operator = gateway.client(), gateway.operator()
    client.start("t", 1, record=using("db://quote", 1, **declaring(payment())))
    gateway.approve("t")
    operator.publish({"db://quote": 2})
    with denied("not_owner"):
        gateway.client("stranger").resume("t", acknowledge=["db://quote"])
    with denied("resource_changed"):
        client.resume("t", acknowledge=["db://other"])
    with denied("approval_required"):
        client.resume("t", acknowledge=["db://quote"])
    gateway.approve("t")
    assert client.resume("t", acknowledge=["db://quote"]).start_effect("pay", payment()).status == "started"


def test_a_token_covers_only_the_change_that_was_acknowledged(gateway):
    client, operator = gateway.client(), gateway.operator()
    client.start("t", 1, record=using("db://quote", 1))
    operator.publish({"db://quote": 2})
    token = client.request_token("t", acknowledge=["db://quote"])
    operator.publish({"db://quote": 3})
    with denied("resource_changed"):
        client.redeem("t", token)


@pytest.mark.parametrize("source", ['root = "absent"', 'plugin = "absent.module:resolve"', ""])
def test_a_resolver_that_cannot_work_stops_start_up(source):
    with pytest.raises(ConfigurationError, match="resolver"):
        TemporaryGateway(settings=f'[[resolvers]]\nprefix = "x"\n{source}')
