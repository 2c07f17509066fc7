"""The HTTP API: a thin shell over the service, built from the table of routes."""
