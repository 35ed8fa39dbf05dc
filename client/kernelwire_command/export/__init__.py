"""`kernelwire export`. Only `command`, `progress` and `source` import without its extra."""
