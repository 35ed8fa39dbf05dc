"""Local sockets and shared memory, for a server on this host."""
