"""The bridge to lmms-eval, both ways."""
