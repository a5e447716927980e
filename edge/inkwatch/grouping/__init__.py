"""Groups pages into papers."""
