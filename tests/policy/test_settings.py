import pytest
from pydantic import ValidationError

from gateway.policy.settings import PolicySettings

URL = "https://opa.example.com"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"opa_ulr": URL}, "opa_ulr"),
        ({"opa_url": "opa.example.com:8181"}, "write it like"),
        ({"opa_url": URL + ":port"}, "Port"),
        ({"opa_url": URL + "/my opa"}, "no spaces"),
        ({"opa_url": URL.replace("//", "//user:unseen@")}, "leave out the user"),
        ({"opa_url": URL, "opa_token": "unseen\nline"}, "one line"),
        ({"opa_token": "unseen"}, "set opa_url"),
        ({"opa_url": "http://opa", "opa_ca_file": "ca.pem"}, "https"),
        ({"opa_url": URL, "allow_network": ["risk"]}, "managed OPA"),
        ({"allow_network": [URL]}, "no scheme"),
        ({"bundle": "b.tar.gz"}, "bundle_keys"),
        ({"bundle_keys": ["k.pub"]}, "need bundle"),
        ({"timeout_seconds": 0}, "greater than 0"),
    ],
)
def test_unusable_settings_are_refused_without_being_quoted(settings, message):
    with pytest.raises(ValidationError, match=message) as caught:
        PolicySettings(**settings)
    assert "unseen" not in str(caught.value)


def test_stray_spaces_and_case_do_not_matter():
    remote = PolicySettings(opa_url=f" {URL}/ ", opa_token="word\n")
    assert (remote.opa_url, remote.opa_token.get_secret_value()) == (URL, "word")
    assert PolicySettings(allow_network=[" Risk.Example.com "]).allow_network == ["risk.example.com"]
