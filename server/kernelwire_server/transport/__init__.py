"""Turns messages into calls, and results into messages. Knows no operator by name."""
