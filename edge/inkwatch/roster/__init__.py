"""The roster of expected sheets, and its reconciliation with results. Imports no NumPy."""
