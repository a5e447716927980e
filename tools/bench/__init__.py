"""Measures speed and memory use."""
