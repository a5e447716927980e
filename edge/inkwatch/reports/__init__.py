"""Draws images and HTML from results and decoded scans. Nothing in this package runs a model."""
