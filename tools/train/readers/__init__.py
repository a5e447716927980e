"""The attention encoder-decoder of the formula and arithmetic readers, and its training."""
