from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.support import Plain, link_code
from tests.programs import program

NO_BACKGROUND_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Playwright keeps an event loop running in this thread, which no other module's async tests must meet.
@pytest.fixture(scope="module")
def browser():
    executable = program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=NO_BACKGROUND_NETWORK, timeout=120_000)


@pytest.fixture
def page(browser):
    """Fails the test if the page breaks its Content Security Policy, or a script throws."""
    with browser.new_context() as context:
        opened, complaints = context.new_page(), []
        opened.on("console", lambda message: "status of" in message.text or complaints.append(message.text))
        opened.on("pageerror", complaints.append)
        yield opened
    assert complaints == []


@pytest.fixture
def plain():
    """Makes a client of a gateway's console, signed in with these roles unless they are None."""
    with ExitStack() as stack:

        def make(gateway, subject="reviewer", roles=("approver",)):
            client = stack.enter_context(Plain(gateway.url))
            if roles is not None:
                assert client.sign_in(link_code(gateway, subject, roles)).status_code == 303
            return client

        yield make
