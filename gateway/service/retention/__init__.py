"""Removing what is no longer wanted, and keeping what is on legal hold."""
