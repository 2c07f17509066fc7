"""An identity token that the gateway refuses is fetched again, for the same identity only."""

from contextvars import ContextVar

import pytest

from gateway import Unauthenticated
from tests.client.support import ASSESS, eventually, expired


def test_a_token_that_expires_on_the_way_is_fetched_again_for_every_kind_of_call(gateway, connect):
    stale, fresh, turns = expired(gateway), gateway.identity(), []

    def token():
        turns.append(1)
        return stale if len(turns) % 2 else fresh

    client = connect(token=token, retries=0)
    task = client.start("t", 0)
    first = task.checkpoint_id
    task.save_later(1)
    eventually(lambda: task.seq == 2)
    assert task.effect("assess", ASSESS, run=lambda _: "covered") == "covered"
    assert task.renew_grant()
    assert client.rewind("t", first).checkpoint_id == first  # which is never repeated after other failures


def test_renew_is_called_only_after_a_refusal(gateway, client):
    renewals = []
    renewing = client.acting_as(expired(gateway), renew=lambda: renewals.append(1) or gateway.identity())
    renewing.start("t", 0).save(1)
    assert (renewing.inspect("t").state, renewals) == (1, [1])


@pytest.mark.parametrize("same_again", [True, False])
def test_without_a_new_token_the_refusal_stands(gateway, through_proxy, proxy, same_again):
    stale = expired(gateway)
    with pytest.raises(Unauthenticated, match="expired"):
        through_proxy().acting_as(stale, renew=lambda: stale if same_again else None).view("t")
    assert len(proxy.seen) == 1


def test_a_new_token_that_is_refused_too_ends_the_call(gateway, through_proxy, proxy):
    lifetimes = iter(range(1, 9))
    with pytest.raises(Unauthenticated, match="expired"):
        through_proxy(token=lambda: expired(gateway, lifetime=next(lifetimes))).view("t")
    assert len(proxy.seen) == 2


def test_a_new_token_for_someone_else_is_never_sent(gateway, make, proxy):
    client, stale = make("http", proxy.url), expired(gateway, on_behalf_of="ann")
    others = [gateway.identity(on_behalf_of="bob"), gateway.identity("other", on_behalf_of="ann")]
    others += [gateway.identity("ann"), gateway.in_tenant("other").identity(on_behalf_of="ann")]
    for other in others:
        with pytest.raises(Unauthenticated, match="someone other"):
            client.acting_as(stale, renew=lambda other=other: other).view("t")
        with pytest.raises(Unauthenticated, match="someone other"):
            client.acting_as(iter([stale, other]).__next__).view("t")
    assert {exchange.headers["authorization"] for exchange in proxy.seen} == {f"Bearer {stale}"}


def test_a_client_may_change_its_user_but_a_task_may_not_even_in_the_background(gateway, make):
    user = ContextVar("user")
    client = make("http", gateway.url, token=lambda: gateway.identity(user.get()))
    user.set("ann")
    anns = client.start("ann", 0)
    anns.save_later(1, within=0.05)
    user.set("bob")
    assert client.start("bob", 0).seq == 1
    eventually(lambda: anns.seq == 2)
    with pytest.raises(Unauthenticated, match="someone other"):
        anns.save(2)
