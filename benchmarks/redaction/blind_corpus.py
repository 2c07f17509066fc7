"""Agent states with planted secrets, and secret-free look-alikes.

The corpus is model-written and model-labelled without sight of the rules. Every secret is fake and drawn from the seed.
The two sets share value generators and message envelopes, but no template. Leave blind/held_out.py unopened while
working on the rules: a score on it means something only if nothing was tuned to it.
"""

from benchmarks.redaction.blind import development, held_out
from benchmarks.redaction.blind.build import Case, build

__all__ = ["Case", "cases", "cases_held_out"]


def cases(seed: int) -> list[Case]:
    """The set whose misses may be studied."""
    return build("development", development.WITH_SECRETS, development.LOOK_ALIKES, seed)


def cases_held_out(seed: int) -> list[Case]:
    """The set to score and not to study."""
    return build("held-out", held_out.WITH_SECRETS, held_out.LOOK_ALIKES, seed)
