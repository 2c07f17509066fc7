"""A pytest plugin: with CI set, a skipped test or module fails, so a missing program cannot pass for a green run.

It changes each report where it is made, which under xdist is in the worker.
"""

import os

import pytest

# Read once, so that a test which changes its environment does not change the rule.
IN_CI = os.environ.get("CI", "").strip().lower() not in ("", "0", "false")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"in CI no test may be skipped. {reason}"
    return report
