"""Conversations with a language model. The server sees only functions, accumulators and loops."""
