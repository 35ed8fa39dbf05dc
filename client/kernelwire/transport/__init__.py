"""Carries calls to a server and their results back."""
