"""`kernelwire export`. All but `command`, `progress` and `source` need what its extra installs."""
