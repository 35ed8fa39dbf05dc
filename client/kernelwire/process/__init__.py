"""Keeps calls safe from what else a process does: signals, finalizers, forks and its exit."""
