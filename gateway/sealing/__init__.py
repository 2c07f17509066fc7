"""Encryption, chunking and keys: plain values go in, encrypted bytes come out."""
