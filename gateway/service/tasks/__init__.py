"""The everyday calls on tasks: saving, reading, approving and steering."""
