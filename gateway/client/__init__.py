"""The Python SDK. Import its names from `gateway`."""
