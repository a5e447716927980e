"""Loaders for the real handwriting in a data directory."""
