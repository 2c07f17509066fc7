import json
import random
import secrets

from gateway import Client


def some_value(dice, depth=0):
    kind = dice.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return dice.choice([0, 1, 1.0, True, False, None, -0.0, 0.0, 2**70, "", "a", "long " * 150])
    items = [some_value(dice, depth + 1) for _ in range(dice.randrange(6))]
    return items if kind == 2 else {dice.choice("abcdefg"): item for item in items}


def edit(dice, value):
    members = list(value.values() if isinstance(value, dict) else value)
    inner = [member for member in members if isinstance(member, dict | list)]
    if inner and dice.random() < 0.7:
        edit(dice, dice.choice(inner))
    elif isinstance(value, dict):
        key = dice.choice("abcdefg")
        if dice.random() < 0.3:
            value.pop(key, None)
        if dice.random() < 0.8:
            value[key] = some_value(dice)
    else:
        start = dice.randint(0, len(value))
        value[start : start + dice.randrange(3)] = [some_value(dice, 1) for _ in range(dice.randrange(4))]


def test_any_run_of_edits_is_stored_exactly(gateway, proxy):
    dice, expected = random.Random(7), []
    with Client(proxy.url, gateway.identity()) as client:
        task = client.start("t", {"list": [some_value(dice) for _ in range(12)], "object": {}})
        for _ in range(120):
            for _ in range(dice.randint(1, 4)):
                edit(dice, task.state)
            task.save()
            expected.append(json.dumps(task.state))
        used = {change["op"] for call in proxy.to("/checkpoints") for change in call.json.get("changes", ())}
        stored = [json.dumps(checkpoint.state) for checkpoint in client.history("t", state=True, limit=120)]
    assert stored[::-1] == expected
    assert used == {"set", "remove", "append", "splice"}
    assert len(proxy.to("/checkpoints")) == 121


def test_a_step_sends_only_what_changed_also_after_a_resume_and_in_a_sliding_window(through_proxy, proxy):
    client = through_proxy()
    client.start("t", {"messages": [f"message {number} " * 100 for number in range(100)]})
    task = client.resume("t")
    task.state["messages"].append("new")
    task.save()
    task.state["messages"] = [task.state["messages"][0], *task.state["messages"][5:], "newer"]
    task.save()
    first, *later = (len(call.body) for call in proxy.to("/checkpoints"))
    assert max(later) < first / 100
    assert client.inspect("t").state == task.state


def test_the_whole_state_is_sent_when_the_base_is_gone(client):
    task = client.start("t", {"items": [1]})
    base = task.save({"items": [1, 2]}).checkpoint_id
    client.rejoin("t", task.lease).save({"items": []})
    client.prune("t", [base])
    task.save({"items": [1, 2, 3]})
    assert client.inspect("t").state == {"items": [1, 2, 3]}


def test_a_secret_known_only_by_its_neighbour_is_redacted_when_it_alone_changes(gateway):
    def state(value):
        return {"env": [{"name": "DB_PASSWORD", "value": value}], "headers": [["X-Api-Key", value]], "step": 1}

    client, password = gateway.client(), f"Tulip-{secrets.token_hex(6)}!"
    client.start("whole", state(password))
    client.start("changed", state("")).save(state(password))
    assert password not in json.dumps(client.inspect("whole").state)
    assert client.inspect("changed").state == client.inspect("whole").state
