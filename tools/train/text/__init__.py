"""Training of the PageNet text readers."""
