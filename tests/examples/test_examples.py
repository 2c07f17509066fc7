import subprocess
import sys
from pathlib import Path

from tests.programs import program

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, *arguments):
    program("opa")
    ran = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.splitlines()


def test_the_insurance_claim_continues_after_a_kill_and_is_paid_once_approved():
    assert output_of("insurance_claim.py") == [
        "agent: new task, awaiting_cover_check",
        "The damage assessment hung, and the agent was killed.",
        "agent: resumed task, awaiting_damage_assessment",
        "agent: denied, approval_required",
        "anna approves {'payee': 'garage-17', 'amount': 1840}",
        "agent: resumed task, awaiting_payout",
        "agent: paid {'receipt': 1, 'payee': 'garage-17', 'amount': 1840}",
        "Cover checks: 1. Payments: 1. Task: completed.",
    ]


def test_the_report_writer_finds_its_draft_and_notices_the_changed_source():
    first, _, *restarted = output_of("report_writer.py")
    assert first == "writer: created a draft"
    assert restarted == [
        "writer: files://sales.txt changed, so the total is 350 and not 300",
        "writer: found the earlier draft",
        "Drafts: ['Sales came to 350.']",
    ]


def test_the_kyc_case_passes_to_the_analyst_and_away_from_the_agent():
    lines = output_of("kyc_handoff.py")
    assert "'registry_login': '[REDACTED:secret]'" in lines.pop(5)
    assert lines == [
        "amira, before the handoff: not_owner",
        "olga hands kyc-2291 to amira",
        "the agent tries to save: fenced",
        "the agent tries to resume: not_owner",
        "amira is told: Compare the director's date of birth with the list.",
        "the case is completed",
        "amira changed sanctions from 'possible match' to 'cleared'",
    ]


def test_the_agents_sdk_run_pauses_and_pays_once():
    assert output_of("openai_agents_payout.py") == [
        "denied: approval_required",
        "anna approves {'payee': 'garage-17', 'amount': 1840}",
        "agent: Paid.",
        "agent: Paid.",
        "Payments: 1",
    ]
