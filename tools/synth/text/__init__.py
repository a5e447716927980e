"""Synthetic pages of running text, with a bounding box for each character."""
