"""The use cases, and the core that they all run through. Start reading at core/__init__.py."""
