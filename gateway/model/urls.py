"""Which URLs may go without TLS."""

from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def secure_url(url: str) -> str:
    """Raises ValueError for a URL whose answers someone on the network could forge."""
    parts = urlsplit(url)
    schemes = ("http", "https") if is_loopback(url) else ("https",)
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or "@" in parts.netloc:
        raise ValueError("use an https:// URL with no user name (http:// on loopback)")
    if not url.isprintable() or " " in url:
        raise ValueError("remove the spaces and control characters from the URL")
    return url
