"""What the tests share: server processes, outside tools and the PyTorch reference."""
