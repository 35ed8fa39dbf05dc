"""The parts of `models.py`, `weights.py` and `conversations.py`."""

import sys

# The script's folder goes last, or its kernels.py would hide a package that transformers needs.
sys.path.append(sys.path.pop(0))
