"""The parts of `remote.py`."""
