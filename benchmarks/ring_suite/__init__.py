"""The parts of `rings.py`."""
