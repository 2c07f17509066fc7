"""Bringing a database that went back in time into line with its witness."""
