"""Prepared calls, which come as `Brief` messages."""
