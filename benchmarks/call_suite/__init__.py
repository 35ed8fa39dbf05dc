"""The parts of `calls.py`."""
