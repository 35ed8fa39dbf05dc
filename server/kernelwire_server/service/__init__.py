"""Admits, meters and runs a call, whichever way it came. It imports no gRPC."""
