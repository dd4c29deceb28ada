"""The runtime's graph: making it from a source, storing it, and proving it against Keras."""
