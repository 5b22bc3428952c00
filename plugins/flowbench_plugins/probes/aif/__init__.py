"""Adaptive information flow (AIF)."""
