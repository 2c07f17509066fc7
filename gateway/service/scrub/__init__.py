"""Checking a live store from end to end."""
