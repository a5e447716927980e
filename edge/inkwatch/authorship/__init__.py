"""Scores the handwriting embeddings of a paper and locates the passages in another hand. No network runs here."""
