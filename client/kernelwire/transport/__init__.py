"""The ways that bytes travel: gRPC streams and shared memory."""
