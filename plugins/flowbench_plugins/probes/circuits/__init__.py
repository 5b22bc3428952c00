"""CircuitProbe's experiments."""
