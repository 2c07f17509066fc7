"""A JSON value in; the same value without its secrets, and a list of what was removed, out."""

from gateway.redaction.redactor import Redactor
from gateway.redaction.settings import RedactionSettings
from gateway.redaction.walk import Finding

__all__ = ["Finding", "RedactionSettings", "Redactor"]
