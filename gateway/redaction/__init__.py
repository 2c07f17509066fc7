"""A JSON value in; the same value without its secrets, and a list of what was removed, out."""

from gateway.redaction.redactor import Finding, Redactor
from gateway.redaction.scanner import PLACEHOLDER
from gateway.redaction.settings import RedactionSettings
from gateway.redaction.walk import Keep

__all__ = ["PLACEHOLDER", "Finding", "Keep", "RedactionSettings", "Redactor"]
