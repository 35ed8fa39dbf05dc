"""The gRPC methods, with their credentials, headers and statuses."""
