"""Which layers, tokens and heads carry the answer. See docs/causal.md."""
