"""Decisions by real OPA: the process, its client, the input document and bundles."""
