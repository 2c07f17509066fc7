import os
from unittest import mock

from gateway import Client
from tests.client.support import DOCS, run_snippets


def test_the_sdk_pages_snippets_run(gateway):
    roles = {f"{role}_jwt": gateway.identity(role, roles=[role]) for role in ("agent", "approver", "operator")}
    with mock.patch.dict(os.environ):
        page = run_snippets("reference/sdk.md", url=gateway.url, folder=gateway.folder, **roles)
    assert list(page["receipts"].values()) == [{"paid": 1840}]


def test_the_sdk_page_names_every_method():
    page = (DOCS / "reference/sdk.md").read_text(encoding="utf-8")
    methods = [name for name in dir(Client) if not name.startswith("_")]
    assert [name for name in methods if f"`{name}" not in page and f".{name}" not in page] == []
