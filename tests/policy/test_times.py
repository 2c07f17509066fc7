import pytest

from gateway.cli import options
from gateway.model.errors import InvalidValue

NOON = 1_801_396_800  # 2027-01-31T12:00Z


@pytest.mark.parametrize(
    ("text", "hours_ago"),
    [("7d", 168), (" 90 m", 1.5), ("1w", 168), ("20270131", 12), ("2027-01-31T12:00+01:00", 1)],
)
def test_a_moment_is_an_age_or_a_time(text, hours_ago, monkeypatch):
    monkeypatch.setattr(options.time, "time", lambda: NOON)
    assert options.moment(text, "--since") == NOON - hours_ago * 3600


@pytest.mark.parametrize("text", ["7", "-7d", "7y", "yesterday", ""])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(InvalidValue, match=r"--since is not a time.*7d"):
        options.moment(text, "--since")
