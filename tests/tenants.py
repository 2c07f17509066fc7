"""Tests that share a gateway each get a tenant."""

import uuid
from contextlib import contextmanager


@contextmanager
def verified_tenant(gateway):
    """A new tenant, whose log must verify afterwards."""
    with gateway.in_tenant(f"t{uuid.uuid4().hex[:12]}") as tenant:
        yield tenant
        tenant.verify()
