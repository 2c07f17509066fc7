"""The use cases, one to a file, and the gate that they all run through. Start reading at gate.py."""
