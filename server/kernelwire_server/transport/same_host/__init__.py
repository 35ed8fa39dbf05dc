"""Local sockets, their loop and shared memory, for clients on this host."""
