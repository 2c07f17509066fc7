"""The SQL ledger and the witness. They see ids and sealed bytes only."""
