"""Base classes for the kinds of question that several benchmarks ask."""
