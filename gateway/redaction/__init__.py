"""A JSON value in; the same value without its secrets, and a list of what was removed, out."""

from gateway.redaction.redactor import Finding, Redactor
from gateway.redaction.settings import RedactionSettings

__all__ = ["Finding", "RedactionSettings", "Redactor"]
