"""Callers' identity tokens, resume tokens and grants."""
