"""Extracts the features of a page: line embeddings, symbols and boxes. This runs in the worker processes."""
