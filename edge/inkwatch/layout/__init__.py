"""Page layout analysis: scale, orientation, lines of handwriting and other regions."""
