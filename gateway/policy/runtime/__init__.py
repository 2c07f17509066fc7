"""What decides: the OPA process, its client, and the policy that it serves."""
