"""Drives two replicas while their parts fail, then checks the promises. See docs/operations.md."""
