from tests.authenticator import Signer


def test_a_passkey_is_listed_confirmed_and_removed(gateway, approver, operator):
    assert "No passkeys" in operator("passkey", "list").output
    ann = Signer(gateway).enrol()
    assert "ask its owner" in operator("passkey", "list").stdout
    assert "second person" in approver("passkey", "confirm", ann.passkey_id, ann.key.fingerprint, code=1).stderr
    assert "Confirmed" in operator("passkey", "confirm", ann.passkey_id, ann.key.fingerprint).stdout
    (listed,) = approver.json("passkey", "list")["passkeys"]
    assert (listed["fingerprint"], listed["confirmed_by"]["subject"]) == (ann.key.fingerprint, "oscar")
    assert operator.json("passkey", "remove", ann.passkey_id) == {"passkey_id": ann.passkey_id}
    assert approver.json("passkey", "list") == {"passkeys": []}
