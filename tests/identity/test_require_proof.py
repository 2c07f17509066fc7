"""Which of a provider's tokens need proof. tests/api/test_proofs.py has the proofs themselves."""

import threading

import pytest

from gateway import DpopKey, Unauthenticated, Unavailable
from gateway.identity.proofs import DpopRequest, Shown
from gateway.model.bindings import digest
from gateway.service.background import used_proofs
from gateway.service.service import Service
from gateway.settings import load_settings

URL = "https://gateway.example.com"


def with_dpop(key, token):
    proof = key._sign("GET", f"{URL}/v1/tasks", ath=digest(token.encode()))
    return Shown(DpopRequest((proof,), "GET", "/v1/tasks", (URL,)))


@pytest.mark.parametrize("cnf", [{"jkt": "x" * 43}, {"x5t#S256": "x" * 43}, {"kid": "other"}, "malformed"])
def test_without_the_setting_a_bound_token_works_as_a_bearer_token(trusting, provider, cnf):
    assert trusting()(provider.token(cnf=cnf)).identity.subject == "claims-agent"


def test_without_the_setting_the_dpop_scheme_is_still_checked(trusting, provider, clock):
    key = DpopKey(clock=clock)
    token = provider.token(cnf={"jkt": key.thumbprint})
    with pytest.raises(Unauthenticated, match="another DPoP key"):
        trusting()(token, with_dpop(DpopKey(clock=clock), token))
    with pytest.raises(Unavailable, match="without the database"):  # so it cannot refuse a replay
        trusting()(token, with_dpop(key, token))


@pytest.mark.parametrize("cnf", [None, {}, {"kid": "other"}, "jkt", {"jkt": None}, {"x5t#S256": None}, {"jkt": ""}])
def test_with_it_a_token_must_be_bound(trusting, provider, cnf):
    with pytest.raises(Unauthenticated, match="`cnf`") as refusal:
        trusting(require_proof=True)(provider.token(cnf=cnf))
    assert refusal.value.code == "proof_required"


def test_a_token_that_was_proved_needs_its_proof_again(trusting, provider):
    key, authenticate = DpopKey(), trusting(require_proof=True)
    token = provider.token(cnf={"jkt": key.thumbprint})
    assert authenticate(token, Shown(own_key=key)).identity.subject == "claims-agent"
    for shown in (Shown(), Shown(own_key=DpopKey()), Shown(certificate=key.thumbprint)):
        with pytest.raises(Unauthenticated, match="DPoP key"):
            authenticate(token, shown)


def test_another_replica_refuses_a_replay_even_after_one_whose_clock_is_ahead_has_cleaned_up(gateway):
    key, settings = DpopKey(), load_settings(gateway.folder)
    token = gateway.identity(proof=key)
    shown = with_dpop(key, token)
    with Service(settings) as first, Service(settings, lambda: gateway.clock() + 200) as ahead:
        assert gateway._running.service.authenticate(token, shown).identity.subject == "agent"
        used_proofs.delete_expired(ahead.context, threading.Event())
        with pytest.raises(Unauthenticated, match="has been used"):
            first.authenticate(token, shown)
