"""Console sign-in in Chromium, over HTTPS, with a provider that we did not write."""

import pytest
from playwright.sync_api import expect

from tests.console.support import payment


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_two_tabs_sign_in_and_each_approves_its_task(browser, provider, served, agent, order):
    tabs = {}
    with browser.new_context(ignore_https_errors=True) as context:  # the certificates are self-signed
        for name in "ab":
            task = f"{order}-{name}"
            agent.start(task, {}, record={"next_actions": [payment(to=task)]})
            tabs[task] = context.new_page()
            tabs[task].goto(f"{served.console_url}/console/tasks/{task}")
            tabs[task].get_by_role("link", name="Continue with single sign-on").click()
            tabs[task].get_by_label("Name").fill("maria")
        for task in (f"{order}-{name}" for name in order):
            tabs[task].get_by_role("button", name="Sign in").click()
            expect(tabs[task]).to_have_url(f"{served.console_url}/console/tasks/{task}")
        for task, tab in tabs.items():
            tab.get_by_role("button", name="Approve", exact=True).click()
            expect(tab.get_by_role("status")).to_contain_text("approval is recorded")
            (approval,) = agent.view(task).pending_actions[0].approvals
            assert (approval.approver.issuer, approval.approver.subject) == (provider.url, "maria")
        cookies = {cookie["name"]: cookie["secure"] for cookie in context.cookies(served.console_url)}
    assert cookies == {"__Host-gateway-session": True, "__Host-gateway-forms": True}
