"""The one guard that every framework's adapter uses. Like them, it rests on the public SDK alone."""
