"""Passkeys: enrolling, confirming and removing them, and checking what they sign."""
