"""The steps on tables. A table is named tensors, and these write them as the accumulators' do."""

from kernelwire_server.operators.tables import declaring, keyed, reading, rings

__all__ = ["declaring", "keyed", "reading", "rings"]
