"""Flow tracing (FG-TRACER)."""
