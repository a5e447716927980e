"""Recognizes handwritten formulas as LaTeX."""
