"""Encryption, chunking and keys: plain values go in, sealed bytes come out."""
