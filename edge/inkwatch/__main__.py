"""`python -m inkwatch` runs the `inkwatch` command."""

from inkwatch.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
