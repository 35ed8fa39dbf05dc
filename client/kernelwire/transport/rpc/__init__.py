"""gRPC's channel and streams."""
