"""The audit log's tree, signed heads, evidence format and offline verifier. Nothing here touches a disk or a network."""
