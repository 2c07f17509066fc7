"""The database, the chunk stores and the witness. They see only ids, ciphertext and what is signed."""
