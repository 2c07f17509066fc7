"""The audit log's tree, signed heads, evidence format and offline verifier. It needs no server, database or network."""
