import runpy
from pathlib import Path

from tests.programs import program


def test_the_example_pays_once_and_keeps_no_password(capsys):
    program("opa")
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "langgraph_payout.py"), run_name="__main__")

    output = capsys.readouterr().out
    assert output.count("bank: paid 1200") == 1
    assert "tool: Paid 1200." in output
    assert "My password is [REDACTED:password]" in output
    assert "denied: identity_revoked" in output
