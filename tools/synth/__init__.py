"""Generators of synthetic handwriting, forms and scans. The same seed always produces the same pixels."""
