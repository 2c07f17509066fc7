import math
import ssl

import pytest

from gateway.model.errors import ConfigurationError
from gateway.model.outbound import retry_after_seconds, tls_context
from tests.identity.helpers import loopback_tls

NOW = 784111777  # Sun, 06 Nov 1994 08:49:37 GMT


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        (" 7 ", 7),
        pytest.param("9" * 5000, math.inf, id="endless"),
        ("Sun, 06 Nov 1994 08:50:37 GMT", 60),
        ("Sunday, 06-Nov-94 08:50:37 GMT", 60),
        ("Sun Nov  6 08:50:37 1994", 60),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 06 Nov 99999999999999999999 08:00:00 GMT", 0),
        *((malformed, 0) for malformed in ("", "soon", "-5", "1.5", "nan", "²")),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after_seconds(header, NOW) == seconds


def test_a_named_authority_is_the_only_one_trusted(tmp_path):
    context = tls_context(loopback_tls(tmp_path)[1], "ca_file")
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert context.cert_store_stats()["x509"] == 1


@pytest.mark.parametrize("name", ["absent.pem", "text.pem", "."])
def test_an_unusable_authority_names_its_setting(tmp_path, name):
    (tmp_path / "text.pem").write_text("no certificate")
    with pytest.raises(ConfigurationError, match="set opa_ca_file to a PEM file"):
        tls_context(tmp_path / name, "opa_ca_file")
