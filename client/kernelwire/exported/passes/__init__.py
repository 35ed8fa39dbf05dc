"""Checks and rewrites an exported graph, in PyTorch, before it is walked."""
