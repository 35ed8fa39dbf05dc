"""Sessions: named tensors and accumulators, their transactions, expiry and durable store."""
