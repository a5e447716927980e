"""Accuracy measurements of the bundled models."""
