"""What `gateway policy check` finds in rules that compile. One check covers them all, each in a file of its own."""

import json

import pytest

from gateway.policy.tooling import tools
from tests.policy.commands import default_policy, deny_if, released_policy
from tests.programs import program

REASON = '{"code": "ours", "message": "m"}'


def rules(text, package="gateway.effect"):
    """They start on line 3."""
    return f"package {package}\n\n{text}\n"


def requirement(members):
    return rules(f"also_required contains {{{members}}} if some action in at_hand", "gateway.actions")


# By name: the file, the line of its one problem, and words from the message.
SLIPS = {
    "string": (rules('deny contains "no" if input.now > 0'), 3, "gets a string, and needs an object"),
    "sprintf": (rules('deny contains msg if {\nmsg := sprintf("%v", [input.now])\n}'), 3, "gets a string"),
    "unified": (rules('deny contains msg if {\nmsg = "no"\n}'), 4, "gets a string"),
    "template": (rules('deny contains $"no {input.now}"'), 3, "gets a string"),
    "field": (rules("deny contains input.action.name"), 3, "gets a string"),
    "msg": (rules('deny contains {"code": "a", "msg": "m"}'), 3, "without `message` (it has `code`, `msg`)"),
    "helper": (rules('deny contains _why("a")\n_why(c) := {"code": c}'), 4, "without `message`"),
    "passed_on": (rules('deny contains m if some m in _texts\n_texts contains "no"'), 4, "gets a string"),
    "number": (rules('deny contains {"code": 403, "message": "m"}'), 3, "a number as `code`"),
    "spaces": (rules('deny contains {"code": "too much", "message": "m"}'), 3, "`code` that is not"),
    "warning": (rules('warn contains "no"', "gateway.tried"), 3, "`warn` gets a string"),
    "flag": (rules("warn if input.now > 0", "gateway.flagged"), 3, "is a boolean here"),
    "keyed": (rules('warn[m] if m := "no"', "gateway.keyed"), 3, "is an object here"),
    "path": (rules('withhold contains ["state", "born"]', "gateway.resume"), 3, "gets an array"),
    "aprovals": (requirement('"digest": action.digest, "aprovals": 2'), 3, "`aprovals`, which nothing reads"),
    "no_digest": (requirement('"approvals": 2, "why": action.name'), 3, "without `digest`"),
    "by_name": (requirement('"digest": action.name, "approvals": 2'), 3, "`name` as `digest`"),
    "quoted": (requirement('"digest": action.digest, "approvals": "2"'), 3, "a string as `approvals`"),
    "decimal": (requirement('"digest": action.digest, "approvals": 2.0'), 3, "gets 2.0"),
    "data_typo": (deny_if("input.tenant in data.blocked_tenant"), 3, "did you mean `blocked_tenants`?"),
    "deep_typo": (deny_if("input.now > data.limits.eru"), 3, "data.limits.eru is neither"),
    "row_typo": (deny_if("data.teams[_].frozn"), 3, "did you mean `frozen`?"),
    "imported": (rules(f"import data.gateway.caller as c\ndeny contains {REASON} if c.ownz"), 4, "caller.ownz"),
    "violation": (rules(f"violation contains {REASON} if input.now > 0"), 3, "no decision reads `violation`"),
    "allow": (rules("default allow := false"), 3, "no decision reads `allow`"),
    "denny": (rules(f"denny contains {REASON} if input.now > 0"), 3, "no decision reads `denny`"),
    "foreign": (rules("deny_big if input.now > 0", "main"), 3, "no decision reads `deny_big`"),
    "misplaced": (rules('also_required contains {"digest": "d", "approvals": 1}'), 1, "one of: gateway.actions"),
    "hidden": (rules('withhold contains "state.born"'), 3, "move it to gateway.resume"),
    "role": (deny_if('"admin" in input.caller.roles'), 3, 'roles[_] is never "admin"; use one of: agent,'),
    "role_loop": (deny_if('{\nsome role in input.caller.roles\nrole == "Operator"\n}'), 5, 'mean "operator"?'),
    "role_call": (deny_if('_has("boss")\n_has(role) if input.caller.roles[_] == role'), 3, 'never "boss"'),
    "role_set": (deny_if('{"root"} & {r | some r in input.caller.roles} != set()'), 3, 'never "root"'),
    "role_data": (deny_if("input.caller.roles[_] in data.bosses"), 3, "in data.json, but input.caller.roles"),
    "operation": (deny_if('input.operation in {"resume", "aprove"}'), 3, 'did you mean "approve"?'),
    "table": (deny_if('{"export_all": true}[input.operation]'), 3, 'never "export_all"'),
    "status": (deny_if('input.task.status != "pasued"'), 3, 'did you mean "paused"?'),
    "every": (deny_if('{ every r in input.resources { r.status == "ok" } }'), 3, 'never "ok"'),
    "settled": (deny_if('input.request.status == "succeeded"'), 3, "use one of: done, failed"),
}
SOUND = {
    "group_set": requirement('"digest": action.digest, "approvals": 1, "approver_groups": {"risk"}'),
    "wrapped": rules('deny contains {"code": "lib", "message": m} if some m in data.lib.deny'),
    "lib": rules('deny contains "no" if input.now < 0\nspare(x) := x\nallowed_hosts := {input.source}', "lib"),
    "more": rules('deny contains {"code": "a.b", "message": input.tenant, "detail": 1}'),
    "otherwise": deny_if("_picked\n_picked if input.now < 0 else if after_else\nafter_else if input.now < 1"),
    "optional": deny_if("data.freeze.until > input.now"),
    "spare_member": deny_if("data.teams[_].note"),
    "fallback": deny_if('object.get(input.request, "status", "none") == "none"'),
    "generic": deny_if('{_is(input.operation, "resume"); _is(input.tenant, "x")}\n_is(a, b) if a == b'),
    "groups": deny_if('"admin" in input.caller.groups'),
    "shadow": rules(f'deny contains {REASON} if {{\nsome scopes in [{{"a": 1}}]\nscopes.a == 2\n}}', "gateway.resume"),
}
DATA = {
    "blocked_tenants": [],
    "limits": {"eur": 1},
    "freeze": None,
    "bosses": ["boss"],
    "teams": [{"frozen": False}],
    "budget": {"a": 1},
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    program("opa")
    files = {f"x_{name}": text for name, (text, *_) in SLIPS.items()} | {f"ok_{n}": text for n, text in SOUND.items()}
    folder = default_policy(tmp_path_factory.mktemp("lint") / "p", actions={"w": {"approvals": 1.0}}, **files)
    with (folder / "decision.rego").open("a") as decision:  # so that `warn` is read in these packages too
        decision.writelines(f"\ndeny contains w if some w in data.gateway.{name}.warn\n" for name in ("tried", "keyed"))
        decision.write(f"\ndeny contains {REASON} if data.gateway.flagged.warn\n")
    data = json.loads((folder / "data.json").read_text()) | DATA
    (folder / "data.json").write_text(json.dumps(data, indent=1))
    problems = tools.check(folder).problems
    return folder, problems


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_named_with_file_line_and_remedy(found, name):
    _, line, words = SLIPS[name]
    mine = [problem for problem in found[1] if problem.file == f"x_{name}.rego"]
    assert [(problem.line, words in problem.message) for problem in mine] == [(line, True)], found[1]


def test_sound_rules_raise_no_alarm(found):
    assert [str(problem) for problem in found[1] if not problem.file.startswith(("x_", "data.json"))] == []


def test_slips_in_the_data_are_placed(found):
    folder, problems = found
    lines = (folder / "data.json").read_text().splitlines()
    placed = {lines[p.line - 1].strip(): p.message.rpartition("; ")[2] for p in problems if p.file == "data.json"}
    assert placed == {'"budget": {': "did you mean `budgets`?", '"approvals": 1.0': "write 1"}


def test_the_released_policy_passes(tmp_path):
    program("opa")
    folder = released_policy(tmp_path / "p")
    assert tools.check(folder).problems == []
