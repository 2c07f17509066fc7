"""The policy data and the actions that the tests of promise 14 share."""

DAY = 86_400
REFUNDS = {"actions": "refunds.*", "sum": "amount", "limit": 2000, "window_seconds": DAY, "per": "agent"}
ONE_START = {"limit": 1, "window_seconds": DAY}
REMEMBERING = {
    "actions": {
        "refunds.*": {"scope": "claims:read"},
        "refunds.safe": {"idempotent": True},
        "credits.*": {},
        "once.*": {},
        "web.fetch": {"taints": ["untrusted"]},
        "web.post": {"taints": ["untrusted"], "when_tainted": {"untrusted": {"deny": True}}, "idempotent": True},
        "mail.send": {"when_tainted": {"untrusted": {"approvals": 1}}},
        "shell.run": {"when_tainted": {"untrusted": {"deny": True}}},
    },
    "budgets": {
        "refunds": REFUNDS,
        "credits": REFUNDS | {"actions": "credits.*", "limit": 1, "approvals": 1},
        **{per: ONE_START | {"actions": f"once.{per}", "per": per} for per in ("agent", "person", "family", "tenant")},
    },
}


def action(name, **arguments):
    return {"name": name, "arguments": arguments}


def refund(amount, name="refunds.send"):
    return action(name, amount=amount)


FETCH, MAIL, SHELL = action("web.fetch"), action("mail.send"), action("shell.run")
