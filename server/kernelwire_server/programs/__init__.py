"""Programs: check every step, then run them. A single call is a one-step program."""
