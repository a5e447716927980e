"""Training, evaluation and benchmark tools. They are not installed with the package."""
