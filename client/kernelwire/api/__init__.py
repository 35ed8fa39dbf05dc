"""What users hold: clients, sessions and resident tensors. `kernelwire.aio` awaits the same."""
