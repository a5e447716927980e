"""Fits the calibration of the writer model on papers that are composed from holdout writers."""
