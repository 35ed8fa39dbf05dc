"""The sizes and numbers that only a call knows, and what an export assumes of them."""
