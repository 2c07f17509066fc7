import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.service.retention.rules import Saved, has_expired, kept
from gateway.settings import RetentionRule

HOUR, DAY = 3600, 86_400
NOW = 1000 * DAY


def every(seconds, count):
    """Newest first; each id is how many steps old it is."""
    return [Saved(str(age), NOW - 1 - age * seconds, str(age)) for age in range(count)]


def ages(saves, *rules, pinned=()):
    return sorted(map(int, kept([RetentionRule(**rule) for rule in rules], saves, pinned, NOW)))


def test_the_ready_made_rule_keeps_the_last_five_one_an_hour_for_a_day_and_milestones():
    saves = [*every(600, 300), Saved("900", 5, "900", milestone=True), Saved("901", 4, "901")]
    assert ages(saves, {}) == sorted({*range(5), *range(0, 144, 6), 900})


def test_a_rule_can_keep_one_a_day_or_everything_recent():
    saves, bare = every(6 * HOUR, 40), {"keep_last": 1, "keep_hourly": 0}
    assert ages(saves, bare | {"keep_daily": 3}) == [0, 4, 8]
    assert ages(saves, bare | {"keep_all_days": 1.5}) == [0, 1, 2, 3, 4, 5]
    assert ages(saves, bare | {"keep_all_days": "forever"}) == list(range(40))


@pytest.mark.parametrize(
    ("rule", "status", "days", "expired"),
    [
        ({}, "completed", 0, True),
        ({}, "active", 9999, False),
        ({}, "paused", 9999, False),
        ({}, "terminated", 9999, False),
        ({"keep_terminated_days": 30}, "terminated", 31, True),
        ({"keep_completed_days": 30}, "completed", 29, False),
        ({"keep_all_days": 30}, "completed", 29, False),
    ],
)
def test_only_a_task_that_ended_long_enough_ago_expires(rule, status, days, expired):
    assert has_expired([RetentionRule(**rule)], status, days * DAY) is expired


@pytest.mark.parametrize("days", [-1, True, "", "7d", "never", float("nan")])
def test_a_doubtful_number_of_days_is_refused(days):
    with pytest.raises(ValueError, match="a number of days"):
        RetentionRule(keep_completed_days=days)


rules = st.builds(
    RetentionRule,
    keep_last=st.integers(1, 4),
    keep_hourly=st.integers(0, 5),
    keep_daily=st.integers(0, 2),
    keep_milestones=st.booleans(),
)


@st.composite
def histories(draw):
    times = sorted(draw(st.lists(st.integers(NOW - 3 * DAY, NOW), max_size=25)), reverse=True)
    labels = st.lists(st.integers(0, 25).map(str), max_size=2)
    return [
        Saved(str(n), at, str(n), draw(st.sampled_from(["", "side"])), draw(st.booleans()), False, draw(labels))
        for n, at in enumerate(times)
    ]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(histories(), rules, rules)
def test_another_rule_only_adds_a_second_run_removes_nothing_and_no_need_is_broken(saves, first, second):
    ids = kept([first], saves, (), NOW)
    assert ids <= kept([first, second], saves, (), NOW)
    left = [save for save in saves if save.id in ids]
    assert kept([first], left, (), NOW) == ids
    for save in left:
        assert {other.id for other in saves if other.label in save.needs and other.namespace == save.namespace} <= ids
