"""Setting a deployment up, examining it and its policy, and looking after its keys and sessions."""
