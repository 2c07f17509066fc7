"""Setting a deployment up, examining it, and looking after its keys and sessions."""
