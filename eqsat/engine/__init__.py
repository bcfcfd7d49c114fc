"""Lowering, saturation on egglog, and the way back from an e-graph to a graph."""
