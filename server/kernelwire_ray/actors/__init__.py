"""The actors of a cluster: its shards, and a coordinator that keeps no state of its own."""
