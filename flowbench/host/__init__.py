"""The plugin host: hooks, the registry, and what probes and tasks supply."""
