"""The built set on disk."""
