"""Durable sessions: their rows in SQLite, and which of their tensors stay in memory."""
