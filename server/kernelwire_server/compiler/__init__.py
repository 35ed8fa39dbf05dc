"""Checks a program and lowers it to an `Executable`, once. A single call is a one-step program."""
