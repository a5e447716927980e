"""Synthetic photos of printed arithmetic worksheets with handwritten answers."""
