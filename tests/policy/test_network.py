import pytest

from gateway.model.errors import ConfigurationError, PolicyUnavailable
from tests.policy.kit import SMALL, add_rule, web_server

ASK = 'http.send({"method": "GET", "url": input.url, "enable_redirect": true}).status_code != 200'


@pytest.mark.parametrize("call", [ASK, "net.lookup_ip_addr(input.host)", "json.match_schema(input, input.schema)"])
def test_network_builtins_are_refused_by_default(start, folder, call):
    add_rule(folder, call)
    with pytest.raises(ConfigurationError, match=r"extra\.rego:3: undefined function .*allow_network"):
        start()


def test_network_builtin_cannot_come_in_as_a_replacement(start, folder):
    add_rule(folder, "count(input) with count as http.send")
    with pytest.raises(ConfigurationError, match=r"extra\.rego:3"):
        start()


def test_only_allowed_hosts_are_called(start, folder):
    add_rule(folder, ASK)
    with (
        web_server() as (other, asked_other),
        web_server() as (allowed, asked_allowed),
        web_server(status=302, headers={"Location": other}) as (redirecting, _),
    ):
        engine = start(allow_network=[url.removeprefix("http://") for url in (allowed, redirecting)])
        assert engine.decide(SMALL | {"url": f"{allowed}/risk"}).allow
        assert not engine.decide(SMALL | {"url": redirecting}).allow
        for url in (other, other.replace("http://", f"{allowed}@"), 7):
            with pytest.raises(PolicyUnavailable, match="allow_network"):
                engine.decide(SMALL | {"url": url})
        assert start(allow_network=["127.0.0.1"]).decide(SMALL | {"url": f"{allowed}/any-port"}).allow
    assert (asked_allowed, asked_other) == (["/risk", "/any-port"], [])


def test_replacing_a_function_cannot_get_around_the_hosts(start, folder):
    add_rule(folder, "within_limit with input.amount as 1000")
    assert start(allow_network=["127.0.0.1"]).decide(SMALL).allow
    add_rule(folder, "count(input) with count as http.send")
    with pytest.raises(ConfigurationError, match=r"extra\.rego:3: .*may replace only input"):
        start(allow_network=["127.0.0.1"])


def test_policy_cannot_add_to_the_allowed_hosts(start, folder):
    (folder / "more.rego").write_text("package checkpoint_gateway.network\n\nallowed(_) := true\n")
    with pytest.raises(ConfigurationError, match="reserved"):
        start(allow_network=["127.0.0.1"])
