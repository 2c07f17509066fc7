import pytest

from gateway.model.urls import may_use_proxy, secure_url
from gateway.sealing.keyring.settings import VaultSettings

LOOPBACK = ["localhost", "LOCALHOST", "127.0.0.1", "[::1]"]
MEANT_AS_THIS_MACHINE = [
    *("localhost.", "app.localhost", "127.0.0.2", "0.0.0.0"),
    *("[::]", "[0:0:0:0:0:0:0:1]", "[::ffff:127.0.0.1]"),
]
OTHER = [
    *("example.com", "localhost.example.com", "notlocalhost", "127.0.0.1.example.com", "192.0.2.1"),
    *("[::ffff:192.0.2.1]", "127.1", "2130706433", "0x7f.0.0.1"),
]
CHECKS = [secure_url, lambda url: VaultSettings(url=url, token="t").url]


@pytest.mark.parametrize("check", CHECKS, ids=["any", "vault"])
class TestPlainHttp:
    @pytest.mark.parametrize("host", LOOPBACK)
    def test_is_allowed_on_loopback(self, check, host):
        assert check(f"http://{host}:8200") == f"http://{host}:8200"

    @pytest.mark.parametrize("host", MEANT_AS_THIS_MACHINE + OTHER)
    def test_is_refused_under_any_other_name(self, check, host):
        assert check(f"https://{host}:8200") == f"https://{host}:8200"
        with pytest.raises(ValueError, match="https://"):
            check(f"http://{host}:8200")

    @pytest.mark.parametrize("rest", ["localhost@example.com", "example.com@localhost", "example.com/localhost", ""])
    def test_is_not_won_by_another_part_of_the_url(self, check, rest):
        with pytest.raises(ValueError, match="https://"):
            check(f"http://{rest}")


@pytest.mark.parametrize("host", LOOPBACK + MEANT_AS_THIS_MACHINE + OTHER)
def test_no_proxy_carries_what_is_meant_for_this_machine(host):
    assert may_use_proxy(f"http://{host}:8000/v1") is (host in OTHER)
