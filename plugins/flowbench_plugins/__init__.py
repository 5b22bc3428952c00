"""The built-in model adapters and probes."""
