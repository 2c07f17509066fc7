"""Recall and false alarms of the redactor, Kingfisher and detect-secrets on one corpus.

    python -m benchmarks.redaction.accuracy {generated,development,held-out} [--seed N] [--no-peers] [--misses]

The peers come with the `bench` extra.
"""

import argparse
from collections import Counter
from contextlib import ExitStack

from benchmarks.redaction import blind_corpus, generated, scanners
from benchmarks.redaction.blind_corpus import Case

CORPORA = {"generated": generated.cases, "development": blind_corpus.cases, "held-out": blind_corpus.cases_held_out}


def score(cases: list[Case], judge: scanners.Judge) -> tuple[dict[str, list[bool]], Counter[str]]:
    """Each measure's outcomes, and how often each case's name went wrong."""
    measures: dict[str, list[bool]] = {"secrets caught": [], "cases fully caught": [], "false alarms": [], "kept": []}
    faults: Counter[str] = Counter()
    for case in cases:
        verdict = judge(case.value)
        if case.secrets:
            caught = [verdict.caught(secret) for secret in case.secrets]
            measures["secrets caught"] += caught
            measures["cases fully caught"].append(all(caught))
            faults[f"missed   {case.name}"] += not all(caught)
            if verdict.kept:
                kept = [verdict.kept(survivor) for survivor in case.survivors]
                measures["kept"] += kept
                faults[f"damaged  {case.name}"] += not all(kept)
        else:
            measures["false alarms"].append(verdict.alarmed)
            faults[f"alarmed  {case.name}"] += verdict.alarmed
    return measures, +faults


def _share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)} = {sum(outcomes) / len(outcomes):.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--misses", action="store_true", help="name the cases that the redactor gets wrong")
    options = parser.parse_args()
    if options.misses and options.corpus == "held-out":
        parser.error("the held-out set means something only while nobody studies its misses; use development")
    cases = CORPORA[options.corpus](options.seed)
    with ExitStack() as stack:
        judges = {"gateway": scanners.gateway()}
        if not options.no_peers:
            from detect_secrets.settings import default_settings

            stack.enter_context(default_settings())
            judges |= {"Kingfisher": scanners.kingfisher(), "detect-secrets": scanners.detect_secrets()}
        for name, judge in judges.items():
            measures, faults = score(cases, judge)
            print(f"{name:15}", "; ".join(f"{label} {_share(found)}" for label, found in measures.items() if found))
            if options.misses and name == "gateway":
                for fault, count in sorted(faults.items()):
                    print(f"  {count:4} {fault!r}")


if __name__ == "__main__":
    main()
