"""Exporting the log, and asking policy again about what it holds."""
