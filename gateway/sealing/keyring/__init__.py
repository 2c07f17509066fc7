"""A deployment's signing keys and key-encryption keys, and where they are kept."""
