"""gRPC methods, codec, credentials, shared memory and metrics. Knows no operator by name."""
