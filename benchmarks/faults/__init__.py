"""Drives two replicas while their parts fail, then checks the promises. See docs/guides/operations.md."""
