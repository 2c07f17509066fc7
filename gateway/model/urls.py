"""Which URLs may go without TLS, and which must go without a proxy."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    """Whether the host is one of the three spellings of this machine that may go without TLS.

    Others, such as `localhost.`, `app.localhost`, `127.1` and `0.0.0.0`, depend on the resolver or the system.
    """
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def may_use_proxy(url: str) -> bool:
    """False for any host that is meant as this machine, which a proxy would take for its own.

    That is more hosts than `is_loopback` accepts: in doubt, use TLS and no proxy.
    """
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] != "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return not (address.is_loopback or address.is_unspecified)


def secure_url(url: str) -> str:
    """Raises ValueError for a URL whose answers someone on the network could forge."""
    parts = urlsplit(url)
    schemes = ("http", "https") if is_loopback(url) else ("https",)
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or "@" in parts.netloc:
        raise ValueError("use an https:// URL with no user name (http:// on loopback)")
    if not url.isprintable() or " " in url:
        raise ValueError("remove the spaces and control characters from the URL")
    return url
