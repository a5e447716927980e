"""Finds scan files, validates them and decodes their pages to grayscale."""
