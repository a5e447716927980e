"""Trains the writer model: strips of handwriting, a window sampler, the networks, their losses and the calibration."""
