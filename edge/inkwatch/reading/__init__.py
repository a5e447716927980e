"""Readers of formulas, arithmetic and text. The first two share an encoder-decoder sequence recognizer."""
