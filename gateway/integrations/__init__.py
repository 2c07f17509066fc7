"""Frameworks, each behind an extra and built on the public SDK alone."""
