"""A checkpoint, its adapter and the engine, joined into what a probe sees."""
